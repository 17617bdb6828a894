"""How far today's features and scores lie from those of the latest training rows."""

import numpy as np
import pandas as pd

from churn_pipeline.pipeline.fitting import Trained


def drift(trained: Trained, current: pd.DataFrame, risk: pd.Series) -> pd.DataFrame:
    model, table = trained.model, trained.table
    before = table.features.iloc[trained.recent]
    then, now = model.encoder.matrix(before), model.encoder.matrix(current)
    columns = {"churn_probability": (model.risk(before, table.rows.lot.to_numpy()[trained.recent]), risk.to_numpy())}
    columns |= dict(zip(model.encoder.names, zip(then.T, now.T, strict=True), strict=True))
    frame = pd.DataFrame(
        {"feature": name, "stability_index": stability_index(old, new)}
        | (
            {}
            if name in model.encoder.categories
            else {"training_mean": pd.Series(old).mean(), "current_mean": pd.Series(new).mean()}
        )
        for name, (old, new) in columns.items()
    )
    levels = pd.cut(frame.stability_index, [-np.inf, 0.1, 0.25, np.inf], labels=["stable", "shifting", "drifted"])
    return frame.assign(level=levels)


def stability_index(old: np.ndarray, new: np.ndarray) -> float:
    known = old[~np.isnan(old)]
    edges = np.unique(np.quantile(known, np.linspace(0.1, 0.9, 9), method="lower")) if len(known) else known
    if len(edges) == 1 and edges[0] == known.max():
        edges = np.nextafter(edges, -np.inf)

    def shares(values: np.ndarray) -> np.ndarray:
        bins = np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))
        return np.bincount(bins, minlength=len(edges) + 2) / max(len(values), 1) + 0.001

    return float(((shares(new) - shares(old)) * np.log(shares(new) / shares(old))).sum())
