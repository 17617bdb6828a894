"""Why a customer is at risk, in plain words with their own numbers."""

import numpy as np
import pandas as pd

from churn_pipeline.features.feature import Feature
from churn_pipeline.model.model import Model

REASONS = ["reason_1", "reason_2", "reason_3"]
MIN_EFFECT = 0.02  # in log-odds


def reasons(model: Model, features: dict[str, Feature], table: pd.DataFrame, lots: np.ndarray) -> pd.DataFrame:
    """The themes that raise each customer's risk most, each told through its strongest feature."""
    used = [features[name] for name in model.encoder.names]
    effects = model.contributions(table, lots)
    themes = list(pd.Series(range(len(used))).groupby([feature.theme for feature in used]).indices.values())
    totals = np.column_stack([effects[:, theme].sum(axis=1) for theme in themes])
    # A blank, or a figure that takes explaining, speaks for its theme only if nothing else does.
    clarity = np.array([feature.clarity for feature in used]) * np.where(table[model.encoder.names].isna(), 0.01, 1)
    for position, feature in enumerate(used):
        if feature.unit == "idle_days":  # a short silence is no reason
            clarity[table[feature.name].to_numpy() <= max(model.typical[feature.name], 6), position] = 0.01
    voice = effects * clarity
    speakers = np.column_stack([theme[voice[:, theme].argmax(axis=1)] for theme in themes])
    order = np.argsort(-totals, axis=1, kind="stable")[:, : len(REASONS)]
    strongest = np.take_along_axis(totals, order, axis=1)
    counts = strongest > np.array([0, MIN_EFFECT, MIN_EFFECT])[: order.shape[1]]
    chosen = np.where(counts, np.take_along_axis(speakers, order, axis=1), -1)

    texts = np.full((len(table), len(REASONS)), None, object)
    for position in np.unique(chosen[counts]):
        rows, places = np.nonzero(chosen == position)
        texts[rows, places] = sentences(used[position], table, rows, model.typical.get(used[position].name, np.nan))
    texts[~counts[:, 0], 0] = "no sign of above-average risk"
    return pd.DataFrame(texts, index=table.index, columns=REASONS, dtype="str")


def sentences(feature: Feature, table: pd.DataFrame, rows: np.ndarray, typical: float) -> list[str]:
    values = table[feature.name].iloc[rows]
    if feature.unit == "idle_days":
        gaps = table[feature.usual].iloc[rows] if feature.usual in table else [np.nan] * len(rows)
        return [idleness(feature, days, gap) for days, gap in zip(values, gaps, strict=True)]
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return list(np.array([statement(feature, value, typical) for value in distinct], object)[codes])


def idleness(feature: Feature, days: float, usual_gap: float) -> str:
    noun = feature.label.removeprefix("days without ")
    if np.isnan(days):
        return f"no {noun} on record"
    if days < 1:
        return f"{noun} in the last day"
    usually = f"; usually every {usual_gap:.0f}" if usual_gap < days else ""
    return f"no {noun} for {days:.0f} day{'' if days == 1 else 's'}{usually}"


def statement(feature: Feature, value: object, typical: float) -> str:
    if pd.isna(value):
        return f"{feature.label}: {'blank' if feature.column else 'too little activity to tell'}"
    if feature.unit == "category":
        return f"{feature.label}: {value}"
    own, usual = spoken(feature, float(str(value))), None if np.isnan(typical) else spoken(feature, typical)
    is_compared = usual not in (None, own) and feature.unit in ("number", "share")
    return f"{feature.label}: {own}" + (f" (typical: {usual})" if is_compared else "")


def spoken(feature: Feature, value: float) -> str:
    if feature.unit == "flag":
        return "yes" if value else "no"
    if feature.unit == "share":
        return f"{value:.0%}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}' if abs(value) < 1 else f'{value:.1f}'):g}"


def importance(model: Model, features: dict[str, Feature], table: pd.DataFrame, lots: np.ndarray) -> pd.DataFrame:
    """Each feature's share of all the movement in risk, and which way it pushes."""
    effects = pd.DataFrame(model.contributions(table, lots), index=table.index, columns=model.encoder.names)
    sizes = (effects - effects.mean()).abs().mean()
    return pd.DataFrame(
        {
            "feature": name,
            "label": features[name].label,
            "importance": size / (sizes.sum() or 1),
            "direction": direction(table[name], effects[name]),
        }
        for name, size in sizes.sort_values(ascending=False, kind="stable").items()
    )


def direction(values: pd.Series, effects: pd.Series) -> str:
    if not pd.api.types.is_numeric_dtype(values):
        by_value = effects.groupby(values.fillna("blank")).agg(["mean", "size"])
        return f"riskiest: {by_value[by_value['size'] >= by_value['size'].max() / 50]['mean'].idxmax()}"
    known = values.notna()
    if values[known].nunique() < 2 or effects[known].nunique() < 2:
        return "mixed"
    trend = values[known].rank().corr(effects[known])
    return "higher is riskier" if trend > 0.5 else "lower is riskier" if trend < -0.5 else "mixed"
