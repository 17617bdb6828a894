"""How an offer's effect differs between customers: an R-learner (Nie and Wager, 2021) with a sparse Bayesian model.

The residual of churn is regressed on (arm indicator - its chance) x effect. The effect is a sum of blocks, each of
which is probably zero: a curve in risk, a ridge over all features, and a few rules of one or two conditions. The
rules are a sum of single effects (SuSiE: Wang, Sarkar, Carbonetto and Stephens, 2020). Posterior means are used,
so a pattern counts only as far as the evidence carries it. The average effect is left to `effect.py`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import softmax

from churn_pipeline.campaign.effect import centred_arms

THRESHOLDS = (0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92)  # quantiles
RISK_KNOTS = np.linspace(0.05, 0.95, 10)  # quantiles among leavers
RAREST = 0.02  # the smallest share of customers that a condition may single out
# Only the likeliest rules are fitted. Their prior still counts all that were looked at.
KEPT_SINGLES, ANCHORS, PAIRS_PER_ANCHOR = 80, 8, 10
CLEAR_Z = 4.5
RULE_EFFECTS, SWEEPS = 6, 25
# The prior: how likely each block is to matter at all, and its possible sizes: log-odds, at a risk of 14%.
CHANCE_OF_RULE, RULE_SIZES = 0.25, np.array([0.3, 0.7, 1.5])
CHANCE_OF_BLOCK, BLOCK_SIZES = 0.1, np.array([0.07, 0.15, 0.3, 0.6])
LEAST_VARIANCE = 0.02  # or a leaver whom the model thought safe would count for too much
NEGLIGIBLE, FEWEST_TERMS = 0.005, 12  # dropping smaller terms spares scoring their features


@dataclass(frozen=True)
class Condition:
    column: int  # of the matrix, whose last column is the risk
    test: Literal["above", "is", "blank"]
    value: float = np.nan
    holds: bool = True

    def of(self, matrix: np.ndarray) -> np.ndarray:
        values = matrix[:, self.column]
        if self.test == "blank":
            return np.isnan(values) == self.holds
        return (values > self.value if self.test == "above" else values == self.value) == self.holds

    @property
    def opposite(self) -> "Condition":
        return replace(self, holds=not self.holds)


@dataclass(frozen=True)
class Subgroup:
    conditions: tuple[Condition, ...]  # with none, it holds for everyone

    @property
    def columns(self) -> list[int]:
        return [each.column for each in self.conditions]

    def of(self, matrix: np.ndarray) -> np.ndarray:
        return np.logical_and.reduce([np.ones(len(matrix), bool), *(each.of(matrix) for each in self.conditions)])


@dataclass(frozen=True)
class Slope:
    """A number's rank, from 0 to 1, which stays flat beyond the values that were tested."""

    column: int
    knots: tuple[float, ...]
    ranks: tuple[float, ...]

    @property
    def columns(self) -> list[int]:
        return [self.column]

    def of(self, matrix: np.ndarray) -> np.ndarray:
        return np.nan_to_num(np.interp(matrix[:, self.column], self.knots, self.ranks), nan=0.5)


@dataclass(frozen=True)
class Tail:
    """A change of the save rate, phased in between two risks."""

    column: int
    knots: tuple[float, float]
    size: float

    @property
    def columns(self) -> list[int]:
        return [self.column]

    def of(self, matrix: np.ndarray) -> np.ndarray:
        risk = matrix[:, self.column]
        return np.interp(risk, self.knots, (0, self.size)) * risk / _scale(risk)


Term = Subgroup | Slope | Tail


@dataclass(frozen=True)
class Trial:
    """Randomised rows."""

    matrix: np.ndarray  # features from before the draw, then the risk without contact
    category_counts: list[int]
    expected: np.ndarray  # churn, at the mix of arms that was drawn
    centred: np.ndarray  # by offer: whether the row got it, less the chance of that
    weight: np.ndarray  # makes the arms of a stratum alike, where chances differ within it
    churned: np.ndarray

    @classmethod
    def of(cls, matrix: np.ndarray, category_counts: list[int], rows: pd.DataFrame, arms: list[str]) -> "Trial":
        """`rows` has stratum, arm, chance, churned and `expected`."""
        centred, weight = centred_arms(rows, arms)
        return cls(matrix, category_counts, rows.expected.to_numpy(), centred, weight, rows.churned.to_numpy("int8"))

    @property
    def risk(self) -> np.ndarray:
        return self.matrix[:, -1].astype(float)

    @property
    def shortfall(self) -> np.ndarray:
        return self.expected - self.churned

    @property
    def precision(self) -> np.ndarray:
        """The weights of a regression whose errors then have unit variance."""
        return self.weight / (self.expected * (1 - self.expected)).clip(LEAST_VARIANCE) / np.mean(self.weight**2)

    def mean_save_rates(self, reduction: np.ndarray) -> np.ndarray:
        """By offer, among those who got it."""
        got = (self.centred > 0) * self.weight[:, None]
        return (got * reduction).sum(axis=0) / (self.risk @ got).clip(1e-9)

    def take(self, chosen: np.ndarray) -> "Trial":
        columns = (each[chosen] for each in (self.expected, self.centred, self.weight, self.churned))
        return Trial(np.asfortranarray(self.matrix[chosen]), self.category_counts, *columns)


@dataclass(frozen=True)
class Uplift:
    terms: list[Term]
    weights: np.ndarray  # by term and offer
    offsets: np.ndarray  # by offer: the save rate that makes the tested customers' deviations sum to zero
    findings: list[tuple[Subgroup, np.ndarray]]  # rules that probably matter, and the offers for which they do
    rule_count: int = 1  # that were looked at
    spread: float = 0.0  # the typical deviation among the tested, in the unit of the prior

    @property
    def columns(self) -> set[int]:
        return {column for term in [*self.terms, *(rule for rule, _ in self.findings)] for column in term.columns}

    def deviation(self, matrix: np.ndarray) -> np.ndarray:
        """By row and offer, how much more than the offer's average save rate would say the risk falls."""
        risk, total = matrix[:, -1].astype(float), np.zeros((len(self.offsets), len(matrix)))
        for term, weights in zip(self.terms, self.weights, strict=True):
            total += weights[:, None] * term.of(matrix)
        return (total * _scale(risk) + self.offsets[:, None] * risk).T


def _scale(risk: np.ndarray) -> np.ndarray:
    """Effects add up on the arcsine scale, where every row is equally informative. This turns them into risks."""
    return 0.35 * np.sqrt(risk * (1 - risk))


def conditions_of(matrix: np.ndarray, category_counts: list[int], quantiles: tuple[float, ...]) -> Iterator[Condition]:
    for column, codes in enumerate(category_counts):
        values = matrix[:, column]
        known = values[~np.isnan(values)]
        yield Condition(column, "blank")
        if codes:
            yield from (Condition(column, "is", code) for code in range(codes))
        elif len(known):
            cuts = np.unique(np.quantile(known, quantiles, method="lower"))
            yield from (Condition(column, "above", float(cut)) for cut in cuts)


def fit_uplift(trial: Trial, is_attribute: Sequence[bool]) -> Uplift:
    """`is_attribute` says of each feature whether it is a column of a source, as a plan is."""
    matrix, risk, offers = trial.matrix, trial.risk, trial.centred.shape[1]
    scale, root = _scale(risk), np.sqrt(trial.precision)
    typical = matrix[:: len(matrix) // 5000 + 1]
    conditions = [
        each
        for each in conditions_of(typical, [*trial.category_counts, 0], THRESHOLDS)
        if RAREST <= each.of(typical).mean() <= 1 - RAREST
    ]
    if not conditions:
        return Uplift([], np.zeros((0, offers)), np.zeros(offers), [])
    # A pattern belongs to one offer, or to all of them.
    groups = np.vstack([np.eye(offers), np.ones((int(offers > 1), offers))])
    exposure, target = trial.centred * (root * scale)[:, None], root * trial.shortfall
    levels = trial.centred * (root * risk)[:, None]
    target = target - levels @ np.linalg.lstsq(levels, target)[0]

    cuts = np.quantile(risk, RISK_KNOTS, weights=risk, method="inverted_cdf").tolist()
    tails = [Tail(matrix.shape[1] - 1, knots, 0.7 * (1 - risk.mean())) for knots in zip(cuts, cuts[2:], strict=False)]
    curve: list[Term] = [Subgroup(()), *tails]
    linear = _linear_terms(typical, conditions)
    priors = [(term, 0.1 / len(curve)) for term in curve] + [(term, 0.2 / len(linear)) for term in linear]
    priors += _likeliest_rules(matrix, conditions, exposure @ groups.T, target)
    terms = [term for term, _ in priors]
    means = np.array([term.of(typical).mean() if term.columns else 0 for term in terms])
    gram, score = _normal_equations(matrix, terms, means, exposure, levels, target)
    spread = np.kron(groups, np.eye(len(terms)))
    gram, score = spread @ gram @ spread.T, spread @ score

    starts, positions = np.arange(len(groups))[:, None] * len(terms), np.arange(len(terms))
    blocks = [*(starts + positions[: len(curve)]), *(starts + positions[len(curve) : len(curve) + len(linear)])]
    favour = _favour(conditions, np.array(is_attribute, bool))
    chances = [chance * (favour[term.columns[0]] if len(term.columns) == 1 else 1) for term, chance in priors]
    prior = np.tile(chances, len(groups)) / len(groups)
    coefficients, inclusion = _posterior(gram, score, [each for each in blocks if len(each)], prior)

    weights = coefficients.reshape(len(groups), -1).T @ groups
    sizes = np.abs(weights).max(axis=1)
    kept = np.flatnonzero(sizes > min(NEGLIGIBLE, np.sort(sizes)[-FEWEST_TERMS:][0]))
    weights[0] -= means[kept] @ weights[kept]
    kept = np.union1d([0], kept)
    likely = [
        (terms[position % len(terms)], groups[position // len(terms)] > 0)
        for position in dict.fromkeys(each.argmax() for each in inclusion if each.sum() > 0.95)
    ]
    findings = [(_as_rule(term), own) for term, own in likely if term.columns]
    looked_at = len(groups) * 2 * len(conditions) ** 2
    uplift = Uplift([terms[each] for each in kept], weights[kept], np.zeros(offers), findings, looked_at)
    uplift = replace(uplift, offsets=-trial.mean_save_rates(uplift.deviation(matrix)))
    return replace(uplift, spread=float(np.sqrt(np.mean((uplift.deviation(typical).T / _scale(typical[:, -1])) ** 2))))


def _favour(conditions: list[Condition], is_attribute: np.ndarray) -> np.ndarray:
    """By column, a factor on the prior. Events give dozens of summaries that say much the same, and would crowd out
    the few attributes, so these keep at least half."""
    own = [is_attribute[each.column] for each in conditions if each.column < len(is_attribute)]
    share = np.mean(own) if any(own) else 0.5
    factors = np.where(is_attribute, 0.5 / share, 0.5 / (1 - share)) if share < 0.5 else np.ones(len(is_attribute))
    return np.append(factors, 1)


def _as_rule(term: Term) -> Subgroup:
    if isinstance(term, Subgroup):
        return term
    return Subgroup((Condition(term.column, "above", term.knots[(len(term.knots) - 1) // 2]),))


def _linear_terms(typical: np.ndarray, conditions: list[Condition]) -> list[Term]:
    terms: list[Term] = [Subgroup((each,)) for each in conditions if each.test != "above"]
    for column in dict.fromkeys(each.column for each in conditions if each.test == "above"):
        values = np.sort(typical[:, column][~np.isnan(typical[:, column])])
        knots = np.unique(np.quantile(values, np.linspace(0.01, 0.99, 9), method="lower"))
        ranks = (np.searchsorted(values, knots) + np.searchsorted(values, knots, "right")) / (2 * len(values))
        if len(knots) > 1:
            terms.append(Slope(column, tuple(knots.tolist()), tuple((0.5 + 1.7 * (ranks - 0.5)).tolist())))
    return terms


def _likeliest_rules(
    matrix: np.ndarray, conditions: list[Condition], exposures: np.ndarray, target: np.ndarray
) -> list[tuple[Term, float]]:
    """With their priors: single conditions by their score tests, and pairs that refine a few features' best.

    Conditions that clearly matter alone are likelier to matter together (effect heredity).
    """
    holds = np.array([each.of(matrix) for each in conditions], "float32")
    moments = np.hstack([exposures * target[:, None], exposures**2]).astype("float32")
    total, alone = moments.sum(axis=0), holds @ moments

    def strength(sums: np.ndarray) -> np.ndarray:
        (score, information), (all_score, all_information) = np.split(sums, 2, axis=-1), np.split(total, 2)
        share = information / all_information.clip(1e-9)
        return ((score - share * all_score) ** 2 / (information * (1 - share) + 1)).max(axis=-1)

    order, is_clear = np.argsort(-strength(alone), kind="stable"), strength(alone) > CLEAR_Z**2
    rivals = 2 * np.where(is_clear, is_clear.sum(), len(conditions))
    best_of_feature = {conditions[each].column: each for each in order[::-1]}
    anchors = [each for each in order if best_of_feature[conditions[each].column] == each][:ANCHORS]
    pairs: dict[frozenset[Condition], tuple[Term, float]] = {}
    for anchor in anchors:
        both, first = holds @ (moments * holds[anchor][:, None]), conditions[anchor]
        corners = strength(np.array([both, alone[anchor] - both, alone - both, total - alone[anchor] - alone + both]))
        corners[:, [each.column == first.column for each in conditions]] = -1
        for position in np.argsort(-corners, axis=None, kind="stable")[:PAIRS_PER_ANCHOR]:
            corner, other = divmod(int(position), len(conditions))
            pair = replace(first, holds=corner < 2), replace(conditions[other], holds=corner % 2 == 0)
            pairs.setdefault(frozenset(pair), (Subgroup(pair), 0.6 / (rivals[anchor] * rivals[other])))
    return [*((Subgroup((conditions[each],)), 0.4 / len(conditions)) for each in order[:KEPT_SINGLES]), *pairs.values()]


def _normal_equations(
    matrix: np.ndarray,
    terms: list[Term],
    means: np.ndarray,
    exposure: np.ndarray,
    levels: np.ndarray,
    target: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each offer's terms, once every offer's average save rate is projected out."""
    offers, gram = exposure.shape[1], 0
    for start in range(0, len(matrix), 8192):
        rows = slice(start, start + 8192)
        basis = np.array([term.of(matrix[rows]) for term in terms], "float32") - means[:, None].astype("float32")
        parts = [basis * each for each in exposure[rows].T.astype("float32")]
        design = np.vstack([*parts, levels[rows].T, target[rows]], dtype="float32")
        gram = gram + (design @ design.T).astype(float)
    whole, own = np.asarray(gram), slice(-offers - 1, -1)
    whole = whole - whole[:, own] @ np.linalg.pinv(whole[own, own]) @ whole[own]
    return whole[: -offers - 1, : -offers - 1], whole[: -offers - 1, -1]


def _posterior(
    gram: np.ndarray, score: np.ndarray, blocks: list[np.ndarray], prior: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The mean coefficients, and each single effect's chance of being each term. By coordinate ascent."""
    parts, inclusion = np.zeros((RULE_EFFECTS + len(blocks), len(score))), np.zeros((RULE_EFFECTS, len(score)))
    spectra = [np.linalg.eigh(gram[np.ix_(block, block)]) for block in blocks]
    for _ in range(SWEEPS):
        for number, part in enumerate(parts):
            left = score - gram @ (parts.sum(axis=0) - part)
            if number < RULE_EFFECTS:
                means, evidence = _shrunk(left, gram.diagonal(), RULE_SIZES**2)
                logs = evidence + np.log(CHANCE_OF_RULE * prior / len(RULE_SIZES))
                beliefs = softmax(np.append(logs, np.log(1 - CHANCE_OF_RULE)))[:-1].reshape(logs.shape)
                part[:], inclusion[number] = (beliefs * means).sum(axis=0), beliefs.sum(axis=0)
            else:
                block, (values, vectors) = blocks[number - RULE_EFFECTS], spectra[number - RULE_EFFECTS]
                means, evidence = _shrunk(left[block] @ vectors, values, 4 * BLOCK_SIZES**2 / len(block))
                logs = evidence.sum(axis=1) + np.log(CHANCE_OF_BLOCK / len(BLOCK_SIZES))
                beliefs = softmax(np.append(logs, np.log(1 - CHANCE_OF_BLOCK)))[:-1]
                part[block] = vectors @ (beliefs @ means)
    return parts.sum(axis=0), inclusion


def _shrunk(score: np.ndarray, information: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """By prior variance and coefficient: the posterior mean, and the log Bayes factor against zero."""
    ratio = variances[:, None] * information.clip(0)
    means = variances[:, None] * score / (1 + ratio)
    return means, (means * score - np.log1p(ratio)) / 2
