"""How far today's features and scores lie from those of the latest training rows."""

import numpy as np
import pandas as pd

from churn_pipeline.features.feature import Feature
from churn_pipeline.model.model import BANDS, band_of
from churn_pipeline.pipeline.fitting import Trained


def drift(trained: Trained, features: dict[str, Feature], current: pd.DataFrame, risk: pd.Series) -> pd.DataFrame:
    model, table = trained.model, trained.table
    before, buckets = table.recent()
    then, now = model.encoder.matrix(before), model.encoder.matrix(current)
    columns = {"churn_probability": (model.risk(before, buckets), risk.to_numpy())}
    columns |= dict(zip(model.encoder.names, zip(then.T, now.T, strict=True), strict=True))
    # Idle days move with the weekday on which a month begins, so they are compared in whole weeks.
    idle = [name for name, feature in features.items() if feature.unit == "idle_days"]
    rows = []
    for name, (old, new) in columns.items():
        index = stability_index(old // 7, new // 7) if name in idle else stability_index(old, new)
        means = {"training_mean": pd.Series(old).mean(), "current_mean": pd.Series(new).mean()}
        rows.append({"feature": name, "stability_index": index} | ({} if name in model.encoder.categories else means))
    frame = pd.DataFrame(rows)
    levels = pd.cut(frame.stability_index, [-np.inf, 0.1, 0.25, np.inf], labels=["stable", "shifting", "drifted"])
    return frame.assign(level=levels)


def stability_index(old: np.ndarray, new: np.ndarray) -> float:
    known = old[~np.isnan(old)]
    edges = np.unique(np.quantile(known, BANDS, method="lower")) if len(known) else known
    if len(edges) == 1 and edges[0] == known.max():
        edges = np.nextafter(edges, -np.inf)

    def shares(values: np.ndarray) -> np.ndarray:
        return np.bincount(band_of(values, edges), minlength=len(edges) + 2) / max(len(values), 1) + 0.001

    return float(((shares(new) - shares(old)) * np.log(shares(new) / shares(old))).sum())
