"""A regression on cells: one for each customer at a cutoff, and each month that follows it.

It is a varying-coefficient model. Features act through the additive model's curves, and `modifiers` let those curves
differ between cells, as when a warning sign fades with the months or a plan ends only at anniversaries. Each block of
coefficients has its own ridge penalty, found by empirical Bayes (Schall's method), so one that explains nothing
shrinks away. A customer's curves are worked out once for all their months, which keeps a million customers cheap.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from churn_pipeline.model.additive import Curve, knots_of

ROUNDS, ITERATIONS = 4, 14  # of re-estimating the penalties, and of L-BFGS within each
FIRST_SD = 0.3  # of every coefficient; also the hyperprior, which weighs as much as a fraction of one
HYPERPRIOR_WEIGHT = 0.02
MONTH = "month"  # factors whose name starts so absorb the swings of the past, and are left out of predictions


@dataclass(frozen=True)
class Factor:
    codes: np.ndarray  # broadcasts to rows by steps, as every array of `Cells` does
    basis: np.ndarray  # by code and coefficient; it is a root of the effects' prior covariance

    @classmethod
    def plain(cls, codes: np.ndarray, count: int) -> "Factor":
        return cls(codes, np.eye(count))

    @classmethod
    def ordered(cls, codes: np.ndarray, count: int) -> "Factor":
        """Neighbours are alike (a random-walk prior), and the last seen carries on."""
        return cls(codes, np.tri(count))


@dataclass(frozen=True)
class Cells:
    matrix: np.ndarray  # the features, by row
    factors: dict[str, Factor] = field(default_factory=dict)
    modifiers: Sequence[np.ndarray] = ()
    offset: np.ndarray | float = 0.0


@dataclass(frozen=True)
class Regression:
    intercept: float
    curves: list[Curve]  # each basis holds the effects: a column for all cells, then one for each modifier
    effects: dict[str, np.ndarray]

    def linear(self, cells: Cells) -> np.ndarray:
        """Log-odds or log means. No matrix product is used, since their last digits depend on the batch."""
        scores = np.zeros((len(cells.matrix), 1 + len(cells.modifiers)), "float32")
        for curve, column in zip(self.curves, cells.matrix.T, strict=True):
            scores += curve.design(column)
        total = self.intercept + cells.offset + scores[:, :1].astype(float)
        for position, modifier in enumerate(cells.modifiers, 1):
            total = total + modifier * scores[:, position, None]
        for name, effects in self.effects.items():
            total = total + effects[cells.factors[name].codes]
        return total


@dataclass(frozen=True)
class _Block:
    """Some coefficients, as a linear map to the observed cells."""

    apply: Callable[[np.ndarray], np.ndarray]
    transposed: Callable[[np.ndarray], np.ndarray]
    information: Callable[[np.ndarray], np.ndarray]  # from each cell's
    width: int


def strongest(matrix: np.ndarray, category_counts: list[int], outcomes: np.ndarray, count: int) -> list[int]:
    """Columns by matching pursuit: each in turn is the one whose bands explain most of what the others left."""
    bands = {}
    for position, (column, codes) in enumerate(zip(matrix.T, category_counts, strict=True)):
        edges = np.arange(codes) if codes else knots_of(column[~np.isnan(column)])
        bands[position] = np.unique(np.searchsorted(edges, column) + np.isnan(column), return_inverse=True)[1]
    left, chosen = outcomes - outcomes.mean(), list[int]()
    while bands and len(chosen) < count:
        means = {position: np.bincount(codes, left) / np.bincount(codes) for position, codes in bands.items()}
        # Noise alone explains one variance for each band, and AIC charges two.
        gains = {at: np.bincount(bands[at]) @ own**2 - 2 * left.var() * len(own) for at, own in means.items()}
        chosen.append(best := max(gains, key=gains.__getitem__))
        left = left - means[best][bands.pop(best)]
    return chosen


def fit_regression(
    cells: Cells,
    category_counts: list[int],
    outcomes: np.ndarray,
    weights: np.ndarray,
    family: Literal["binomial", "gamma"] = "binomial",
) -> Regression:
    """`outcomes` and `weights` are by row and step. A cell that was not observed weighs 0."""
    curves = [Curve.of(*column) for column in zip(cells.matrix.T, category_counts, strict=True)]
    designs = [curve.design(column) for curve, column in zip(curves, cells.matrix.T, strict=True)]
    design = np.hstack([np.zeros((len(outcomes), 1), "float32"), *designs])
    centre = design.mean(axis=0)
    design -= centre
    seen = weights > 0
    rows = np.nonzero(seen)[0]

    def observed(values: np.ndarray | float) -> np.ndarray:
        return np.broadcast_to(values, seen.shape)[seen]

    factors = {"": Factor.plain(np.zeros(1, int), 1)} | cells.factors
    blocks = [_factor_block(observed(each.codes), each.basis) for each in factors.values()]
    blocks += [_feature_block(design, rows, observed(each)) for each in (np.ones(1), *cells.modifiers)]
    found = _maximise(blocks, _Likelihood(family, outcomes[seen], weights[seen], observed(cells.offset), rows))

    effects = {name: each.basis @ own for (name, each), own in zip(factors.items(), found, strict=False)}
    intercept = effects.pop("")[0]
    for name in [name for name in effects if name.startswith(MONTH)]:
        intercept += effects.pop(name)[observed(factors[name].codes)].mean()
    slopes, start, fitted = np.column_stack(found[len(factors) :]), 1, []
    for curve in curves:
        own = slice(start, start := start + curve.basis.shape[1])
        fitted.append(replace(curve, basis=(curve.basis - centre[own]) @ slopes[own]))
    return Regression(float(intercept), fitted, effects)


def _factor_block(codes: np.ndarray, basis: np.ndarray) -> _Block:
    codes = codes.astype(np.intp)
    return _Block(
        lambda own: (basis @ own)[codes],
        lambda values: np.bincount(codes, values, len(basis)) @ basis,
        lambda values: basis.T * np.bincount(codes, values, len(basis)) @ basis,
        basis.shape[1],
    )


def _feature_block(design: np.ndarray, rows: np.ndarray, modifier: np.ndarray) -> _Block:
    is_dense, touched = modifier.all(), np.flatnonzero(modifier)
    cells = slice(None) if is_dense else touched
    used, places = np.unique(rows[cells], return_inverse=True)
    part, sizes = design if len(used) == len(design) else design[used], modifier[cells].astype(float)

    def apply(own: np.ndarray) -> np.ndarray:
        values = np.zeros(len(rows))
        values[cells] = (part @ own.astype("float32"))[places] * sizes
        return values

    def by_row(values: np.ndarray) -> np.ndarray:
        return np.bincount(places, values, len(used)).astype("float32")

    def information(values: np.ndarray) -> np.ndarray:
        scaled = part * np.sqrt(by_row(values[cells] * sizes**2))[:, None]
        return (scaled.T @ scaled).astype(float)

    return _Block(apply, lambda values: by_row(values[cells] * sizes) @ part, information, design.shape[1])


@dataclass(frozen=True)
class _Likelihood:
    family: str
    outcomes: np.ndarray
    weights: np.ndarray
    offset: np.ndarray
    rows: np.ndarray

    def start(self) -> float:
        if self.family == "gamma":
            return float(np.log(np.average(self.outcomes / np.exp(self.offset), weights=self.weights) + 1e-9))
        events = self.outcomes @ self.weights
        return float(np.log((events + 0.5) / (self.weights.sum() - events + 0.5)))

    def at(self, linear: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
        """The loss, with its slope and expected curvature in each cell."""
        linear = (linear + self.offset).clip(-30, 30)
        if self.family == "gamma":
            ratios = self.outcomes * np.exp(-linear)
            return self.weights @ (ratios + linear), self.weights * (1 - ratios), self.weights
        chances = expit(linear)
        loss = -self.weights @ np.log(np.abs(1 - self.outcomes - chances))
        return loss, self.weights * (chances - self.outcomes), self.weights * chances * (1 - chances)

    def dispersion(self, linear: np.ndarray) -> float:
        """A customer's months are alike beyond what features explain, and so hold less evidence than they seem to."""
        _, slopes, curvatures = self.at(linear)
        found = np.square(np.bincount(self.rows, slopes)).sum() / (curvatures @ self.weights + 1e-9)
        return float(max(found, 1 if self.family == "binomial" else 1e-3))


def _maximise(blocks: list[_Block], likelihood: _Likelihood) -> list[np.ndarray]:
    """The posterior mode. The first block is the intercept."""
    found = [np.zeros(block.width) for block in blocks]
    found[0][0] = likelihood.start()
    variances, dispersion = np.array([1e4, *[FIRST_SD**2] * (len(blocks) - 1)]), 1.0
    for number in range(ROUNDS):
        linear = sum(block.apply(own) for block, own in zip(blocks, found, strict=True))
        curvatures = likelihood.at(np.asarray(linear))[2]
        spectra = [np.linalg.eigh(block.information(curvatures)) for block in blocks]
        if number:
            dispersion = likelihood.dispersion(np.asarray(linear))
            for position, (values, _) in enumerate(spectra[1:], 1):
                freedom = (values.clip(0) / (values.clip(0) + dispersion / variances[position])).sum()
                size = np.square(found[position]).sum()
                variances[position] = (size + HYPERPRIOR_WEIGHT * FIRST_SD**2) / (freedom + HYPERPRIOR_WEIGHT)
        penalties = dispersion / variances
        whiteners = [
            vectors / np.sqrt(values.clip(0) + penalty)
            for (values, vectors), penalty in zip(spectra, penalties, strict=True)
        ]
        found = _descend(blocks, likelihood, found, penalties, whiteners)
    return found


def _descend(
    blocks: list[_Block],
    likelihood: _Likelihood,
    start: list[np.ndarray],
    penalties: np.ndarray,
    whiteners: list[np.ndarray],
) -> list[np.ndarray]:
    """L-BFGS, preconditioned with each block's own curvature."""
    edges = np.cumsum([block.width for block in blocks])

    def moved(step: np.ndarray) -> list[np.ndarray]:
        pieces = zip(start, whiteners, np.split(step, edges[:-1]), strict=True)
        return [own + whitener @ piece for own, whitener, piece in pieces]

    def objective(step: np.ndarray) -> tuple[float, np.ndarray]:
        terms = list(zip(blocks, moved(step), penalties, whiteners, strict=True))
        loss, slopes, _ = likelihood.at(np.asarray(sum(block.apply(own) for block, own, *_ in terms)))
        gradient = [(block.transposed(slopes) + penalty * own) @ whitener for block, own, penalty, whitener in terms]
        return loss + sum(penalty * own @ own for _, own, penalty, _ in terms) / 2, np.concatenate(gradient)

    options = {"maxiter": ITERATIONS, "gtol": 0.02}
    return moved(minimize(objective, np.zeros(edges[-1]), jac=True, method="L-BFGS-B", options=options).x)
