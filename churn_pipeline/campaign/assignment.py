"""Who gets which offer, within limits: a multiple-choice knapsack with several resources.

Lagrangian relaxation puts a price on each limit. The list is then a walk down the customers, best priced profit
first, until a limit closes an offer. A place depends only on those before it, so sides can be drawn at random
on the way. Short lists are solved exactly, since one customer can be more than 1% of their profit.

The report's planner follows these steps in `report/allocation.js`, and its tests hold the two together.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import softmax

SLACK = 1e-6  # sums of money are not exact
JITTER = 0.01  # of the median profit
EXACT_CONTACTS, EXACT_PAIRS = 500, 3000


@dataclass(frozen=True)
class Limit:
    uses: np.ndarray  # by customer and offer
    size: float


@dataclass(frozen=True)
class Problem:
    profit: np.ndarray  # by customer and offer; minus infinity where they cannot have it
    limits: list[Limit]
    owner: np.ndarray | None = None  # codes, where each has room for only `per_owner`
    per_owner: int = 0
    fills: bool = True  # whether those who still fit may pass one who does not


@dataclass(frozen=True)
class Exploration:
    """Boltzmann exploration: each offer is drawn at a softmax of its profit, through Gumbel noise."""

    temperature: np.ndarray  # by customer
    noise: np.ndarray  # by customer and offer
    may_pay: np.ndarray  # likewise


@dataclass(frozen=True)
class Assignment:
    """By customer."""

    offer: np.ndarray  # -1 for none
    chance: np.ndarray  # of that offer
    forgone: np.ndarray  # the profit given up by drawing it


def solve(
    problem: Problem, is_control: np.ndarray, control_share: float = 0, exploration: Exploration | None = None
) -> Assignment:
    """Controls take up no room. The prices expect `control_share` of them, and do not know who they are."""
    pays = problem.profit > 0
    if not pays.any() or all(np.ptp(limit.uses[pays]) == 0 for limit in problem.limits):
        return walk(problem, problem.profit, is_control, exploration)
    priced = _priced(problem, 1 / (1 - control_share))
    walked = walk(problem, priced, is_control, exploration)
    if control_share or is_control.any() or (walked.offer >= 0).sum() > EXACT_CONTACTS:
        return walked
    return Assignment(_exact(problem, priced, walked.offer), walked.chance, walked.forgone)


def walk(
    problem: Problem, priced: np.ndarray, is_control: np.ndarray, exploration: Exploration | None = None
) -> Assignment:
    """Each round ends where a limit is reached. A control gets a place only if a contact would have."""
    count = len(priced)
    result = Assignment(np.full(count, -1), np.ones(count), np.zeros(count))
    is_open, left = np.ones(priced.shape, bool), [limit.size + SLACK for limit in problem.limits]
    pays, waiting = problem.profit > 0, np.arange(count)
    while len(waiting := waiting[(is_open & pays)[waiting].any(axis=1)]):
        worth = np.where(is_open & pays, priced, -np.inf)[waiting]
        order = np.argsort(-worth.max(axis=1), kind="stable")
        waiting, worth = waiting[order], worth[order]
        choice, chance = worth.argmax(axis=1), np.ones(len(waiting))
        if exploration:
            at_a_loss = np.minimum(priced[waiting], worth.max(axis=1, keepdims=True) + problem.profit[waiting])
            worth = np.where((is_open & exploration.may_pay & ~pays)[waiting], at_a_loss, worth)
            logits = worth / exploration.temperature[waiting, None]
            choice = (logits + exploration.noise[waiting]).argmax(axis=1)
            chance = softmax(logits, axis=1)[np.arange(len(waiting)), choice]
        fits = np.ones(len(waiting), bool)
        if problem.owner is not None:
            owners, takes = problem.owner[waiting], ~is_control[waiting]
            taken = np.bincount(problem.owner, (result.offer >= 0) & ~is_control)
            fits = taken[owners] + _running(owners, takes) - takes < problem.per_owner
        stop, reached, spent = len(waiting), None, []
        for number, (limit, room) in enumerate(zip(problem.limits, left, strict=True)):
            uses = limit.uses[waiting, choice] * fits
            spent.append(uses * ~is_control[waiting])
            over = np.flatnonzero(spent[-1].cumsum() - spent[-1] + uses > room)
            if len(over) and over[0] < stop:
                stop, reached = int(over[0]), number
        placed = np.flatnonzero(fits[:stop])
        customers = waiting[placed]
        result.offer[customers], result.chance[customers] = choice[placed], chance[placed]
        result.forgone[customers] = worth[placed].max(axis=1) - worth[placed, choice[placed]]
        left, waiting = [room - each[:stop].sum() for room, each in zip(left, spent, strict=True)], waiting[stop:]
        if reached is not None:
            is_open &= problem.limits[reached].uses <= (left[reached] if problem.fills else 0)
    return result


def _running(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return pd.Series(values.astype(int)).groupby(groups).cumsum().to_numpy()


def _priced(problem: Problem, stretch: float) -> np.ndarray:
    """Profit less the price of what it uses. The prices minimise the dual, by Kelley's cutting planes."""
    from scipy.optimize import linprog  # slow to import, and most lists need no prices

    pays, (count, offers) = problem.profit > 0, problem.profit.shape
    # Offers often tie at their prices. A slight perturbation lets a price split the tied customers between them.
    uniform = np.outer(np.arange(count), np.sqrt([2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37][:offers])) % 1
    jitter = JITTER * np.median(problem.profit[pays]) * (uniform - uniform.mean(axis=1, keepdims=True))
    rows = np.flatnonzero(pays.any(axis=1))
    profit = np.where(pays, problem.profit + jitter, -np.inf)[rows]
    sizes = np.array([stretch * limit.size + SLACK for limit in problem.limits])
    shares = np.array([limit.uses[rows] for limit in problem.limits]) / sizes[:, None, None]
    prices, best = np.zeros(len(sizes)), (np.inf, np.zeros(len(sizes)))
    cuts: list[list[float]] = []
    gains: list[float] = []
    for _ in range(150):
        priced = profit - (prices[:, None, None] * shares).sum(axis=0)
        choice, worth = priced.argmax(axis=1), priced.max(axis=1)
        taken = np.flatnonzero(worth > 0)
        if problem.owner is not None:
            taken = taken[np.argsort(-worth[taken], kind="stable")]
            taken = taken[_running(problem.owner[rows[taken]], np.ones(len(taken))) <= stretch * problem.per_owner]
        gain, spare = profit[taken, choice[taken]].sum(), 1 - shares[:, taken, choice[taken]].sum(axis=1)
        best = min(best, (gain + prices @ spare, prices), key=lambda each: each[0])
        cuts, gains = [*cuts, [*spare, -1]], [*gains, -gain]
        master = linprog([*0 * sizes, 1], cuts, gains, bounds=[*[(0, best[0])] * len(sizes), (None, None)])
        if not master.success or best[0] - master.fun <= 1e-7 * best[0]:
            break
        prices = master.x[:-1]
    charges = (price / size * limit.uses for price, size, limit in zip(best[1], sizes, problem.limits, strict=True))
    return problem.profit - sum(charges) + jitter * best[1].any()


def _exact(problem: Problem, priced: np.ndarray, walked: np.ndarray) -> np.ndarray:
    """An integer program over the likeliest pairs of customer and offer. Its bound is on nodes, so results repeat."""
    from scipy import sparse
    from scipy.optimize import Bounds, LinearConstraint, milp

    pays, listed = problem.profit > 0, np.flatnonzero(walked >= 0)
    promise = np.where(pays, priced, -np.inf)
    if problem.owner is not None:  # each owner's customers compete only with each other
        places = pd.Series(-promise.max(axis=1)).groupby(problem.owner).rank(method="first").to_numpy()
        promise[places > 3 * problem.per_owner + 20] = -np.inf
    promise[listed, walked[listed]] = np.inf
    likeliest = np.argsort(-promise, axis=None, kind="stable")[: min(EXACT_PAIRS, (promise > -np.inf).sum())]
    customers, offers = pairs = np.unravel_index(likeliest, promise.shape)

    def at_most(groups: np.ndarray, size: int) -> LinearConstraint:
        members = np.unique(groups, return_inverse=True)[1], np.arange(len(groups))
        return LinearConstraint(sparse.csr_array((np.ones(len(groups)), members)), ub=size)

    constraints = [
        at_most(customers, 1),
        *(LinearConstraint(each.uses[pairs], ub=each.size) for each in problem.limits),
    ]
    if problem.owner is not None:
        constraints.append(at_most(problem.owner[customers], problem.per_owner))
    options = {"mip_rel_gap": 0.002, "node_limit": 2000}
    found = milp(-problem.profit[pairs], integrality=1, bounds=Bounds(0, 1), constraints=constraints, options=options)
    if found.x is None or -found.fun <= problem.profit[listed, walked[listed]].sum() + SLACK:
        return walked
    offer = np.full(len(walked), -1)
    offer[customers[found.x > 0.5]] = offers[found.x > 0.5]
    return offer
