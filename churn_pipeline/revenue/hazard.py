"""Subscriptions: each customer's chance of staying, month by month, and what they pay while they do.

This is a discrete-time hazard model on landmarks (van Houwelingen), with churn and other endings as competing risks.
Step 0 is the month that begins at the cutoff.
"""

from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH, Window, months_before
from churn_pipeline.model.level import Level, Misses, Outcomes
from churn_pipeline.revenue.curves import COMING_MONTHS, Curves, Customers, month_factors, odds_level
from churn_pipeline.revenue.past import Landmarks, Past
from churn_pipeline.revenue.regression import Cells, Factor, Regression, fit_regression

MAX_TENURE_MONTHS = 120
HALF_LIFE_MONTHS = 36  # prices and terms change, so older months weigh less
BACKTEST_MONTHS = 12
TRUSTS, TRUST_SD = np.linspace(0, 1, 11), 0.3  # the prior lies around full trust
FADING_MONTHS = 3.0  # over which today's warning signs lose about two thirds of their extra weight
NOTICE_LOG_ODDS = 4.0  # until the history says otherwise, those who gave notice leave on the day
GROWTH_SCALE = 0.002  # an unsurprising swing in a month's expansion
GROWTH_PRIOR_MONTHS = 200  # a kind of month with fewer customer-months grows mostly as the others do


class Phase(IntEnum):
    """Where a month stands in the contract."""

    OPEN = 0
    ANNIVERSARY = 1  # with no known end
    MID_TERM = 2
    MONTHLY_RENEWAL = 3
    SHORT_RENEWAL = 4
    LONG_RENEWAL = 5
    SERVING_NOTICE = 6
    NOTICE_ENDS = 7
    OUTLASTED_NOTICE = 8
    NOTICE_WITHOUT_END = 9  # and the next three, by months since the notice


PHASE_COUNT = len(Phase) + 3
RENEWALS = (Phase.MONTHLY_RENEWAL, Phase.SHORT_RENEWAL, Phase.LONG_RENEWAL)


@dataclass(frozen=True)
class _Cause:
    regression: Regression
    level: Level
    trust: float  # the share of any rise in risk with age, apart from anniversaries, that is expected to recur

    def rates(self, cells: Cells) -> np.ndarray:
        """Cumulative hazards, which add up over causes and months."""
        return np.logaddexp(0, _logits(self.regression, cells, self.trust) + self.level.mean)


@dataclass(frozen=True)
class _Payments:
    """What becomes of an amount, as ratios of past totals (the chain-ladder method)."""

    served: float  # the share of active customers whose end is not later backdated to before the cutoff
    growth: np.ndarray  # of those who stay, by phase
    growth_level: Level
    growth_variance: float  # of one customer's month
    comeback: np.ndarray  # by months since an ending, the share of the amount that is back
    comeback_count: np.ndarray  # likewise, of the customers


@dataclass(frozen=True)
class HazardModel:
    window: Window
    month_count: int
    knows_ends: bool
    churn: _Cause
    others: _Cause | None
    payments: _Payments

    def curves(self, customers: Customers) -> Curves:
        phases, churn, others, inside = self._rates(customers)
        paid, months = self.payments, self.month_count
        amounts = np.nan_to_num(customers["amount"])[:, None]
        steps = (1 + paid.growth[phases] + paid.growth_level.mean).clip(0)
        grown = amounts * _at_starts(steps.cumprod(axis=1))[:, :months]

        def revenue(staying: np.ndarray) -> np.ndarray:
            own = grown * _at_starts(staying)[:, :months] + amounts * _returned(staying, paid.comeback)[:, :months]
            return paid.served * own

        staying = np.exp(-(churn + others).cumsum(axis=1))
        # Both sides of the window's coin: nobody ends up to its last day, or they churn inside it.
        after = (churn + others) * (inside.cumsum(axis=1)[:, -1:] == inside.cumsum(axis=1)) * (1 - inside)
        if_stays = np.exp(-after.cumsum(axis=1))
        churned = -np.expm1(-(churn * inside).cumsum(axis=1))
        if_leaves = 1 - churned / churned[:, -1:]
        live = paid.served * _at_starts(staying)[:, :months]
        return Curves(
            revenue=revenue(staying),
            paying=live + _returned(staying, paid.comeback_count)[:, :months],
            variance=grown**2 * live * (1 - live + paid.growth_variance * np.arange(months)),
            at_stake=(revenue(if_stays) - revenue(if_leaves)).clip(0),
            staying=paid.served * staying[:, :months],
            parts={"kept": grown * live},
        )

    def renewal_risks(self, customers: Customers, ends: pd.DataFrame) -> np.ndarray:
        """For rows of `Accounts`' renewals: the chance of an ending in that month, for those who get that far."""
        own = customers.take(ends.row_id.to_numpy())
        if "term_months" in ends:
            # An item that ends before the others is judged as if it were the only one, and its loss is no churn.
            terms = {name: ends[name].to_numpy(float) for name in own.accounts.keys() & set(ends) - {"amount"}}
            risk = np.where(own["days_to_end"] == terms["days_to_end"], own.risk, np.nan)
            own = Customers(own.accounts | terms, own.matrix, risk)
        _, churn, others, _ = self._rates(own)
        return -np.expm1(-(churn + others)[np.arange(len(ends)), ends.end_step.to_numpy()])

    def errors(self, totals: pd.DataFrame, count: int, random: np.random.Generator) -> np.ndarray:
        months = self.month_count
        growth = self.payments.growth_level.surprises(count, random)[:, : months - 1]
        usual_growth = np.log1p(self.payments.growth[Phase.OPEN] + self.payments.growth_level.mean[: months - 1])
        losses = (usual_growth - np.diff(np.log(totals.kept.to_numpy().clip(1e-9)))).clip(0)
        lost = losses * np.expm1(self.churn.level.surprises(count, random)[:, : months - 1].clip(-3, 3))
        return np.column_stack([np.zeros(count), (growth - lost).cumsum(axis=1)])

    def _rates(self, customers: Customers) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
        """By customer and step: the phase, both hazards, and the share of the month's hazard inside the window."""
        phases, cells = _cells(customers, step_count(self.window, self.month_count), self.knows_ends)
        churn = self.churn.rates(cells).clip(1e-9)
        others = self.others.rates(replace(cells, offset=0.0)) if self.others else np.zeros(churn.shape)
        inside = self._inside(customers, phases)
        # churn_probability leaves out those who end for other reasons, which on average happens halfway.
        odds = customers.risk / (1 - customers.risk) * np.exp(-(others * inside).sum(axis=1) / 2)
        scale = np.nan_to_num(np.log1p(odds) / (churn * inside).sum(axis=1), nan=1)[:, None]
        scaled = churn * (1 - inside + inside * scale)
        return phases, scaled, others, churn * inside * scale / scaled

    def _inside(self, customers: Customers, phases: np.ndarray) -> np.ndarray:
        window = self.window
        edges = np.array(
            [(months_before(window.cutoff, -step) - window.cutoff).days for step in range(phases.shape[1] + 1)]
        )
        first, last = (window.starts - window.cutoff).days, (window.ends - window.cutoff).days
        shares = np.diff(edges.clip(first, last)) / np.diff(edges)
        if not self.knows_ends:
            return np.broadcast_to(shares, phases.shape)
        # Nearly all the risk of a month with a known end falls on that day.
        day = customers["days_to_end"][:, None]
        is_due = customers["end_step"][:, None] == np.arange(len(shares))
        return np.where(is_due, 0.02 * shares + 0.98 * ((day >= first) & (day < last)), shares)


def step_count(window: Window, month_count: int) -> int:
    """Enough for the horizon and for the window."""
    return next(steps for steps in range(month_count, 10_000) if months_before(window.cutoff, -steps) >= window.ends)


def fit_hazards(
    past: Past,
    landmarks: Landmarks,
    customers: Customers,
    category_counts: list[int],
    window: Window,
    months: int,
    knows_ends: bool,
) -> HazardModel:
    steps = step_count(window, months)
    phases, cells = _cells(customers, steps, knows_ends)
    ending = landmarks.rows.ending_step.to_numpy()[:, None]
    ended, is_churn = ending == np.arange(steps), landmarks.rows.is_churn.to_numpy()[:, None]
    weights = landmarks.weights(landmarks.is_seen & (ending >= np.arange(steps)))

    dated = replace(cells, factors=cells.factors | month_factors(landmarks))

    def fit(happened: np.ndarray, weights: np.ndarray, offset: np.ndarray | float) -> Regression:
        ago = landmarks.months[weights > 0].max() - landmarks.months
        return fit_regression(
            replace(dated, offset=offset), category_counts, happened, weights * 0.5 ** (ago / HALF_LIFE_MONTHS)
        )

    def cause(
        happened: np.ndarray, weights: np.ndarray, offset: np.ndarray | float = 0.0, trust: float = 1.0
    ) -> _Cause:
        regression = fit(happened, weights, offset)
        logits = _logits(regression, replace(cells, offset=offset), trust)
        return _Cause(regression, odds_level(landmarks, logits, happened, weights, steps, COMING_MONTHS), trust)

    other = ended & ~is_churn
    churned, at_risk = ended & is_churn, weights * ~other
    # An earlier fit, judged on the months that followed it, shows how far the tenure curve can be trusted.
    split = landmarks.month_count - min(BACKTEST_MONTHS, landmarks.month_count // 2)
    earlier, later = at_risk * (landmarks.months < split), at_risk * (landmarks.months[:, :1] >= split)
    trust = 1.0
    if churned[earlier > 0].any() and churned[later > 0].any():
        trust = _trust(fit(churned, earlier, cells.offset), cells, churned, later, landmarks.months)

    churn = cause(churned, at_risk, cells.offset, trust)
    others = cause(other, weights) if weights[other].any() else None
    chances = -np.expm1(-churn.rates(cells) - (others.rates(replace(cells, offset=0.0)) if others else 0))
    payments = _payments(past, landmarks, phases, weights, ended, chances)
    return HazardModel(window, months, knows_ends, churn, others, payments)


def _logits(regression: Regression, cells: Cells, trust: float) -> np.ndarray:
    """Risk falls with age wherever customers differ. A rise comes from terms that may have changed, so needs trust."""
    ageing = (regression.effects["tenure"] + regression.effects["milestone"])[cells.factors["tenure"].codes]
    return regression.linear(cells) - (1 - trust) * (ageing - np.minimum.accumulate(ageing, axis=1))


def _trust(earlier: Regression, cells: Cells, churned: np.ndarray, weights: np.ndarray, months: np.ndarray) -> float:
    """How much of its ageing an earlier fit should have kept, for the months that it had not seen."""
    seen = weights > 0
    without, full = (_logits(earlier, cells, trust)[seen] for trust in (0, 1))
    happened, groups = churned[seen], np.unique(months[seen], return_inverse=True)[1]

    def loss(trust: float) -> float:
        moved = without + trust * (full - without)
        moved += Outcomes(moved, happened, groups, weights[seen]).shifts()[groups]
        return weights[seen] @ (np.logaddexp(0, moved) - happened * moved) + ((1 - trust) / TRUST_SD) ** 2 / 2

    return float(min(TRUSTS, key=loss))


def _cells(customers: Customers, count: int, knows_ends: bool) -> tuple[np.ndarray, Cells]:
    steps = np.arange(count)
    tenure = np.nan_to_num(customers["tenure_months"]).astype(int)[:, None] + steps
    cycle = np.where(tenure > 1, tenure % 12, 2)
    phases = _phases(customers, steps, cycle == 0, knows_ends)
    capped = tenure.clip(max=MAX_TENURE_MONTHS)
    joined = np.nan_to_num(customers["cohort_age"]).astype(int).clip(0, MAX_TENURE_MONTHS)[:, None]
    factors = {
        "phase": Factor.plain(phases, PHASE_COUNT),
        "step": Factor.ordered(steps, count),
        "tenure": Factor.ordered(capped, MAX_TENURE_MONTHS + 1),
        "cohort": Factor.ordered(MAX_TENURE_MONTHS - joined, MAX_TENURE_MONTHS + 1),
        "milestone": Factor.plain(capped, MAX_TENURE_MONTHS + 1),
        "cycle": Factor.plain(np.where(phases <= Phase.ANNIVERSARY, cycle, 12), 13),
    }
    is_open = phases == Phase.OPEN
    # Endings that belong to an anniversary are often dated a few days off it.
    modifiers = [np.exp(-steps / FADING_MONTHS), phases == Phase.ANNIVERSARY, is_open & ((cycle == 1) | (cycle == 11))]
    if knows_ends:
        modifiers.append(np.isin(phases, RENEWALS))
    return phases, Cells(customers.matrix, factors, modifiers, NOTICE_LOG_ODDS * (phases == Phase.NOTICE_ENDS))


def _phases(customers: Customers, steps: np.ndarray, is_anniversary: np.ndarray, knows_ends: bool) -> np.ndarray:
    phases = is_anniversary.astype(np.intp)
    has_end, has_notice = ~np.isnan(customers["end_step"]) & knows_ends, ~np.isnan(customers["days_since_notice"])
    if (own := has_notice & ~has_end).any():
        since = (customers["days_since_notice"][own, None] // DAYS_PER_MONTH).astype(int) + steps
        phases[own] = Phase.NOTICE_WITHOUT_END + since.clip(0, 3)
    if has_end.any():
        past_end = steps - customers["end_step"][has_end, None].astype(int)
        term = customers["term_months"][has_end, None].astype(int)
        # After the known renewal, others follow a term apart.
        renewal = np.array(RENEWALS)[np.searchsorted([1, 5], term)]
        prepaid = np.where((past_end >= 0) & (past_end % term == 0), renewal, Phase.MID_TERM)
        phases[has_end] = np.where(has_notice[has_end, None], Phase.NOTICE_ENDS + np.sign(past_end), prepaid)
    return phases


def _payments(
    past: Past, landmarks: Landmarks, phases: np.ndarray, weights: np.ndarray, ended: np.ndarray, chances: np.ndarray
) -> _Payments:
    """By landmark and step, `weights` are of the months at risk, and `chances` those of an ending."""
    steps, seen = phases.shape[1], (weights > 0) & (landmarks.months < past.month_count - 1)
    who, months = landmarks.rows.customer.to_numpy()[np.nonzero(seen)[0]], landmarks.months[seen]
    weights, kinds, ended, chances = (each[seen] for each in (weights, phases, ended, chances))
    before, stayed = past.revenue[who, months], weights * ~ended
    changes = past.revenue[who, months + 1] - before
    overall, usual = _ratio(stayed @ changes, stayed @ before), _ratio(stayed @ before, stayed.sum())
    changed, exposed = (np.bincount(kinds, stayed * each, PHASE_COUNT) for each in (changes, before))
    growth = _ratio(changed + GROWTH_PRIOR_MONTHS * usual * overall, exposed + GROWTH_PRIOR_MONTHS * usual)
    errors = (changes - growth[kinds] * before) * ~ended
    variance = float(_ratio(stayed @ errors**2, stayed @ before**2))

    def monthly(values: np.ndarray) -> np.ndarray:
        return np.bincount(months, weights * values)

    # Hazards count customers. Where leavers are smaller or larger than they imply, revenue moves by the difference.
    chances = (chances * _ratio(monthly(ended), monthly(chances))[months]).clip(max=1)
    missed, totals = monthly(errors + (chances - ended) * (before - usual)), monthly(before * ~ended)
    noise = monthly(variance * before**2 + chances * (1 - chances) * (before - usual) ** 2)
    used = np.flatnonzero(totals > 0)
    misses = Misses(used - past.month_count, missed[used] / totals[used], noise[used] / totals[used] ** 2)

    rows = past.active[past.is_whole[past.active.month]]
    left = rows[(rows.ending_step == 0) & (rows.revenue > 0)]
    later = left.month.to_numpy()[:, None] + np.arange(1, steps + 1)
    back, is_past = past.revenue[left.customer.to_numpy()[:, None], later.clip(max=-1)], later < 0
    return _Payments(
        served=float((rows.ending_step >= 0).mean()),
        growth=growth,
        growth_level=Level.after(misses, steps, replace(COMING_MONTHS, scale=GROWTH_SCALE)),
        growth_variance=variance,
        comeback=_developed(back, left.revenue.to_numpy(), is_past),
        comeback_count=_developed((back > 0) * 1.0, np.ones(len(left)), is_past),
    )


def _developed(values: np.ndarray, sizes: np.ndarray, is_past: np.ndarray) -> np.ndarray:
    """Adds up each step's change among those who were followed that far."""
    changes = (np.diff(values, axis=1, prepend=0) * is_past).sum(axis=0)
    return _ratio(changes, (sizes[:, None] * is_past).sum(axis=0)).cumsum().clip(0)


def _ratio(above: np.ndarray | float, below: np.ndarray | float) -> np.ndarray:
    return np.where(np.greater(below, 0), above / np.maximum(below, 1e-300), 0.0)


def _at_starts(at_ends: np.ndarray) -> np.ndarray:
    return np.column_stack([np.ones(len(at_ends)), at_ends])


def _returned(staying: np.ndarray, comeback: np.ndarray) -> np.ndarray:
    """At each month's start, for those who ended in an earlier month."""
    ended, total = -np.diff(_at_starts(staying), axis=1), np.zeros((len(staying), staying.shape[1] + 1))
    for gap in np.flatnonzero(comeback) + 1:
        total[:, gap:] += comeback[gap - 1] * ended[:, : total.shape[1] - gap]
    return total
