"""Why a customer is at risk, in plain words with their own numbers, and which features matter overall."""

import numpy as np
import pandas as pd

from churn_pipeline.features.feature import DEADLINE, Feature
from churn_pipeline.features.sentences import number
from churn_pipeline.model.model import BATCH_ROWS, Model
from churn_pipeline.model.threads import on_all_cores

REASONS = ["reason_1", "reason_2", "reason_3"]
NO_SIGN = "no warning sign stands out"
MIN_EFFECT = 0.02  # in log-odds
SMALL_SIGNS = "no one sign explains the risk"
HIGH_RISK = 0.3  # even where the mean risk is higher
NEAR_TYPICAL = 0.15


def reasons(model: Model, features: dict[str, Feature], table: pd.DataFrame, buckets: np.ndarray) -> pd.DataFrame:
    """The themes that raise each customer's risk most, each told through the plainest fact behind a warning sign."""
    batches = [slice(start, start + BATCH_ROWS) for start in range(0, len(table) or 1, BATCH_ROWS)]
    return pd.concat(on_all_cores(lambda rows: _reasons(model, features, table.iloc[rows], buckets[rows]), batches))


def _reasons(model: Model, features: dict[str, Feature], table: pd.DataFrame, buckets: np.ndarray) -> pd.DataFrame:
    used, matrix = [features[name] for name in model.encoder.names], model.encoder.matrix(table)
    effects, themes = model.contributions(table, buckets), _themes(model, used)
    signs = np.column_stack([own.strength(values) for own, values in zip(model.signs, matrix.T, strict=True)])
    salience = (effects.clip(0) + MIN_EFFECT) * [feature.clarity for feature in used] * signs.clip(1e-6)
    totals = np.empty_like(effects)
    for theme in np.unique(themes):
        own = themes == theme
        totals[:, own] = effects[:, own].sum(axis=1, keepdims=True)
        salience[:, own] /= salience[:, own].max(axis=1, keepdims=True) + 1e-300
    # Themes go by what they add, after a caller's deadline. Within one, the most salient feature is asked first.
    turns = (salience > 0) * (1 + 1e-4 * salience) * [1000 if feature.clarity >= DEADLINE else 1 for feature in used]
    typical = np.array([own.typical for own in model.signs])
    story = _Story(used, themes, table, matrix > typical, typical)
    story.tell(np.arange(len(table)), turns * (totals > MIN_EFFECT) * totals * signs, len(REASONS))

    # Risk can come from a combination of values, none of which is a warning alone, or be high for everyone.
    silent = np.flatnonzero(story.counts == 0)
    risky = silent[model.risk(table.iloc[silent], buckets[silent]) >= min(model.mean_risk, HIGH_RISK)]
    story.tell(risky, (turns * (totals > MIN_EFFECT) * totals)[risky], len(REASONS))
    rest = risky[story.counts[risky] == 0]
    story.tell(rest, turns[rest] * np.exp(totals[rest]), 1)
    story.texts[story.counts == 0, 0] = NO_SIGN
    story.texts[rest[story.counts[rest] == 0], 0] = SMALL_SIGNS
    return pd.DataFrame(story.texts, index=table.index, columns=REASONS, dtype="str")


def _themes(model: Model, used: list[Feature]) -> np.ndarray:
    """A number for each feature. One that only stands in for a clearer one joins its theme, as a year without an
    invoice stands for a renewal."""
    themes, clarities = (
        pd.factorize(np.array([each.theme for each in used]))[0],
        np.array([each.clarity for each in used]),
    )
    if model.alike is not None:
        for position in np.argsort(-clarities, kind="stable"):
            clearer = model.alike[position] * clarities * (clarities > max(clarities[position], 1))
            themes[position] = themes[clearer.argmax() if clearer.any() else position]
    return themes


class _Story:
    """The reasons told so far, for each row of a table."""

    def __init__(
        self, used: list[Feature], themes: np.ndarray, table: pd.DataFrame, is_high: np.ndarray, typical: np.ndarray
    ) -> None:
        self.used, self.themes, self.table, self.is_high, self.typical = used, themes, table, is_high, typical
        self.texts = np.full((len(table), len(REASONS)), None, object)
        self.counts = np.zeros(len(table), int)

    def tell(self, rows: np.ndarray, priorities: np.ndarray, most: int) -> None:
        """Asks features in order of priority, while that is above 0. One that has nothing new to say is passed over."""
        while True:
            goes_on = (self.counts[rows] < most) & (priorities.max(axis=1) > 0)
            if not goes_on.any():
                return
            rows, priorities = rows[goes_on], priorities[goes_on]
            asked, texts = priorities.argmax(axis=1), np.empty(len(rows), object)
            for position in np.unique(asked):
                texts[asked == position] = self._sentences(position, rows[asked == position])
            is_new = pd.notna(texts) & (self.texts[rows] != texts[:, None]).all(axis=1)
            self.texts[rows[is_new], self.counts[rows[is_new]]] = texts[is_new]
            self.counts[rows[is_new]] += 1
            priorities[np.arange(len(rows)), asked] = 0
            priorities[is_new[:, None] & (self.themes == self.themes[asked, None])] = 0

    def _sentences(self, position: int, rows: np.ndarray) -> np.ndarray:
        feature = self.used[position]
        if telling := feature.telling:
            facts = [self.table[name].to_numpy()[rows].tolist() for name in telling.facts]
            return np.array(list(map(telling.sentence, self.is_high[rows, position].tolist(), *facts)), object)
        codes, distinct = pd.factorize(self.table[feature.name].iloc[rows], use_na_sentinel=False)
        return np.array([_statement(feature, value, self.typical[position]) for value in distinct], object)[codes]


def _statement(feature: Feature, value: object, typical: float) -> str | None:
    """For a feature whose value is a plain fact itself."""
    if pd.isna(value):
        # In a dated table, it may just have no row yet.
        return f"{feature.label}: blank" if feature.is_undated else None
    if feature.unit == "category":
        return f"{feature.label}: {value}"
    own = float(str(value))
    if feature.unit == "total" and not own:
        return None  # the count of events says it better
    said, usual = spoken(feature, own), spoken(feature, typical)
    is_unusual = abs(own - typical) > NEAR_TYPICAL * abs(typical) and usual != said and feature.unit != "flag"
    return f"{feature.label}: {said}" + (f" (typical: {usual})" if is_unusual else "")


def spoken(feature: Feature, value: float) -> str:
    if feature.unit == "flag":
        return "yes" if value else "no"
    return f"{value:.0%}" if feature.unit in ("share", "trend") else number(value)


def importance(model: Model, features: dict[str, Feature], table: pd.DataFrame, buckets: np.ndarray) -> pd.DataFrame:
    """Each feature's share of all the movement in risk, and which way it pushes."""
    effects = pd.DataFrame(model.contributions(table, buckets), index=table.index, columns=model.encoder.names)
    sizes, total = (effects - effects.mean()).abs().mean(), effects.sum(axis=1)
    return pd.DataFrame(
        {
            "feature": name,
            "label": features[name].label,
            "importance": size / (sizes.sum() or 1),
            "direction": _direction(table[name], effects[name], total),
        }
        for name, size in sizes.sort_values(ascending=False, kind="stable").items()
    )


def _direction(values: pd.Series, effects: pd.Series, total: pd.Series) -> str:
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
