"""Each customer's response to each offer: its average save rate, and how far they depart from that.

The average comes from `effect.py`, and the departure from `uplift.py`. Where that finds a pattern, one logistic
model per arm (a T-learner) is tried beside it, and the two are stacked by their R-loss on held-out customers.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress

import numpy as np
import pandas as pd
from scipy.special import expit, softmax

from churn_pipeline.campaign.effect import Contrast, SaveRate, always_valid_z
from churn_pipeline.campaign.uplift import Condition, Subgroup, Trial, Uplift, conditions_of, fit_uplift
from churn_pipeline.features.feature import Feature
from churn_pipeline.model.additive import Additive
from churn_pipeline.model.learner import Encoder
from churn_pipeline.model.threads import on_all_cores
from churn_pipeline.model.validation import has_both, thinned
from churn_pipeline.training import CONTROL, TrainingSet, slice_of

RISKS = (0.002, 0.99)
PATTERN_SPREAD = 0.05  # from which the T-learner is worth its time
STACKING_WEIGHTS, STACKING_PRIOR = np.linspace(0, 1, 6), np.array([0.9, *[0.02] * 5])
UNLIKE_RATIO, UNLIKE_SHARE = 10, 0.02  # how much commoner among all than among the tested, and how common at least
NOTABLE_RATE = 0.05  # a difference in save rate
CURVE_POINTS = 20


@dataclass(frozen=True)
class _PerArm:
    models: list[Additive]  # for the controls, then for each offer
    offsets: np.ndarray

    @classmethod
    def fit(cls, trial: Trial) -> "_PerArm | None":
        got = (trial.centred > 0).T
        arms = [thinned(np.flatnonzero(each)) for each in (~got.any(axis=0), *got)]
        if not all(has_both(trial.churned[each]) for each in arms):
            return None
        models = [Additive([*trial.category_counts, 0]).fit(trial.matrix[each], trial.churned[each]) for each in arms]
        return cls(models, -trial.mean_save_rates(cls(models, np.zeros(len(got))).deviation(trial.matrix)))

    def deviation(self, matrix: np.ndarray) -> np.ndarray:
        without, *under = (expit(model.logits(matrix)) for model in self.models)
        return (without - np.array(under)).T + self.offsets * matrix[:, -1:]


@dataclass(frozen=True)
class Segment:
    offer: str
    rule: Subgroup
    words: str
    is_better: bool  # whether the offer works better there than elsewhere


@dataclass(frozen=True)
class Response:
    rates: dict[str, SaveRate]  # by offer, and by any other arm that was tried
    tested: list[str] = field(default_factory=list)  # the arms of the models below
    encoder: Encoder = field(default_factory=lambda: Encoder([], {}))
    models: list[tuple[float, Uplift | _PerArm]] = field(default_factory=list)  # with their weights
    unlike: dict[str, list[Condition]] = field(default_factory=dict)  # by arm: any marks a customer as untested
    segments: list[Segment] = field(default_factory=list)
    leaver_count: int = 0  # among the tested

    @property
    def features(self) -> list[str]:
        """Those that scoring needs."""
        columns = {each.column for conditions in self.unlike.values() for each in conditions}
        for _, model in self.models:
            columns |= model.columns if isinstance(model, Uplift) else set(range(len(self.encoder.names)))
        return [name for column, name in enumerate(self.encoder.names) if column in columns]

    @property
    def varies(self) -> bool:
        return any(isinstance(model, _PerArm) or model.spread > PATTERN_SPREAD for _, model in self.models)

    def reduction(self, offers: list[str], features: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        """By customer and offer, how far the offer lowers the risk."""
        reduction = np.outer(risk, [self.rates[offer].value for offer in offers])
        if not self.tested:
            return reduction
        matrix = self._matrix(features, risk)
        deviation = self._deviation(matrix) * (risk / matrix[:, -1]).clip(max=1)[:, None]
        for own, offer in zip(reduction.T, offers, strict=True):
            if offer in self.tested:
                own += deviation[:, self.tested.index(offer)]
                for condition in self.unlike[offer]:
                    np.minimum(own, self.rates[offer].assumed * risk, out=own, where=condition.of(matrix))
        return reduction.clip(risk[:, None] - 1, risk[:, None])

    def relative_risk(self, arms: pd.Series, features: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        """Under each row's arm, over its risk without contact. Only the evidence counts here."""
        rates = arms.map({arm: rate.evident for arm, rate in self.rates.items()}).fillna(0).to_numpy(float)
        if not self.varies:
            return 1 - rates
        matrix, columns = self._matrix(features, risk), pd.Index(self.tested).get_indexer(arms)
        own = self._deviation(matrix)[np.arange(len(arms)), columns] * (columns >= 0)
        return 1 - rates - own / matrix[:, -1]

    def suited(self, offers: pd.Series, features: pd.DataFrame, risk: np.ndarray) -> pd.Series:
        """For each customer, a segment of theirs in which their offer works better, if there is one."""
        found, matrix = pd.Series(None, offers.index, "str"), self._matrix(features, risk)
        for each in self.segments[::-1]:
            if each.is_better:
                found[(offers == each.offer) & each.rule.of(matrix)] = each.words
        return found

    def _matrix(self, features: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        names = self.features
        matrix = np.zeros((len(risk), len(self.encoder.names) + 1), "float32", order="F")
        matrix[:, [self.encoder.names.index(name) for name in names]] = self.encoder.only(names).matrix(features)
        matrix[:, -1] = risk.clip(*RISKS)
        return matrix

    def _deviation(self, matrix: np.ndarray) -> np.ndarray:
        none = np.zeros((len(matrix), len(self.tested)))
        return sum((weight * model.deviation(matrix) for weight, model in self.models), none)


def learn_response(
    experiment: TrainingSet, assumed: dict[str, float], everyone: TrainingSet, features: dict[str, Feature]
) -> tuple[Response, dict[str, pd.DataFrame]]:
    """With the tables `responses` and `uplift_curve`. `everyone` shows who was left out of the tests."""
    arms = sorted(set(experiment.rows.arm) - {CONTROL})
    contrasts = {arm: Contrast.of(experiment.rows, [arm]) for arm in arms}
    rates = {arm: SaveRate.assuming(rate) for arm, rate in assumed.items()}
    rates |= {arm: SaveRate.of(each, assumed.get(arm, 0.0)) for arm, each in contrasts.items()}
    rows = _calibrated(experiment.rows[~experiment.rows.left_early], rates)[: len(experiment.features)]
    encoder = Encoder.fit(pd.concat([experiment.features, everyone.recent()[0]]))
    matrix = np.asfortranarray(np.column_stack([encoder.matrix(experiment.features), rows.risk]), "float32")
    trial, halves = Trial.of(matrix, encoder.category_counts, rows, arms), slice_of(rows.bucket.to_numpy(), 2)

    others = encoder.matrix(_contemporaries(everyone, rows.cutoff))
    unlike = {arm: _unlike(matrix[own != 0], others, encoder) for arm, own in zip(arms, trial.centred.T, strict=True)}
    response = Response(rates, arms, encoder, unlike=unlike, leaver_count=int(trial.churned.sum()))
    if not all(has_both(trial.churned[halves == half]) for half in (0, 1)):
        return response, {"responses": pd.DataFrame(_results(response, contrasts, rows, matrix, 1))}

    trials = [trial, trial.take(halves != 0), trial.take(halves != 1)]
    is_attribute = [bool(features[name].column) for name in encoder.names]
    uplift, *of_halves = on_all_cores(lambda each: fit_uplift(each, is_attribute), trials)
    for _, offers in uplift.findings:
        rates |= {arm: SaveRate.of(contrasts[arm], rates[arm].assumed, varies=True) for arm in compress(arms, offers)}
    levels = trial.risk[:, None] * [rates[arm].evident for arm in arms]
    held_out, weight = _cross_fitted(of_halves, trial, halves), 0.0
    per_arm = on_all_cores(_PerArm.fit, trials) if uplift.spread > PATTERN_SPREAD else [None]
    if all(per_arm):
        bolder = _cross_fitted(per_arm[1:], trial, halves)
        weight = _stacking_weight(trial, levels + held_out, bolder - held_out)
        held_out += weight * (bolder - held_out)
    models = [(share, model) for share, model in ((1 - weight, uplift), (weight, per_arm[0])) if share and model]
    response = replace(response, rates=rates, models=models)
    response = replace(response, segments=list(_segments(response, uplift, trial, features)))
    results = pd.DataFrame(_results(response, contrasts, rows, matrix, uplift.rule_count))
    return response, {"responses": results, "uplift_curve": _uplift_curve(trial, rows, arms, levels, held_out)}


def _calibrated(rows: pd.DataFrame, rates: dict[str, SaveRate]) -> pd.DataFrame:
    """With the risks scaled to the churn that was seen, and the churn `expected` at each stratum's mix of arms."""
    kept = 1 - rows.arm.map({arm: rate.evident for arm, rate in rates.items()}).fillna(0).astype(float)
    expected = rows.risk * kept.groupby(rows.stratum).transform("mean")
    level = (rows.churned.sum() + 1) / (expected.sum() + 1)
    return rows.assign(risk=(level * rows.risk).clip(*RISKS), expected=(level * expected).clip(*RISKS))


def _contemporaries(everyone: TrainingSet, cutoffs: pd.Series) -> pd.DataFrame:
    is_plain = everyone.rows.sample_key < min(everyone.rates)
    at_the_time = is_plain & everyone.rows.cutoff.isin(cutoffs)
    return everyone.features.iloc[thinned(np.flatnonzero(at_the_time if at_the_time.any() else is_plain))]


def _unlike(tested: np.ndarray, everyone: np.ndarray, encoder: Encoder) -> list[Condition]:
    """Where positivity fails: categories and ranges that many customers are in, and hardly any of the tested."""
    tested = np.asfortranarray(tested[:: len(tested) // 10_000 + 1])
    conditions = list(conditions_of(tested, encoder.category_counts, (0.005, 0.995))) if len(tested) else []
    # Below the lowest value is above the number just under it.
    conditions += [
        replace(each, value=float(np.nextafter(np.float32(each.value), -np.inf)), holds=False)
        for each in conditions
        if each.test == "above"
    ]
    return [
        each
        for each in conditions
        if each.of(everyone).mean() > UNLIKE_SHARE + UNLIKE_RATIO * (each.of(tested).sum() + 1) / len(tested)
    ]


def _cross_fitted(models: list, trial: Trial, halves: np.ndarray) -> np.ndarray:
    deviation = np.zeros(trial.centred.shape)
    for half, model in enumerate(models):
        deviation[halves == half] = model.deviation(np.asfortranarray(trial.matrix[halves == half]))
    return deviation


def _stacking_weight(trial: Trial, cautious: np.ndarray, step: np.ndarray) -> float:
    """The posterior mean of how far to `step` from the cautious effects."""
    residual, moved = trial.shortfall - (trial.centred * cautious).sum(axis=1), (trial.centred * step).sum(axis=1)
    losses = ((residual - STACKING_WEIGHTS[:, None] * moved) ** 2 * trial.precision).sum(axis=1)
    return round(float(softmax(np.log(STACKING_PRIOR) - losses / 2) @ STACKING_WEIGHTS), 1)


def _segments(response: Response, uplift: Uplift, trial: Trial, features: dict[str, Feature]) -> Iterator[Segment]:
    """Both sides of each condition that was found, and then the pairs, where the save rate is notably different."""
    deviation, seen = response._deviation(trial.matrix), set()
    singles = [(Subgroup((each,)), offers) for rule, offers in uplift.findings for each in rule.conditions]
    for found, offers in [*singles, *uplift.findings]:
        first, *others = found.conditions
        for arm in np.flatnonzero(offers):
            if (key := (arm, frozenset(found.columns), first.test == "is" and first.value)) in seen:
                continue
            seen.add(key)
            for rule in [found] if others else [found, Subgroup((first.opposite,))]:
                tested = rule.of(trial.matrix) & (trial.centred[:, arm] != 0)
                if abs(gap := deviation[tested, arm].sum()) > NOTABLE_RATE * trial.risk[tested].sum():
                    words = " and ".join(_in_words(each, response.encoder, features) for each in rule.conditions)
                    yield Segment(response.tested[arm], rule, words, bool(gap > 0))


def _in_words(condition: Condition, encoder: Encoder, features: dict[str, Feature]) -> str:
    side = "above" if condition.holds else "at most"
    if condition.column == len(encoder.names):
        return f"the risk is {side} {condition.value:.0%}"
    feature = features[name := encoder.names[condition.column]]
    if condition.test == "blank":
        return f"{feature.label} is {'blank' if condition.holds else 'known'}"
    if condition.test == "is":
        category = [*encoder.categories[name], "a rare value"][int(condition.value)]
        return f"{feature.label} is {'' if condition.holds else 'not '}{category}"
    if feature.unit == "flag":
        return f"{feature.label} is {'yes' if condition.holds else 'no'}"
    return f"{feature.label} is {side} {float(f'{condition.value:.3g}'):,g}"


def _results(
    response: Response, contrasts: dict[str, Contrast], rows: pd.DataFrame, matrix: np.ndarray, rule_count: int
) -> Iterator[dict[str, object]]:
    """Intervals hold at every look, for all offers at once, and however many segments were tried."""
    reduction = response._deviation(matrix) + matrix[:, -1:] * [response.rates[arm].value for arm in response.tested]
    for column, (arm, whole) in enumerate(contrasts.items()):
        parts: list[tuple] = [(None, whole, response.rates[arm].value, len(contrasts))]
        for segment in dict.fromkeys(each for each in response.segments if each.offer == arm):
            contrast = Contrast.of(rows[segment.rule.of(matrix)], [arm])
            if len(inside := contrast.rows.index):
                planned = reduction[inside, column].sum() / matrix[inside, -1].sum()
                parts.append((segment.words, contrast, planned, rule_count))
        for words, contrast, planned, looks in parts:
            rate, low, high = contrast.save_rate().interval(always_valid_z(contrast.planned_error, 0.05 / looks))
            yield {
                "offer": arm,
                "segment": words,
                "contact_count": (~contrast.is_control).sum(),
                "control_count": contrast.is_control.sum(),
                "save_rate": rate,
                "save_rate_low": low,
                "save_rate_high": min(high, 1),
                "believed_save_rate": min(planned, 1),
            }


def _uplift_curve(
    trial: Trial, rows: pd.DataFrame, arms: list[str], levels: np.ndarray, held_out: np.ndarray
) -> pd.DataFrame:
    """What contacting a growing share saves, by inverse probability weighting. Each gets their best tested offer."""
    shares = rows.groupby(["stratum", "arm"]).arm.transform("size") / rows.groupby("stratum").arm.transform("size")
    gain = trial.shortfall * trial.weight / shares.to_numpy()
    ends = np.linspace(0, len(rows), CURVE_POINTS + 1).astype(int)
    curves = {"contact_share": ends / len(rows)}
    for name, effects in (("saved_by_effect", levels + held_out), ("saved_by_risk", levels)):
        effects = np.where(trial.centred != 0, effects, -np.inf)
        sign = 1 * (rows.arm == np.array(arms)[effects.argmax(axis=1)]) - 1 * (rows.arm == CONTROL)
        order = np.argsort(-(effects.max(axis=1) if name == "saved_by_effect" else trial.risk), kind="stable")
        curves[name] = np.append(0, (sign.to_numpy() * gain)[order].cumsum())[ends] * 1000 / len(rows)
    return pd.DataFrame(curves)
