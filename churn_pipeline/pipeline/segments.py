"""Who left in the training rows: by segment of the main drivers, and by month."""

import numpy as np
import pandas as pd

from churn_pipeline.features.feature import Feature
from churn_pipeline.history.cohort import Sample
from churn_pipeline.model.reasons import spoken
from churn_pipeline.pipeline.fitting import Trained

SEGMENTED_DRIVERS = 4
SEGMENTS = 5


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
    blank = feature.when_blank or "blank"
    return groups.map(names).fillna(blank).astype(pd.CategoricalDtype([*names.unique(), blank]))


def churn_by_month(sample: Sample) -> pd.DataFrame:
    counts = sample.counts.assign(churners=sample.counts.row_count * sample.counts.churned).groupby("cutoff").sum()
    return pd.DataFrame(
        {"month": counts.index, "customer_count": counts.row_count, "churn_rate": counts.churners / counts.row_count}
    )
