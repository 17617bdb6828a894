"""The leak audit: features from the sources as they are, against a copy with the future removed."""

import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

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
    whole = features_at(history, cutoff)
    with tempfile.TemporaryDirectory(dir=project.cache) as folder:
        sources = {
            name: write_past(project, name, cutoff, Path(folder)).model_copy(update={"complete_through": cutoff - DAY})
            for name in project.config.sources
        }
        truncated = replace(project, config=project.config.model_copy(update={"sources": sources}))
        past = features_at(load_history(truncated, history.today), cutoff)

    lines = []
    if len(strangers := whole.index.symmetric_difference(past.index)):
        lines.append(f"the active base: {len(strangers):,} customers, such as {strangers[0]}. Look at each `where`.")
    lines += [f"{name}: it exists in only one of the two" for name in whole.columns.symmetric_difference(past.columns)]
    compared = f"{whole.shape[1]} features of {len(whole):,} customers"
    whole, past = whole.align(past, join="inner")
    for name in whole:
        if len(changed := whole.index[~agree(whole[name], past[name])]):
            first = changed[0]
            values = f"{whole.at[first, name]} against {past.at[first, name]}"
            lines.append(f"{name}: {len(changed):,} customers, such as {first} ({values})")
    return lines, compared


def features_at(history: History, cutoff: date) -> pd.DataFrame:
    return table_at(history, cutoff)[0].set_index("customer_id").drop(columns=["cutoff_date", "churned"])


def agree(left: pd.Series, right: pd.Series) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(left) and pd.api.types.is_numeric_dtype(right):
        return np.isclose(left, right, rtol=1e-9, atol=0, equal_nan=True)
    return ((left == right) | (left.isna() & right.isna())).to_numpy()
