"""What the report shows beside the list: drift, churn by segment and by month, and the state of each source."""

from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.dates import months_before
from churn_pipeline.features.feature import Feature
from churn_pipeline.history.cohort import Sample
from churn_pipeline.history.history import History
from churn_pipeline.model.model import BANDS, band_of
from churn_pipeline.model.reasons import spoken
from churn_pipeline.scoring.fitting import Trained
from churn_pipeline.scoring.scores import Scores

SEGMENTED_DRIVERS = 4
SEGMENTS = 5


def tables(trained: Trained, scores: Scores) -> dict[str, pd.DataFrame]:
    plan = trained.inputs.plan
    return {
        "drift": _drift(trained, plan.features, scores.sample, scores.rows.churn_probability),
        "segments": _segments(trained, plan.features),
        "churn_by_month": _churn_by_month(trained.inputs.sample),
        "source_health": _source_health(plan.history, plan.cutoff),
    }


def _drift(trained: Trained, features: dict[str, Feature], current: pd.DataFrame, risk: pd.Series) -> pd.DataFrame:
    model, table = trained.model, trained.inputs.training
    before, buckets = table.recent()
    then, now = model.encoder.matrix(before), model.encoder.matrix(current)
    columns = {"churn_probability": (model.risk(before, buckets), risk.to_numpy())}
    columns |= dict(zip(model.encoder.names, zip(then.T, now.T, strict=True), strict=True))
    # Idle days move with the weekday on which a month begins, so they are compared in whole weeks.
    idle = [name for name, feature in features.items() if feature.unit == "idle_days"]
    rows = []
    for name, (old, new) in columns.items():
        index = _stability_index(old // 7, new // 7) if name in idle else _stability_index(old, new)
        means = {"training_mean": pd.Series(old).mean(), "current_mean": pd.Series(new).mean()}
        rows.append({"feature": name, "stability_index": index} | ({} if name in model.encoder.categories else means))
    frame = pd.DataFrame(rows)
    levels = pd.cut(frame.stability_index, [-np.inf, 0.1, 0.25, np.inf], labels=["stable", "shifting", "drifted"])
    return frame.assign(level=levels)


def _stability_index(old: np.ndarray, new: np.ndarray) -> float:
    known = old[~np.isnan(old)]
    edges = np.unique(np.quantile(known, BANDS, method="lower")) if len(known) else known
    if len(edges) == 1 and edges[0] == known.max():
        edges = np.nextafter(edges, -np.inf)

    def shares(values: np.ndarray) -> np.ndarray:
        return np.bincount(band_of(values, edges), minlength=len(edges) + 2) / max(len(values), 1) + 0.001

    return float(((shares(new) - shares(old)) * np.log(shares(new) / shares(old))).sum())


def _segments(trained: Trained, features: dict[str, Feature]) -> pd.DataFrame:
    """Churn across the values of the main drivers, one from each theme."""
    ranked = [features[name] for name in trained.tables["feature_importance"].feature]
    drivers: dict[str, Feature] = {}
    for feature in sorted(ranked, key=lambda each: each.clarity < 1):
        drivers.setdefault(feature.theme, feature)
    step = len(trained.inputs.training.rows) // 50_000 + 1
    rows, frames = trained.inputs.training.rows[::step], []
    weighted = pd.DataFrame({"customers": rows.weight, "churners": rows.weight * rows.churned})
    for feature in list(drivers.values())[:SEGMENTED_DRIVERS]:
        sums = weighted.groupby(_segment_of(feature, trained.inputs.training.features[feature.name][::step])).sum()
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


def _segment_of(feature: Feature, values: pd.Series) -> pd.Series:
    if feature.unit == "category":
        values = values.groupby(values.str.lower(), dropna=False).transform("first")  # as the model, in any case
        return values.where(values.isin(values.value_counts().index[:SEGMENTS]) | values.isna(), "other").fillna(
            "blank"
        )
    few = values.nunique() <= SEGMENTS
    groups = values if few else np.floor(values.rank(pct=True, method="min") * SEGMENTS * 0.999)
    ends = values.groupby(groups).agg(["min", "max"]).map(lambda value: spoken(feature, value))
    names = ends["min"].where(ends["min"] == ends["max"], ends["min"] + " to " + ends["max"])
    blank = feature.when_blank or "blank"
    return groups.map(names).fillna(blank).astype(pd.CategoricalDtype([*names.unique(), blank]))


def _churn_by_month(sample: Sample) -> pd.DataFrame:
    counts = sample.counts.assign(churners=sample.counts.row_count * sample.counts.churned).groupby("cutoff").sum()
    return pd.DataFrame(
        {"month": counts.index, "customer_count": counts.row_count, "churn_rate": counts.churners / counts.row_count}
    )


def _source_health(history: History, cutoff: date) -> pd.DataFrame:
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
