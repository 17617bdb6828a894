"""A list's offers as they are published: each customer's, why it is theirs, and what they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from churn_pipeline.campaign.allocation import Allocation, Options, Policy, Predictions
from churn_pipeline.money import whole_amount


@dataclass(frozen=True)
class ListedOffers:
    """Customers are in the order of `risk_scores`."""

    predictions: Predictions
    options: Options
    policy: Policy
    allocation: Allocation
    profit: np.ndarray  # by customer and offer
    best: np.ndarray  # by customer, the offer that earns most
    chosen: np.ndarray  # the one assigned, or else the best

    @classmethod
    def of(cls, predictions: Predictions, policy: Policy, allocation: Allocation) -> "ListedOffers":
        options = predictions.options
        assert options
        profit = policy.profit(predictions.risk, predictions.value, options)
        worth = np.where(np.isnan(predictions.value)[:, None], options.reduction, np.nan_to_num(profit, nan=-1e300))
        is_possible = options.is_eligible | ~options.is_eligible.any(axis=1, keepdims=True)
        best = np.where(is_possible, worth, -np.inf).argmax(axis=1)
        chosen = np.where(allocation.offer < 0, best, allocation.offer)
        return cls(predictions, options, policy, allocation, profit, best, chosen)

    def names(self, offers: np.ndarray) -> pd.Categorical:
        return pd.Categorical.from_codes(offers if self.policy.campaign.offers else 0 * offers - 1, self.policy.offers)

    def columns(self) -> dict[str, Any]:
        """Of `risk_scores`. Here the only offer has a name too."""
        return {
            "offer": pd.Categorical.from_codes(self.chosen, self.policy.offers),
            "churn_reduction": self._own(self.options.reduction),
            "expected_profit": self._own(self.profit),
        }

    def terms(self, rows: np.ndarray) -> dict[str, Any]:
        """Of `lists`, for these positions."""
        paid = np.array([offer.offer_paid for offer in self.policy.campaign.all_offers.values()])
        return {
            "save_rate": self._save_rates(rows).round(12),
            "offer_cost": self._own(self.options.offer_cost, rows),
            "offer_paid": paid[self.chosen[rows]],
            "contact_cost": self._own(self.options.contact_cost, rows),
            "offer_chance": self.allocation.offer_chance[rows],
        }

    def reasons(self, segments: pd.Series) -> pd.Series:
        """`segments` says by position where a customer's offer works better."""
        rows, names = np.append(self.allocation.contacts, self.allocation.controls), self.policy.offers
        if len(names) == 1:
            return ("contact works better where " + segments.reindex(rows)).astype("str")
        reasons = []
        for row, rate, segment in zip(rows, self._save_rates(rows), segments.reindex(rows).fillna(""), strict=True):
            own, best = self.chosen[row], self.best[row]
            basis = "an assumed" if rate.round(9) == round(self.policy.rates[own].assumed, 9) else "an estimated"
            if self.allocation.forgone[row] > 0:
                reasons.append("drawn at random, to learn how well it works")
            elif own != best:
                reasons.append(f"{names[best]} would earn more, but a limit or an earlier list rules it out")
            elif self.options.is_eligible[row].sum() == 1:
                reasons.append("the only offer for which they are eligible")
            else:
                where = f": it works better where {segment}" if segment else ""
                reasons.append(f"earns most, at {basis} save rate of {rate:.0%}{where}")
        return pd.Series(reasons, rows, "str")

    def totals(self, offer: int | None = None) -> dict[str, Any]:
        """Of `cutoffs`, or of one offer. An empty list shows the terms of the customer who came closest."""
        contacts, everyone = self._among(self.allocation.contacts, offer), self.predictions
        closest = np.nan_to_num(self.profit[:, offer or 0], nan=-np.inf).argmax(keepdims=True)
        rows, offers = (contacts, self.chosen[contacts]) if len(contacts) else (closest, np.array([offer or 0]))
        risk, rates = everyone.risk[rows], self.policy.rates
        paid = {list(self.policy.campaign.all_offers.values())[each].offer_paid for each in set(offers)}

        listed, listed_risk = self.options.take(contacts), everyone.risk[contacts]
        own = np.arange(len(contacts)), self.chosen[contacts]

        # Rates that differ between customers rise and fall together, so profit is a straight line in their average.
        average = self.options.reduction[rows, offers].sum() / risk.sum()
        per_unit = listed.reduction / average if average > 0 else np.outer(listed_risk, np.ones(len(rates)))

        def profit_at(rate: float) -> float:
            options = replace(listed, reduction=rate * per_unit)
            return self.policy.profit(listed_risk, everyone.value[contacts], options)[own].sum()

        none_saved, all_saved = profit_at(0), profit_at(1)
        return {
            "expected_cost": self.policy.cost(listed_risk, listed)[own].sum(),
            "expected_profit": self._own(self.profit, contacts).sum(),
            "break_even_save_rate": -none_saved / (all_saved - none_saved) if all_saved > none_saved else None,
            "save_rate": round(average, 9),
            "save_rate_is_measured": all(rates[each].is_measured for each in set(offers)),
            "assumed_save_rate": round(np.average(np.array([each.assumed for each in rates])[offers], weights=risk), 9),
            "offer_cost": round(self.options.offer_cost[rows, offers].mean(), 9),
            "offer_paid": paid.pop() if len(paid) == 1 else None,
            "contact_cost": round(self.options.contact_cost[rows, offers].mean(), 9),
        } | ({"exploration_cost": self.allocation.forgone[contacts].sum()} if offer is None else {})

    def tables(self) -> dict[str, pd.DataFrame]:
        sides = {"contact_count": self.allocation.contacts, "control_count": self.allocation.controls}
        named = [
            {"offer": name}
            | {side: len(self._among(rows, offer)) for side, rows in sides.items()}
            | self.totals(offer)
            | {"save_rate_error": self.policy.rates[offer].error}
            for offer, name in enumerate(self.policy.campaign.offers)
        ]
        return {"offers": pd.DataFrame(named)} if named else {}

    def by_customer(self) -> dict[str, pd.DataFrame]:
        """`offer_scores`, unless `risk_scores` and the list's terms say it all."""
        tables, terms = {}, self.policy.campaign.all_offers.values()
        if len(terms) > 1 or any(
            isinstance(cost, str) for each in terms for cost in (each.contact_cost, each.offer_cost)
        ):
            rows, offers = pairs = np.nonzero(self.options.is_eligible)
            columns = {
                "customer_id": self.predictions.customer_id.array[rows],
                "offer": self.names(offers),
                "churn_reduction": self.options.reduction[pairs],
                "contact_cost": self.options.contact_cost[pairs],
                "offer_cost": self.options.offer_cost[pairs],
                "expected_profit": self.profit[pairs],
            }
            tables["offer_scores"] = pd.DataFrame(columns)
        return tables

    def notes(self, currency: str | None) -> Iterator[str]:
        has_value, contacts = ~np.isnan(self.predictions.value), self.allocation.contacts
        if unknown := (~has_value).sum():
            yield f"{unknown:,} customers have no customer_value, so they cannot be listed. Use coalesce() in it."
        if unknown := (has_value & (np.isnan(self.profit) & self.options.is_eligible).any(axis=1)).sum():
            yield f"{unknown:,} customers have no cost for an offer, so they cannot get it. Use coalesce() in it."
        owners = self.predictions.owner
        if self.policy.campaign.owner and owners is not None and (unowned := owners.iloc[contacts].isna().sum()):
            yield f"{unowned:,} customers on the list have no owner. They count as one owner's."
        if drawn := (self.allocation.forgone[contacts] > 0).sum():
            cost = whole_amount(self.allocation.forgone[contacts].sum(), currency)
            yield (
                f"{drawn:,} {'contact gets' if drawn == 1 else 'contacts get'} an offer that was drawn at random, to "
                f"learn how well it works. That gives up a forecast {cost}. With control_share = 0 nothing is drawn."
            )

    def _own(self, by_offer: np.ndarray, rows: np.ndarray | None = None) -> np.ndarray:
        rows = np.arange(len(by_offer)) if rows is None else rows
        return by_offer[rows, self.chosen[rows]]

    def _among(self, rows: np.ndarray, offer: int | None) -> np.ndarray:
        return rows if offer is None else rows[self.chosen[rows] == offer]

    def _save_rates(self, rows: np.ndarray) -> np.ndarray:
        return self._own(self.options.reduction, rows) / self.predictions.risk[rows]
