"""The campaign on training rows: whom a list would have held each month, and what that would have earned."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.campaign.allocation import Policy, expected_cost
from churn_pipeline.campaign.assignment import Limit, Problem, walk
from churn_pipeline.campaign.contacts import Pilot
from churn_pipeline.campaign.rules import Rules
from churn_pipeline.model.metrics import months
from churn_pipeline.model.validation import Evaluator, thinned

COMPARED_ROWS = 10_000


@dataclass(frozen=True)
class Terms:
    """By a training row's `position`, and by offer. A cost is NaN where they could not have had the offer."""

    contact_cost: np.ndarray
    offer_cost: np.ndarray
    owner_count: int = 1

    @classmethod
    def of(cls, rules: Rules) -> "Terms":
        contact_cost = np.where(rules.is_eligible(), rules.costs("contact_cost"), np.nan)
        return cls(contact_cost, rules.costs("offer_cost"), rules.owners().nunique(dropna=False))


@dataclass(frozen=True)
class Backtest:
    """Every contact gets one offer, at its average save rate and within its own limits and the campaign's."""

    policy: Policy
    terms: Terms
    offer: int = 0

    @classmethod
    def of_best_offer(cls, policy: Policy, terms: Terms, pilot: Pilot, base_size: int) -> "Backtest":
        """Of the offer that is expected to earn most alone."""
        backtests = [cls(policy, terms, offer) for offer in range(len(policy.rates))]
        if len(backtests) == 1:
            return backtests[0]
        some = pilot.training.take(thinned(np.arange(len(pilot.training.rows)), COMPARED_ROWS))
        rows = Evaluator(None, base_size, {}, 1).at_full_size(some.rows)
        risk, weight = pilot.untreated(some.features, rows.bucket.to_numpy()), rows.weight.to_numpy()
        return max(backtests, key=lambda each: (weight * each._profit(rows, risk))[each.contacts(rows, risk)].sum())

    def contacts(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        """The rows that would have been contacted, month by month."""
        return self.within_limits(rows, risk, self._profit(rows, risk))

    def is_eligible(self, rows: pd.DataFrame) -> np.ndarray:
        return ~np.isnan(self._cost(rows, np.zeros(len(rows))))

    def within_limits(self, rows: pd.DataFrame, risk: np.ndarray, merit: np.ndarray) -> np.ndarray:
        """The rows whose merit is above 0, best first, until a month's limit is reached."""
        cost, weight = self._cost(rows, risk), rows.weight.to_numpy()[:, None]
        profit = np.where(np.isnan(merit + cost), -np.inf, merit)[:, None]
        of_all_offers = self.policy.limits(np.repeat(cost[:, None], len(self.policy.rates), axis=1))
        limits = [Limit(weight * each.uses[:, [self.offer]], each.size) for each in of_all_offers]
        if (per_owner := self.policy.campaign.max_contacts_per_owner) is not None:
            limits.append(Limit(weight, per_owner * self.terms.owner_count))
        chosen = np.zeros(len(rows), bool)
        for month in months(rows):
            problem = Problem(profit[month], [Limit(each.uses[month], each.size) for each in limits], fills=False)
            chosen[month] = walk(problem, problem.profit, np.zeros(len(month), bool)).offer >= 0
        return chosen

    def earnings(self, rows: pd.DataFrame) -> np.ndarray:
        """A contacted customer who left stands for those too whom that contact kept."""
        return np.nan_to_num(self._profit(rows, (rows.churned / rows.relative_risk).to_numpy(float)))

    def _profit(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        value = np.nan_to_num(rows.value.to_numpy())
        return risk * self.policy.rates[self.offer].value * value - self._cost(rows, risk)

    def _cost(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        own, reduction = (rows.position.to_numpy(), self.offer), risk * self.policy.rates[self.offer].value
        if_stays = self.policy.if_stays[self.offer]
        return expected_cost(risk, reduction, self.terms.contact_cost[own], self.terms.offer_cost[own], if_stays)
