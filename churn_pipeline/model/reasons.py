"""Why a customer is at risk, in plain words with their own numbers, and which features matter overall."""

import numpy as np
import pandas as pd

from churn_pipeline.features.feature import Feature
from churn_pipeline.model.model import Model

REASONS = ["reason_1", "reason_2", "reason_3"]
NO_SIGN = "no warning sign stands out"
MIN_EFFECT = 0.02  # in log-odds
SHORT_SILENCE_DAYS = 6
NEAR_TYPICAL = 0.15


def reasons(model: Model, features: dict[str, Feature], table: pd.DataFrame, buckets: np.ndarray) -> pd.DataFrame:
    """The themes that raise each customer's risk most, each told through its clearest warning sign."""
    used = [features[name] for name in model.encoder.names]
    effects, signs = model.contributions(table, buckets), warning_signs(model, used, table)
    themes = list(pd.Series(range(len(used))).groupby([feature.theme for feature in used]).indices.values())
    totals = np.column_stack([effects[:, theme].sum(axis=1) for theme in themes])
    salience = (effects.clip(0) + MIN_EFFECT) * [feature.clarity for feature in used] * signs.clip(1e-6)
    leading = np.column_stack([theme[salience[:, theme].argmax(axis=1)] for theme in themes])

    strengths = np.take_along_axis(signs, leading, axis=1)
    is_told = (totals > MIN_EFFECT) & (strengths > 0)
    # Where risk comes only from a combination of values, none of them is a warning alone.
    is_told |= ~is_told.any(axis=1, keepdims=True) & (totals > MIN_EFFECT) & (totals.sum(axis=1, keepdims=True) > 0)
    order = np.argsort(-totals * is_told * strengths.clip(1e-6), axis=1, kind="stable")[:, : len(REASONS)]
    chosen = np.take_along_axis(np.where(is_told, leading, -1), order, axis=1)

    texts = np.full((len(table), len(REASONS)), None, object)
    texts[:, 0] = NO_SIGN
    for position in np.unique(chosen[chosen >= 0]):
        rows, places = np.nonzero(chosen == position)
        texts[rows, places] = sentences(used[position], table, rows, model.signs[position].typical)
    return pd.DataFrame(texts, index=table.index, columns=REASONS, dtype="str")


def warning_signs(model: Model, used: list[Feature], table: pd.DataFrame) -> np.ndarray:
    """For each row and feature, from 0 to 1."""
    matrix = model.encoder.matrix(table)
    signs = np.column_stack([own.strength(values) for own, values in zip(model.signs, matrix.T, strict=True)])
    for position, feature in enumerate(used):
        if feature.unit == "idle_days":
            days = matrix[:, position]
            is_overdue = days > 2 * usual_gaps(feature, table)
            signs[:, position] = np.maximum(signs[:, position], is_overdue) * ~(days <= SHORT_SILENCE_DAYS)
        elif feature.unit == "trend":
            signs[:, position] *= ~(np.abs(matrix[:, position] - 1) <= NEAR_TYPICAL)
    return signs * [feature.clarity > 0 for feature in used]


def usual_gaps(feature: Feature, table: pd.DataFrame) -> np.ndarray:
    return table[feature.usual].to_numpy(float) if feature.usual in table else np.full(len(table), np.nan)


def sentences(feature: Feature, table: pd.DataFrame, rows: np.ndarray, typical: float) -> list[str]:
    values = table[feature.name].iloc[rows]
    if feature.unit == "idle_days":
        return [
            idleness(feature, days, gap) for days, gap in zip(values, usual_gaps(feature, table)[rows], strict=True)
        ]
    codes, distinct = pd.factorize(values, use_na_sentinel=False)
    return list(np.array([statement(feature, value, typical) for value in distinct], object)[codes])


def idleness(feature: Feature, days: float, usual_gap: float) -> str:
    if np.isnan(days):
        return feature.when_blank
    noun = feature.label.removeprefix("days without ")
    if days < 1:
        return f"{noun} in the last day"
    usually = f"; usually every {usual_gap:.0f}" if usual_gap + 1 <= days else ""
    return f"no {noun} for {days:.0f} day{'' if days == 1 else 's'}{usually}"


def statement(feature: Feature, value: object, typical: float) -> str:
    if pd.isna(value):
        return feature.when_blank or f"{feature.label}: blank"
    if feature.unit == "category":
        return f"{feature.label}: {value}"
    number = float(str(value))
    own = spoken(feature, number)
    if feature.unit == "trend":
        return f"{feature.label.removesuffix(', against their usual')}: {own} of their usual"
    is_unusual = abs(number - typical) > NEAR_TYPICAL * abs(typical) and spoken(feature, typical) != own
    comparison = f" (typical: {spoken(feature, typical)})" if is_unusual and feature.unit != "flag" else ""
    return f"{feature.label}: {own}{comparison}"


def spoken(feature: Feature, value: float) -> str:
    if feature.unit == "flag":
        return "yes" if value else "no"
    if feature.unit in ("share", "trend"):
        return f"{value:.0%}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.2g}' if abs(value) < 1 else f'{value:.1f}'):g}"


def importance(model: Model, features: dict[str, Feature], table: pd.DataFrame, buckets: np.ndarray) -> pd.DataFrame:
    """Each feature's share of all the movement in risk, and which way it pushes."""
    effects = pd.DataFrame(model.contributions(table, buckets), index=table.index, columns=model.encoder.names)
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
