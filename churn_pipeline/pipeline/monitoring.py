"""Tables that describe a month's data: drift, segments and the health of the sources."""

from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.dates import months_before
from churn_pipeline.features.feature import Feature
from churn_pipeline.history.history import History
from churn_pipeline.history.sample import Sample
from churn_pipeline.model.reasons import spoken
from churn_pipeline.pipeline.fitting import Trained

SEGMENTED_DRIVERS = 4
SEGMENTS = 5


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


def segments(trained: Trained, features: dict[str, Feature]) -> pd.DataFrame:
    """Churn across the values of the main drivers, one from each theme."""
    ranked = [features[name] for name in trained.tables["feature_importance"].feature]
    drivers: dict[str, Feature] = {}
    for feature in sorted(ranked, key=lambda each: each.clarity < 1):
        drivers.setdefault(feature.theme, feature)
    step = len(trained.table.rows) // 50_000 + 1
    rows, frames = trained.table.rows[::step], []
    weighted = pd.DataFrame({"customers": rows.weight, "churners": rows.weight * rows.churned})
    for feature in list(drivers.values())[:SEGMENTED_DRIVERS]:
        sums = weighted.groupby(segment_of(feature, trained.table.features[feature.name][::step])).sum()
        shares, rates = sums.customers / rows.weight.sum(), sums.churners / sums.customers
        frames.append(
            pd.DataFrame(
                {
                    "label": feature.label,
                    "segment": sums.index.astype("str"),
                    "customer_share": shares,
                    "churn_rate": rates,
                }
            )
        )
    return pd.concat(frames, ignore_index=True).reset_index(names="position")


def segment_of(feature: Feature, values: pd.Series) -> pd.Series:
    if feature.unit == "category":
        values = values.groupby(values.str.lower(), dropna=False).transform("first")  # as the model, in any case
        return values.where(values.isin(values.value_counts().index[:SEGMENTS]) | values.isna(), "other").fillna(
            "blank"
        )
    few = values.nunique() <= SEGMENTS
    groups = values if few else np.floor(values.rank(pct=True, method="min") * SEGMENTS * 0.999)
    ends = values.groupby(groups).agg(["min", "max"]).map(lambda value: spoken(feature, value))
    names = ends["min"].where(ends["min"] == ends["max"], ends["min"] + " to " + ends["max"])
    return groups.map(names).fillna("no value").astype(pd.CategoricalDtype([*names.unique(), "no value"]))


def churn_by_month(sample: Sample) -> pd.DataFrame:
    counts = sample.counts.assign(churners=sample.counts.row_count * sample.counts.churned).groupby("cutoff").sum()
    return pd.DataFrame(
        {"month": counts.index, "customer_count": counts.row_count, "churn_rate": counts.churners / counts.row_count}
    )


def source_health(history: History, cutoff: date) -> pd.DataFrame:
    rows = []
    for name, source in history.sources.items():
        row: dict[str, object] = {"source": name, "kind": source.config.kind, "row_count": source.rows}
        if name in history.coverage:
            past = {day: count for day, count in history.coverage[name].rows_by_day.items() if day < cutoff}
            starts = (months_before(cutoff, back) for back in (1, 2))
            last, last_two = (sum(count for day, count in past.items() if day >= start) for start in starts)
            row |= {
                "row_count": sum(past.values()),
                "first_day": min(past, default=None),
                "last_day": max(past, default=None),
            }
            row |= {"rows_last_month": last, "rows_month_before": last_two - last}
        rows.append(row)
    return pd.DataFrame(rows)
