"""The leak audit: features from the sources as they are, against a copy with the future removed."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.parquet as pq

from churn_pipeline.dates import DAY
from churn_pipeline.history.cohort import closed_windows
from churn_pipeline.history.history import History, load_history
from churn_pipeline.sources.past import write_past
from churn_pipeline.training import table_at


def default_cutoff(history: History) -> date:
    """The newest training cutoff, since the latest cutoff has hardly any future to remove."""
    latest = history.latest_cutoff()
    return next((window.cutoff for window in closed_windows(history, latest)), latest)


def audit_features(history: History, cutoff: date) -> tuple[list[str], str]:
    """A line for each difference, and what was compared."""
    project = history.project
    # One table waits on disk while the other is built, and they are compared a column at a time.
    with tempfile.TemporaryDirectory(dir=project.cache) as scratch:
        whole = _write_features(history, cutoff, Path(scratch, "whole.parquet"))
        ending = {"complete_through": cutoff - DAY}
        sources = {
            name: write_past(project, name, cutoff, Path(scratch, "past")).model_copy(update=ending)
            for name in project.config.sources
        }
        truncated = replace(project, config=project.config.model_copy(update={"sources": sources}))
        past = _write_features(load_history(truncated, history.today), cutoff, Path(scratch, "past.parquet"))
        with whole, past:
            compared = f"{len(whole.schema_arrow) - 1} features of {whole.metadata.num_rows:,} customers"
            return list(_differences(whole, past)), compared


def _write_features(history: History, cutoff: date, file: Path) -> pq.ParquetFile:
    table_at(history, cutoff)[0].drop(columns=["cutoff_date", "churned"]).to_parquet(file, index=False)
    return pq.ParquetFile(file)


def _differences(*files: pq.ParquetFile) -> Iterator[str]:
    ids = [pd.Index(_column(file, "customer_id")) for file in files]
    if len(strangers := ids[0].symmetric_difference(ids[1])):
        yield f"the active base: {len(strangers):,} customers, such as {strangers[0]}. Look at each `where`."
    names = [pd.Index(file.schema_arrow.names).drop("customer_id") for file in files]
    yield from (f"{name}: it exists in only one of the two" for name in names[0].symmetric_difference(names[1]))
    shared = ids[0].intersection(ids[1])
    places = [own.get_indexer(shared) for own in ids]
    for name in names[0].intersection(names[1]):
        whole, past = (_column(file, name).iloc[own].set_axis(shared) for file, own in zip(files, places, strict=True))
        if len(changed := shared[~_agree(whole, past)]):
            first = changed[0]
            yield f"{name}: {len(changed):,} customers, such as {first} ({whole[first]} against {past[first]})"


def _column(file: pq.ParquetFile, name: str) -> pd.Series:
    return file.read([name]).column(0).to_pandas()


def _agree(left: pd.Series, right: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(left) and pd.api.types.is_numeric_dtype(right):
        return np.isclose(left, right, rtol=1e-9, atol=0, equal_nan=True)
    return ((left == right) | (left.isna() & right.isna())).to_numpy()
