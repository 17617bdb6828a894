"""Where a monthly level is heading, from how far a model missed it in past months.

This is a structural time-series model (Harvey): the level is a drift, plus a season, plus each month's own swing, and
is seen through sampling noise. Nobody knows the sizes of the three, so every combination on a grid is weighed by its
marginal likelihood. A steady history then averages many months, and one that jumped follows the latest.
"""

from dataclasses import dataclass
from itertools import product

import numpy as np
from scipy.special import expit, softmax

# Standard deviations in units of `scale`, each with its prior weight.
DRIFTS = {0.1: 3, 0.2: 3, 0.4: 3, 0.8: 2, 1.6: 1, 3.2: 0.5}  # of one month's step
SEASONS = {0.0: 3, 0.5: 2, 1.2: 2, 3.0: 1, 7.0: 0.3}
SWINGS = {0.1: 3, 0.5: 3, 1.2: 2, 3.0: 0.5, 7.0: 0.1}
MEMORIES = {
    6.0: 1,
    24.0: 1,
    240.0: 1,
}  # months over which a drift fades (Ornstein-Uhlenbeck); the long one is a random walk
UNKNOWN_MEAN = 30.0
MAX_MONTHS = 72
SHIFT_SD, NEWTON_STEPS = 0.2, 4


@dataclass(frozen=True)
class Misses:
    """What a model's log rate or log-odds should have been raised by."""

    months: np.ndarray  # when each began, rising; 0 is the first month to be forecast
    values: np.ndarray
    variances: np.ndarray  # from sampling


@dataclass(frozen=True)
class Level:
    """The coming months' levels, as a mixture of Gaussians."""

    weights: np.ndarray
    means: np.ndarray  # by component and month
    covariances: np.ndarray

    @classmethod
    def after(cls, misses: Misses, month_count: int, scale: float = 0.1) -> "Level":
        """`scale` is the size of an unsurprising swing."""
        months, values, variances = (each[-MAX_MONTHS:] for each in (misses.months, misses.values, misses.variances))
        priors, kernels = _kernels(np.append(months, np.arange(month_count)))
        kernels *= scale**2

        past, future = slice(len(months)), slice(len(months), None)
        seen = kernels[:, past, past] + np.diag(variances)
        known = np.concatenate([np.tile(values[:, None], (len(seen), 1, 1)), kernels[:, past, future]], axis=2)
        solved = np.linalg.solve(seen, known)
        evidence = -(solved[:, :, 0] @ values + np.linalg.slogdet(seen)[1]) / 2
        moved = kernels[:, future, past] @ solved
        return cls(softmax(np.log(priors) + evidence), moved[:, :, 0], kernels[:, future, future] - moved[:, :, 1:])

    @property
    def mean(self) -> np.ndarray:
        return self.weights @ self.means

    def surprises(self, count: int, random: np.random.Generator) -> np.ndarray:
        """Paths that the level may take, less its mean: by draw and month."""
        drawn = np.searchsorted(self.weights.cumsum(), (np.arange(count) + 0.5) / count)
        roots = np.linalg.cholesky(self.covariances)
        noise = random.standard_normal((count, self.means.shape[1]))
        paths = self.means[drawn] - self.mean
        for component in np.unique(drawn):
            paths[drawn == component] += noise[drawn == component] @ roots[component].T
        return paths


def _kernels(months: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each point of the grid, its prior weight and the covariance of these months."""
    apart = np.abs(months - months[:, None])
    drifts = {memory: memory / 2 * np.exp(-apart / memory) for memory in MEMORIES}
    # Half of a season is smooth, and half belongs to single months such as December.
    season = (np.exp(-8 * np.sin(np.pi * apart / 12) ** 2) + (apart % 12 == 0)) / 2
    swing = np.eye(len(months))
    grid = list(product(MEMORIES, DRIFTS, SEASONS, SWINGS))
    return (
        np.array([MEMORIES[a] * DRIFTS[b] * SEASONS[c] * SWINGS[d] for a, b, c, d in grid]),
        np.array([UNKNOWN_MEAN**2 + b**2 * drifts[a] + c**2 * season + d**2 * swing for a, b, c, d in grid]),
    )


def logit_misses(
    logits: np.ndarray, happened: np.ndarray, weights: np.ndarray, groups: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each group from 0 on: the likeliest shift in log-odds, and its working response with that one's variance.

    This is a Laplace approximation at shifts that are pulled towards their common value. A group's own log-odds would
    overstate rare endings, since the months that happened to have more of them would seem the more precise.
    """
    wanted, shifts = np.bincount(groups, weights * happened), np.zeros(groups.max() + 1)

    def slopes() -> tuple[np.ndarray, np.ndarray]:
        chances = expit(logits + shifts[groups])
        return wanted - np.bincount(groups, weights * chances), np.bincount(
            groups, weights * chances * (1 - chances)
        ) + 1e-9

    for _ in range(NEWTON_STEPS):
        missed, information = slopes()
        shifts += np.clip((missed.sum() - shifts[0]) / (information.sum() + 1), -1, 1)
    common = shifts[0]
    for _ in range(NEWTON_STEPS):
        missed, information = slopes()
        shifts += np.clip((missed - (shifts - common) / SHIFT_SD**2) / (information + 1 / SHIFT_SD**2), -1, 1)
    missed, information = slopes()
    return shifts, shifts + missed / information, 1 / information
