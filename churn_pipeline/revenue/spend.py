"""Shops: each customer's spend, month by month.

This is a hurdle model on landmarks: the chance of buying in a month, times the spend of a month with a purchase. Each
month that has passed is an outcome, so a history shorter than two horizons is enough.
"""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd
from scipy.special import expit

from churn_pipeline.model.level import Level, Misses, Prior
from churn_pipeline.revenue.accounts import SEASONS
from churn_pipeline.revenue.curves import COMING_MONTHS, Curves, Customers, month_factors, odds_level
from churn_pipeline.revenue.past import Landmarks, Past
from churn_pipeline.revenue.regression import Cells, Factor, Regression, fit_regression

FADING_MONTHS = 3.0
SEASON_EDGES = np.linspace(-1.5, 2.1, 13)  # of the log of a month's share of a customer's purchases, against a twelfth
PRIOR_MONTHS = 0.3  # a customer's own spend is pulled towards the usual, with this weight
SPEND_SCALE = 0.1  # an unsurprising swing in a month's total, in logs


@dataclass(frozen=True)
class SpendModel:
    month_count: int
    is_unseen: np.ndarray  # by month of the horizon
    usual_spend: float
    buying: Regression
    buying_if: Regression  # knows whether the customer churns in the window
    size: Regression
    size_variance: float  # relative to the square of the mean
    buying_level: Level
    spend_level: Level

    def curves(self, customers: Customers) -> Curves:
        cells = _buying_cells(customers, self.month_count)
        logits = self.buying.linear(cells)
        sizes = np.exp(self.size.linear(_size_cells(cells, customers, self.usual_spend)) + self.spend_level.mean)
        if_stays, if_leaves = (
            expit(self.buying_if.linear(_knowing(cells, np.full((1, 1), label)))) for label in (0, 1)
        )
        chances = expit(logits)
        return Curves(
            revenue=chances * sizes,
            paying=expit(logits + self.buying_level.mean),
            variance=chances * sizes**2 * (1 - chances + self.size_variance),
            at_stake=(if_stays - if_leaves).clip(0) * sizes,
        )

    def errors(self, totals: pd.DataFrame, count: int, random: np.random.Generator) -> np.ndarray:
        # Further ahead than anyone was followed there are no misses to go by, so the doubt grows as a random walk.
        unseen = random.normal(0, SPEND_SCALE, (count, self.month_count)) * self.is_unseen
        return self.spend_level.surprises(count, random) + unseen.cumsum(axis=1)


def _shop_prior(cutoff: date) -> Prior:
    """Most shops have seasons, and many a peak in November or December. One year alone would take those for growth."""
    return replace(
        COMING_MONTHS,
        drifts={0.4: 3, 0.8: 3, 1.6: 0.5, 3.2: 0.1},
        seasons={0: 1, 1.2: 2, 3: 2, 7: 0.3},
        peaks={0: 1, 5: 1},
        peak_months=tuple((month - cutoff.month) % 12 for month in (11, 12)),
        scale=SPEND_SCALE,
    )


def fit_spend(
    past: Past, landmarks: Landmarks, customers: Customers, category_counts: list[int], cutoff: date
) -> SpendModel:
    months, prior = landmarks.months.shape[1], _shop_prior(cutoff)
    spent = past.revenue[landmarks.rows.customer.to_numpy()[:, None], landmarks.months]
    bought, weights = spent > 0, landmarks.weights(landmarks.is_seen)
    cells = _buying_cells(customers, months)
    counts = category_counts + [0] * (cells.matrix.shape[1] - len(category_counts))
    dated = replace(cells, factors=cells.factors | month_factors(landmarks))
    buying = fit_regression(dated, counts, bought, weights)

    labels = landmarks.rows.churned.to_numpy(float)[:, None]
    closed = landmarks.weights(landmarks.is_seen & ~np.isnan(labels))
    buying_if = fit_regression(_knowing(dated, np.nan_to_num(labels).astype(int)), counts, bought, closed)

    paid = weights * bought
    usual = float(np.median(spent[paid > 0]))
    size_cells = _size_cells(cells, customers, usual)
    size = fit_regression(replace(size_cells, factors=month_factors(landmarks)), counts, spent, paid, "gamma")

    logits, sizes = buying.linear(cells), np.exp(size.linear(size_cells))
    chances = expit(logits)
    size_variance = float((paid * (spent - sizes) ** 2).sum() / (paid * sizes**2).sum())
    luck = chances * sizes**2 * (1 - chances + size_variance)
    return SpendModel(
        months,
        landmarks.is_seen.sum(axis=0) == 0,
        usual,
        buying,
        buying_if,
        size,
        size_variance,
        odds_level(landmarks, logits, bought, weights, months, prior),
        Level.after(_total_misses(landmarks, weights, spent, chances * sizes, luck), months, prior),
    )


def _total_misses(
    landmarks: Landmarks, weights: np.ndarray, spent: np.ndarray, expected: np.ndarray, luck: np.ndarray
) -> Misses:
    """`spent` is net of refunds, which the hurdle model does not see, so the level allows for them."""
    actual, total, variance = (
        np.bincount(landmarks.months.ravel(), (weights * each).ravel()) for each in (spent, expected, luck)
    )
    used = np.flatnonzero(total > 0)
    ratios, variances = (actual[used] / total[used]).clip(0.02), variance[used] / total[used] ** 2
    # The log of a noisy total is too low, by half its variance.
    return Misses(used - landmarks.month_count, np.log(ratios) + np.log1p(variances) / 2, variances)


def _buying_cells(customers: Customers, count: int) -> Cells:
    own, steps = pd.DataFrame(customers.accounts).fillna(0), np.arange(count)
    seen, months = own.tenure_months.clip(1), own.months.clip(1)
    habits = [
        *(own[f"{pace}_{what}"] for pace in ("fast", "slow") for what in ("months", "days", "spend")),
        own.months / (seen + 1),
        own.fast_months / (1 - 0.5 ** ((seen + 1) / 3)),
        own.spend / months,
        own.top_spend / own.spend.clip(1e-9),
        own.months,
    ]
    # Purchases in that month of the calendar, and next to it, against what an even spread would have given.
    counts, chances = own[SEASONS].to_numpy(), (seen.to_numpy()[:, None] + np.arange(12)) // 12
    near, near_chances = (each + (np.roll(each, 1, 1) + np.roll(each, -1, 1)) / 3 for each in (counts, chances))
    liking = np.log((near + 0.3) / (near_chances * (own.months / seen).to_numpy()[:, None] + 0.3))
    factors = {
        "step": Factor.ordered(steps, count),
        "season": Factor.ordered(np.searchsorted(SEASON_EDGES, liking)[:, steps % 12], len(SEASON_EDGES) + 1),
    }
    matrix = np.column_stack([customers.matrix, *habits]).astype("float32", order="F")
    return Cells(matrix, factors, [np.exp(-steps / FADING_MONTHS)])


def _knowing(cells: Cells, churned: np.ndarray) -> Cells:
    step = cells.factors["step"]
    by_outcome = Factor.plain(step.codes + len(step.basis) * churned, 2 * len(step.basis))
    after_churn = Factor.ordered((step.codes + 1) * churned, len(step.basis) + 1)
    factors = cells.factors | {"step by outcome": by_outcome, "step after churn": after_churn}
    return Cells(cells.matrix, factors, [*cells.modifiers, churned.astype(float)])


def _size_cells(cells: Cells, customers: Customers, usual: float) -> Cells:
    """Curves flatten at the extremes, so the customer's own spend is an offset: the largest stay the largest."""
    own = (customers["slow_spend"] + PRIOR_MONTHS * usual) / (customers["slow_months"] + PRIOR_MONTHS)
    return Cells(cells.matrix, offset=np.log(own)[:, None])
