"""How much each feature moves the risk, and which way."""

import numpy as np
import pandas as pd

from churn_pipeline.features.feature import Feature
from churn_pipeline.model.model import Model


def importance(model: Model, features: dict[str, Feature], table: pd.DataFrame, lots: np.ndarray) -> pd.DataFrame:
    """Each feature's share of all the movement in risk, and which way it pushes."""
    effects = pd.DataFrame(model.contributions(table, lots), index=table.index, columns=model.encoder.names)
    sizes, total = (effects - effects.mean()).abs().mean(), effects.sum(axis=1)
    return pd.DataFrame(
        {
            "feature": name,
            "label": features[name].label,
            "importance": size / (sizes.sum() or 1),
            "direction": direction(table[name], effects[name], total),
        }
        for name, size in sizes.sort_values(ascending=False, kind="stable").items()
    )


def direction(values: pd.Series, effects: pd.Series, total: pd.Series) -> str:
    """Mixed too where the feature only offsets others, and its values go with the opposite risk."""
    if not pd.api.types.is_numeric_dtype(values):
        by_value = effects.groupby(values.fillna("blank")).agg(["mean", "size"])
        return f"riskiest: {by_value[by_value['size'] >= by_value['size'].max() / 50]['mean'].idxmax()}"
    known = values.notna()
    if values[known].nunique() < 2 or effects[known].nunique() < 2:
        return "mixed"
    own, overall = (values[known].rank().corr(each[known]) for each in (effects, total))
    if abs(own) <= 0.5 or own * overall < 0:
        return "mixed"
    return "higher is riskier" if own > 0 else "lower is riskier"
