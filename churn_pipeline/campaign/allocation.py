"""From predictions to a list: what each offer is expected to earn, who fits the limits, and who is a control."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from datetime import date
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from churn_pipeline.campaign.assignment import Exploration, Limit, Problem, solve, walk
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.config import Campaign

TEST_SHARE, SMALLEST_TEST = 0.1, 20  # of the list that the assumed save rate would give
TEST_CONTROL_SHARE = 0.5
TEMPERATURE = 0.4  # in standard errors of an offer's profit; about half as bold as Thompson sampling


@dataclass(frozen=True)
class Options:
    """By customer and offer."""

    reduction: np.ndarray  # of the risk
    contact_cost: np.ndarray
    offer_cost: np.ndarray
    is_eligible: np.ndarray

    def take(self, rows: np.ndarray) -> "Options":
        return Options(*(getattr(self, each.name)[rows] for each in fields(self)))


@dataclass(frozen=True)
class Predictions:
    """One entry per customer, riskiest first."""

    customer_id: pd.Series
    risk: np.ndarray
    value: np.ndarray  # NaN where unknown
    is_excluded: np.ndarray
    options: Options | None = None  # with a campaign
    owner: pd.Series | None = None
    others: int = 0  # active customers who are left out here, since no list could hold them


def expected_cost(
    risk: np.ndarray, reduction: np.ndarray, contact_cost: np.ndarray, offer_cost: np.ndarray, if_stays: ArrayLike
) -> np.ndarray:
    """An offer that is paid `if_stays` goes to those who would have stayed anyway, and to those whom it keeps."""
    return contact_cost + offer_cost * np.where(if_stays, 1 - risk + reduction, 1)


@dataclass(frozen=True)
class Policy:
    campaign: Campaign
    rates: list[SaveRate]  # by offer

    @property
    def offers(self) -> list[str]:
        return list(self.campaign.all_offers)

    @cached_property
    def if_stays(self) -> list[bool]:
        return [offer.offer_paid == "if_stays" for offer in self.campaign.all_offers.values()]

    def cost(self, risk: np.ndarray, options: Options) -> np.ndarray:
        return expected_cost(risk[:, None], options.reduction, options.contact_cost, options.offer_cost, self.if_stays)

    def profit(self, risk: np.ndarray, value: np.ndarray, options: Options) -> np.ndarray:
        return options.reduction * value[:, None] - self.cost(risk, options)

    def assumed_reduction(self, risk: np.ndarray) -> np.ndarray:
        return np.outer(risk, [rate.assumed for rate in self.rates])

    def limits(self, cost: np.ndarray) -> list[Limit]:
        terms, limits = [self.campaign, *self.campaign.offers.values()], []
        for each, offers in zip(terms, np.vstack([np.ones(cost.shape[1]), np.eye(cost.shape[1])]), strict=False):
            for size, uses in ((each.max_contacts, np.ones_like(cost)), (each.budget, np.nan_to_num(cost))):
                if size is not None:
                    limits.append(Limit(uses * offers, size))
        return limits


@dataclass(frozen=True)
class Allocation:
    contacts: np.ndarray  # positions, in calling order
    controls: np.ndarray
    offer: np.ndarray  # by customer: the one assigned, or -1
    offer_chance: np.ndarray
    forgone: np.ndarray  # the forecast profit given up by drawing that offer
    control_share: np.ndarray
    test_count: int = 0  # contacts who are listed to learn from, though they are not expected to pay

    @classmethod
    def of_nobody(cls, count: int) -> "Allocation":
        nobody = np.zeros(0, int)
        return cls(nobody, nobody, np.full(count, -1), np.ones(count), *np.zeros((2, count)))


def control_draws(ids: pd.Series, cutoff: date) -> np.ndarray:
    """In [0, 1), from the first six bytes of a hash. Lists already made depend on this staying as it is."""
    keys = (f"control:{cutoff}:" + ids.astype("str")).tolist()
    digests = b"".join([hashlib.sha256(key.encode()).digest() for key in keys])
    return (np.frombuffer(digests, ">u8")[::4] >> 16) / 2**48


def offer_noise(ids: pd.Series, cutoff: date, offers: Sequence[str]) -> np.ndarray:
    """By customer and offer, the Gumbel noise through which offers are drawn."""
    keys = [(ids + f":{cutoff}:{offer}").to_numpy(object) for offer in offers]
    uniform = (np.column_stack([pd.util.hash_array(each, categorize=False) for each in keys]) // 2**12 + 0.5) / 2**52
    return -np.log(-np.log(uniform))


def make_list(predictions: Predictions, policy: Policy | None, cutoff: date, held: pd.DataFrame) -> Allocation:
    """`held` gives by customer id the action and offer that an open window holds them to."""
    count, options = len(predictions.risk), predictions.options
    if not policy or not options:
        held_back = predictions.customer_id.isin(held.index[held.action == "control"]).to_numpy()
        tenth = np.flatnonzero(~predictions.is_excluded)[: tenth_of(count + predictions.others)]
        return replace(Allocation.of_nobody(count), contacts=tenth[~held_back[tenth]], controls=tenth[held_back[tenth]])
    shares = np.full(count, policy.campaign.control_share)
    chosen = _drawn(predictions, options, policy, cutoff, held, shares)
    if policy.campaign.save_rate != "measured" or not policy.campaign.control_share:
        return chosen
    # A low estimate must not end the evidence that could correct it.
    assumed = policy.assumed_reduction(predictions.risk)
    if np.array_equal(assumed, options.reduction):
        return chosen
    hoped = replace(options, reduction=assumed, is_eligible=options.is_eligible & (options.reduction >= 0))
    full = _drawn(predictions, hoped, policy, cutoff, held, shares).contacts
    if (shortfall := min(len(full), max(SMALLEST_TEST, round(TEST_SHARE * len(full)))) - len(chosen.contacts)) <= 0:
        return chosen
    is_open = hoped.is_eligible & ~predictions.is_excluded[:, None] & (chosen.offer < 0)[:, None]
    hopes = np.where(is_open, np.nan_to_num(policy.profit(predictions.risk, predictions.value, hoped)), 0).max(axis=1)
    tested = np.argsort(-hopes, kind="stable")[: min(2 * shortfall, (hopes > 0).sum())]
    reduction, is_eligible = options.reduction.copy(), options.is_eligible.copy()
    reduction[tested], is_eligible[tested], shares[tested] = (
        assumed[tested],
        hoped.is_eligible[tested],
        TEST_CONTROL_SHARE,
    )
    topped = _drawn(
        predictions, replace(options, reduction=reduction, is_eligible=is_eligible), policy, cutoff, held, shares
    )
    return replace(topped, test_count=int(np.isin(topped.contacts, tested).sum()))


def in_order(predictions: Predictions, policy: Policy | None, merit: np.ndarray) -> np.ndarray:
    """By customer, the offer or -1, on a list that follows `merit` whatever a contact is expected to earn.

    NaN is never listed. Each gets the offer that would earn most, of those that the limits leave open.
    """
    is_wanted, options = ~np.isnan(merit) & ~predictions.is_excluded, predictions.options
    places = pd.Series(merit).rank(method="first").fillna(0).to_numpy()[:, None]
    if not policy or not options:
        problem = Problem(is_wanted[:, None] * 1.0, [Limit(np.ones_like(places), tenth_of(len(merit)))])
        return walk(problem, places, np.zeros(len(merit), bool)).offer
    profit = policy.profit(predictions.risk, predictions.value, options)
    is_allowed = is_wanted[:, None] & options.is_eligible & ~np.isnan(profit)
    preference = profit.argsort(axis=1).argsort(axis=1) / profit.shape[1]
    problem = _problem(predictions, options, policy, is_allowed * 1.0, np.arange(len(merit)))
    return walk(problem, places + preference, np.zeros(len(merit), bool)).offer


def is_contender(predictions: Predictions, policy: Policy) -> np.ndarray:
    """All whom `make_list` could choose, and those who explain a short list: the closest, and any with no figure."""
    risk, options = predictions.risk, predictions.options
    assert options
    profit, hoped = (
        policy.profit(risk, predictions.value, replace(options, reduction=each))
        for each in (options.reduction, policy.assumed_reduction(risk))
    )
    return (np.isnan(profit) | (hoped > 0) | (profit > 0) | (profit == np.fmax.reduce(profit))).any(axis=1)


def tenth_of(count: int) -> int:
    return (count + 9) // 10


def _problem(
    predictions: Predictions, options: Options, policy: Policy, profit: np.ndarray, rows: np.ndarray
) -> Problem:
    problem = Problem(profit, policy.limits(policy.cost(predictions.risk[rows], options.take(rows))))
    if predictions.owner is None or (per_owner := policy.campaign.max_contacts_per_owner) is None:
        return problem
    return replace(
        problem, owner=pd.factorize(predictions.owner.iloc[rows], use_na_sentinel=False)[0], per_owner=per_owner
    )


def _drawn(
    predictions: Predictions, options: Options, policy: Policy, cutoff: date, held: pd.DataFrame, shares: np.ndarray
) -> Allocation:
    count, share = len(predictions.risk), policy.campaign.control_share
    profit = policy.profit(predictions.risk, predictions.value, options)
    is_allowed = options.is_eligible & ~predictions.is_excluded[:, None] & (options.reduction >= 0) & ~np.isnan(profit)
    places = pd.Index(held.index).get_indexer(predictions.customer_id) if len(held) else np.full(count, -1)
    kept_offer = np.append(pd.Index(policy.offers).get_indexer(held.offer), -1)[places, None]
    is_allowed &= (kept_offer < 0) | (kept_offer == np.arange(profit.shape[1]))
    rows = np.flatnonzero((is_allowed & (profit > 0)).any(axis=1))
    profit, ids = np.where(is_allowed, profit, -np.inf)[rows], predictions.customer_id.iloc[rows]

    draws = control_draws(ids, cutoff) if share else np.ones(len(rows))
    is_control = np.where(
        places[rows] < 0, draws < shares[rows], np.append(held.action == "control", False)[places[rows]]
    )
    problem = _problem(predictions, options, policy, profit, rows)
    stakes = (predictions.risk * predictions.value)[rows]
    found = solve(problem, is_control, share, _exploration(policy, ids, cutoff, stakes, profit))

    listed = np.flatnonzero(found.offer >= 0)
    listed = listed[np.argsort(-profit[listed, found.offer[listed]], kind="stable")]
    contacts = listed[~is_control[listed]]
    controls = listed[is_control[listed]] if len(contacts) else contacts
    offer, chance, forgone = np.full(count, -1), np.ones(count), np.zeros(count)
    if len(contacts):
        offer[rows], chance[rows], forgone[rows] = found.offer, found.chance, found.forgone
    return Allocation(rows[contacts], rows[controls], offer, chance, forgone, shares.copy())


def _exploration(
    policy: Policy, ids: pd.Series, cutoff: date, stakes: np.ndarray, profit: np.ndarray
) -> Exploration | None:
    """Offers are drawn only where controls will show what they did, and only while their effects are unsure."""
    errors = np.array([rate.error for rate in policy.rates])
    if len(errors) == 1 or not policy.campaign.control_share or not errors.any():
        return None
    noise = offer_noise(ids, cutoff, policy.offers)
    temperature = (TEMPERATURE * np.abs(stakes) * np.sqrt(np.mean(errors**2))).clip(1e-9)
    return Exploration(temperature, noise, profit + np.outer(np.abs(stakes), errors) > 0)
