"""From predictions to a list: what each contact is expected to earn, who fits the limits, and who is a control."""

import hashlib
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.config import Campaign

TEST_SHARE, SMALLEST_TEST = 0.1, 20  # of the list that the assumed save rate would give


@dataclass(frozen=True)
class Predictions:
    """One entry per active customer, riskiest first."""

    customer_id: pd.Series
    risk: np.ndarray
    value: np.ndarray  # NaN where unknown
    is_excluded: np.ndarray


@dataclass(frozen=True)
class Policy:
    """The campaign's terms at one save rate."""

    campaign: Campaign
    save_rate: float
    assumed_rate: float | None = None  # where the save rate is learned
    is_measured: bool = False

    def cost(self, risk: np.ndarray) -> np.ndarray:
        accepts = 1 - risk + risk * self.save_rate if self.campaign.offer_paid == "if_stays" else np.ones(len(risk))
        return self.campaign.contact_cost + self.campaign.offer_cost * accepts

    def profit(self, risk: np.ndarray, value: np.ndarray) -> np.ndarray:
        return risk * self.save_rate * value - self.cost(risk)

    def break_even_save_rate(self, risk: np.ndarray, value: np.ndarray) -> float | None:
        """Profit is a straight line in the save rate."""
        none_saved, all_saved = (Policy(self.campaign, rate).profit(risk, value).sum() for rate in (0.0, 1.0))
        return float(-none_saved / (all_saved - none_saved)) if all_saved > none_saved else None

    def allocate(self, risk: np.ndarray, value: np.ndarray, contacts: np.ndarray) -> np.ndarray:
        """The positions on the list, in calling order. Each row takes up that many `contacts`: none for a control."""
        profit, campaign = self.profit(risk, value), self.campaign
        order = np.flatnonzero(profit > 0)
        order = order[np.argsort(-profit[order], kind="stable")]
        for limit, each in ((campaign.max_contacts, 1), (campaign.budget, self.cost(risk))):
            if limit is not None:
                order = order[(contacts * each)[order].cumsum().round(6) <= limit]
        return order

    def contacts(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        """The validation rows that would have been contacted, month by month."""
        chosen, value, weight = np.zeros(len(rows), bool), rows.value.to_numpy(), rows.weight.to_numpy()
        for month in rows.groupby("cutoff").indices.values():
            chosen[month[self.allocate(risk[month], value[month], weight[month])]] = True
        return chosen

    def earnings(self, rows: pd.DataFrame) -> np.ndarray:
        """A contacted customer who left stands for those too whom that contact kept."""
        return self.profit((rows.churned / rows.relative_risk).to_numpy(float), rows.value.fillna(0).to_numpy())


@dataclass(frozen=True)
class Allocation:
    contacts: np.ndarray  # positions, in calling order
    controls: np.ndarray
    control_share: float = 0.0
    is_test: bool = False  # made to learn from, though it is not expected to pay


def control_draw(customer_id: str, cutoff: date) -> float:
    """In [0, 1). Lists already made depend on this staying as it is."""
    return int.from_bytes(hashlib.sha256(f"control:{cutoff}:{customer_id}".encode()).digest()[:6]) / 2**48


def make_list(predictions: Predictions, policy: Policy | None, cutoff: date, held: pd.Series) -> Allocation:
    """`held` gives by customer id the action that an open window holds them to."""
    if not policy:
        held_back = predictions.customer_id.isin(held.index[held == "control"]).to_numpy()
        tenth = np.flatnonzero(~predictions.is_excluded)[: (len(predictions.risk) + 9) // 10]
        return Allocation(tenth[~held_back[tenth]], tenth[held_back[tenth]])
    chosen = _drawn(predictions, policy, cutoff, held)
    if policy.assumed_rate is None or not policy.campaign.control_share or policy.save_rate < 0:
        return chosen
    # A low estimate must not end the evidence that could correct it.
    hoped = Policy(policy.campaign, policy.assumed_rate)
    full = len(_drawn(predictions, hoped, cutoff, held).contacts)
    size = min(full, max(SMALLEST_TEST, round(TEST_SHARE * full)))
    if len(chosen.contacts) >= size:
        return chosen
    terms = policy.campaign.model_copy(update={"max_contacts": size, "control_share": 0.5})
    return replace(_drawn(predictions, replace(hoped, campaign=terms), cutoff, held), is_test=True)


def _drawn(predictions: Predictions, policy: Policy, cutoff: date, held: pd.Series) -> Allocation:
    risk, share = predictions.risk, policy.campaign.control_share
    value = np.where(predictions.is_excluded, np.nan, predictions.value)
    candidates, is_control = np.flatnonzero(policy.profit(risk, value) > 0), np.zeros(len(risk), bool)
    ids = predictions.customer_id.iloc[candidates]
    if share:
        is_control[candidates] = [control_draw(each, cutoff) < share for each in ids.tolist()]
    sides = held.reindex(ids)
    is_control[candidates] = np.where(sides.isna(), is_control[candidates], sides == "control")
    order = policy.allocate(risk, value, ~is_control)
    contacts = order[~is_control[order]]
    return Allocation(contacts, order[is_control[order]] if len(contacts) else contacts, share)
