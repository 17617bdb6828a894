"""Where a monthly level is heading, from how far a model missed it in past months.

This is a structural time-series model (Harvey, 1989): the level is a drift, plus a season, plus each month's own swing,
plus perhaps one lasting jump, all seen through sampling noise. Nobody knows the sizes of these parts, so each
combination on a grid is weighed by its marginal likelihood. A steady history then averages many months, and one that
jumped follows the latest.
"""

from dataclasses import dataclass, field
from itertools import product

import numpy as np
from scipy.special import expit, softmax

UNKNOWN_MEAN, JUMP_SD = 30.0, 7.0  # in units of `scale`
MAX_MONTHS = 72
PEAK_ECHO = 0.35  # of last month's peak; it halves every three months, as the weight of a purchase does
SHIFT_SD = 0.2  # of a month's log-odds around the common value, for a first guess
MAX_PASSES, SETTLED = 6, 0.15  # a tangent that is this far off in log-odds errs by about 1%


@dataclass(frozen=True)
class Prior:
    """Sizes to try, each with its weight. All but `memories` are standard deviations in units of `scale`."""

    memories: dict[float, float]  # months over which a drift fades (Ornstein-Uhlenbeck); a long one is a random walk
    drifts: dict[float, float]  # of one month's step
    seasons: dict[float, float]
    swings: dict[float, float]
    misfits: dict[float, float] = field(default_factory=lambda: {0.0: 1})  # errors that no overlapping value shares
    peaks: dict[float, float] = field(default_factory=lambda: {0.0: 1})  # of each of the `peak_months`, every year
    peak_months: tuple[int, ...] = ()  # from 0 to 11, counted as `Misses.months` are
    jump_chance: float = 0.0  # in any one past month
    scale: float = 0.1  # the size of an unsurprising swing


@dataclass(frozen=True)
class Misses:
    """What a model's log rate or log-odds should have been raised by."""

    months: np.ndarray  # when each began, rising; 0 is the first month to be forecast
    values: np.ndarray
    variances: np.ndarray  # from sampling
    span: int = 1  # each value, past or coming, averages this many months


@dataclass(frozen=True)
class Outcomes:
    """Rows on which something happened or did not, beside the log-odds that a model gave it."""

    logits: np.ndarray
    happened: np.ndarray
    groups: np.ndarray  # from 0 on, with none empty
    weights: np.ndarray | float = 1.0

    def slopes(self, shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """By group, the score and the information of a shift in log-odds."""
        chances = expit(self.logits + shifts[self.groups])
        missed = np.bincount(self.groups, self.weights * (self.happened - chances))
        return missed, np.bincount(self.groups, self.weights * chances * (1 - chances)) + 1e-9

    def shifts(self, spread: float = SHIFT_SD) -> np.ndarray:
        """Each group's likeliest shift, pulled towards the common one by a prior with this standard deviation."""
        shifts, common = np.zeros(self.groups.max() + 1), None
        for attempt in range(80):
            missed, information = self.slopes(shifts)
            if common is None:  # a faint prior keeps it finite where nothing happened
                step = (missed.sum() - shifts / 9) / (information.sum() + 1 / 9)
            else:
                step = (missed - (shifts - common) / spread**2) / (information + 1 / spread**2)
            reach = 0.95**attempt  # shrinks, so that steps cannot swing for ever between two flat tails
            shifts += step.clip(-reach, reach)
            if np.abs(step).max() < 1e-2:
                if common is not None:
                    break
                common = shifts[0]
        return shifts


@dataclass(frozen=True)
class Level:
    """The coming months' levels, as a mixture of Gaussians."""

    weights: np.ndarray
    means: np.ndarray  # by component and month
    covariances: np.ndarray
    past: np.ndarray  # the level of each of the latest misses, without its noise
    past_variances: np.ndarray

    @classmethod
    def after(cls, misses: Misses, month_count: int, prior: Prior) -> "Level":
        months, values, variances = (each[-MAX_MONTHS:] for each in (misses.months, misses.values, misses.variances))
        starts, span = np.append(months, np.arange(month_count)), misses.span
        past, future = slice(len(months)), slice(len(months), None)
        calendar = np.arange(starts.min(), starts.max() + span)
        views = ((calendar >= starts[:, None]) & (calendar < starts[:, None] + span)) / span
        priors, kernels = _kernels(calendar, views, prior)
        # Windows that overlap share their noise, all but that of the customers who come and go.
        shared = 0.8 * span * views[past] @ views[past].T + 0.2 * np.eye(len(months))
        noise = shared * np.sqrt(np.outer(variances, variances))
        seen = kernels[:, past, past] + noise
        inverses = np.linalg.inv(seen)
        gains = kernels[:, :, past] @ inverses
        evidence = np.log(priors) - (inverses @ values @ values + np.linalg.slogdet(seen)[1]) / 2

        # A jump in any one month is a rank-one change (Sherman and Morrison). The first column stands for none.
        dates = calendar[1:][(calendar[1:] <= months.max(initial=calendar[0])) & (prior.jump_chance > 0)]
        steps = JUMP_SD * prior.scale * views @ (calendar[:, None] >= np.append(np.inf, dates))
        solved = inverses @ steps[past]
        precisions, fits = 1 + (steps[past] * solved).sum(axis=1), values @ solved
        support = np.log([1, *[prior.jump_chance] * len(dates)]) + (fits**2 / precisions - np.log(precisions)) / 2
        weights, chances = softmax(evidence[:, None] + support).sum(axis=1), softmax(support, axis=1)[:, None]

        # Each point of the grid keeps one Gaussian, with the moments of its mixture over the jumps.
        unexplained, sizes = steps - gains @ steps[past], (fits / precisions)[:, None]
        jumped = (chances * sizes * unexplained).sum(axis=2)
        means = gains @ values + jumped
        covariances = kernels - gains @ kernels[:, past] - jumped[:, :, None] * jumped[:, None]
        covariances += (chances * (sizes**2 + 1 / precisions[:, None]) * unexplained) @ unexplained.swapaxes(1, 2)
        return cls(
            weights,
            means[:, future],
            covariances[:, future, future],
            weights @ means[:, past],
            _variances(weights, means[:, past], covariances[:, past, past]),
        )

    @classmethod
    def of_odds(cls, outcomes: Outcomes, months: np.ndarray, month_count: int, prior: Prior, span: int = 1) -> "Level":
        """What to add to the log-odds, where `months` dates each group of the outcomes.

        This is penalised quasi-likelihood: each month's likelihood is linearised at its smoothed level. At its own
        log-odds, months that happened to have more rare events would seem the more precise, and lift the level.
        """
        shifts = outcomes.shifts()
        for _ in range(MAX_PASSES):
            missed, information = outcomes.slopes(shifts)
            level = cls.after(Misses(months, shifts + missed / information, 1 / information, span), month_count, prior)
            step = level.past - shifts[-MAX_MONTHS:]
            if np.abs(step).max() < SETTLED:
                break
            shifts[-MAX_MONTHS:] += step.clip(-1, 1)
        return level

    @property
    def mean(self) -> np.ndarray:
        return self.weights @ self.means

    @property
    def variance(self) -> np.ndarray:
        return _variances(self.weights, self.means, self.covariances)

    def surprises(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Paths that the level may take, less its mean: by draw and month."""
        drawn = np.searchsorted(self.weights.cumsum(), (np.arange(count) + 0.5) / count)
        roots = np.linalg.cholesky(self.covariances)
        noise = random.standard_normal((count, self.means.shape[1]))
        paths = self.means[drawn] - self.mean
        for component in np.unique(drawn):
            paths[drawn == component] += noise[drawn == component] @ roots[component].T
        return paths


def _variances(weights: np.ndarray, means: np.ndarray, covariances: np.ndarray) -> np.ndarray:
    return weights @ (covariances.diagonal(axis1=1, axis2=2) + (means - weights @ means) ** 2)


def _kernels(calendar: np.ndarray, views: np.ndarray, prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """For each point of the grid, its prior weight and the covariance of these averages of the calendar's months."""
    apart = np.abs(calendar - calendar[:, None])
    drifts = [memory / 2 * np.exp(-apart / memory) for memory in prior.memories]
    # Half of a season is smooth, and half belongs to single months such as December.
    season = (np.exp(-8 * np.sin(np.pi * apart / 12) ** 2) + (apart % 12 == 0)) / 2
    # A recent peak has raised the habits that the model reads, so it overrates every coming month.
    months = np.array(prior.peak_months, int)
    peaks = (calendar[:, None] % 12 == months) - np.outer(calendar >= 0, PEAK_ECHO * 0.5 ** ((11 - months) / 3))
    others = [views @ season @ views.T, views @ peaks @ (views @ peaks).T, views @ views.T, np.eye(len(views))]
    sizes = prior.drifts, prior.seasons, prior.peaks, prior.swings, prior.misfits
    grid = np.array(list(product(*(each.items() for each in sizes))))
    kernels = np.concatenate(
        [np.tensordot(grid[:, :, 0] ** 2, [views @ each @ views.T, *others], 1) for each in drifts]
    )
    weights = np.outer(list(prior.memories.values()), grid[:, :, 1].prod(axis=1)).ravel()
    return weights, prior.scale**2 * (UNKNOWN_MEAN**2 + kernels)
