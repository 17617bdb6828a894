"""A logistic model with one piecewise-linear curve per number and one effect per category.

A curve is a sum of ramps between quantiles, plus one ramp over them all. Penalising the small ramps
pulls each curve towards a straight line in rank, so it bends only where the data insist.
"""

from dataclasses import dataclass, field

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize
from scipy.special import expit

from churn_pipeline.model.learner import HeldOut

STRENGTHS = (0.003, 0.01, 0.03, 0.1, 0.3)  # the prior variance of each weight, which is scikit-learn's C
QUANTILES = (0.005, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.995)
TREND_WEIGHT = 2.0
MAX_CELLS = 60_000_000  # bounds the design matrix, and with it time and memory
HESSIAN_ROWS, HESSIAN_COLUMNS = 5000, 1000  # with more columns, its diagonal is used


@dataclass
class Curve:
    knots: np.ndarray  # for a category, its codes
    basis: np.ndarray  # the design's columns at each knot, and in the last row for a blank
    effects: np.ndarray = field(default_factory=lambda: np.zeros(0))  # likewise, once fitted

    @classmethod
    def of(cls, values: np.ndarray, codes: int) -> "Curve":
        present = values[~np.isnan(values)]
        if codes:
            knots, basis = np.arange(codes, dtype=float), np.eye(codes + 1, codes)
        else:
            knots = knots_of(present[:: len(present) // 20_000 + 1])
            ramps = np.tri(len(knots), len(knots) - 1, -1)
            ramps = np.vstack([ramps, np.full(len(knots) - 1, 0.5)])
            basis = np.column_stack([ramps, TREND_WEIGHT * ramps.mean(axis=1)]) if len(knots) > 2 else ramps
        if len(present) < len(values):
            basis = np.column_stack([basis, np.arange(len(basis)) == len(knots)])
        return cls(knots, basis)

    def at(self, values: np.ndarray, heights: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), heights[-1], np.interp(values, self.knots, heights[:-1]))

    def design(self, values: np.ndarray) -> np.ndarray:
        """By row and column of the basis. It is laid out by column, which is several times as fast to fill."""
        position = self.at(values, np.arange(len(self.basis), dtype=float)).astype("float32")
        lower, basis = position.astype(np.intp), self.basis.T.astype("float32")
        design = np.diff(basis, append=basis[:, -1:]).take(lower, axis=1)
        design *= position - np.floor(position)
        design += basis.take(lower, axis=1)
        return design.T


def knots_of(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.zeros(1)
    knots = np.unique(np.quantile(values, QUANTILES, method="nearest"))
    return knots.astype(float) if len(knots) > 1 else np.unique([values.min(), values.max()]).astype(float)


class _Logistic:
    """Ridge logistic regression on centred columns, by L-BFGS. Each solution starts from the one before.

    The Hessian of a sample of rows is the preconditioner. It only steers, so the optimum is that of all rows.
    """

    def __init__(self, design: np.ndarray, churned: np.ndarray) -> None:
        self.design, self.churned = design, churned.astype("float32")
        self.terms = np.zeros(design.shape[1] + 1)  # the intercept comes last
        self.terms[-1] = np.log((churned.sum() + 0.5) / (len(churned) - churned.sum() + 0.5))

    def solve(self, strength: float) -> tuple[np.ndarray, float]:
        """The weights and the intercept."""
        penalties = np.append(np.full(self.design.shape[1], 1 / strength), 1e-3)
        start, scale = self.terms, self._preconditioner(penalties)

        def loss(moves: np.ndarray) -> tuple[float, np.ndarray]:
            terms = start + scale @ moves
            logits = self._logits(terms)
            errors = expit(logits) - self.churned
            total = (np.logaddexp(0, logits) - self.churned * logits).sum() + penalties @ terms**2 / 2
            gradient = np.append(errors.astype("float32") @ self.design, errors.sum()) + penalties * terms
            return total, scale.T @ gradient

        # Moves are in standard errors, so this stops within a few hundredths of one.
        found = minimize(loss, 0 * start, jac=True, method="L-BFGS-B", options={"gtol": 0.03, "maxiter": 200})
        self.terms = start + scale @ found.x
        return self.terms[:-1], float(self.terms[-1])

    def _logits(self, terms: np.ndarray) -> np.ndarray:
        return (self.design @ terms[:-1].astype("float32")).astype(float) + terms[-1]

    def _preconditioner(self, penalties: np.ndarray) -> np.ndarray:
        step = len(self.design) // HESSIAN_ROWS + 1
        risk = expit(self._logits(self.terms)[::step])
        rows = np.column_stack([self.design[::step], np.ones(len(risk))]) * np.sqrt(step * risk * (1 - risk))[:, None]
        if len(penalties) > HESSIAN_COLUMNS:
            return sparse.diags_array(((rows**2).sum(axis=0) + penalties) ** -0.5)
        return solve_triangular(cholesky(rows.T @ rows + np.diag(penalties)), np.eye(len(penalties)))


@dataclass
class Additive:
    category_counts: list[int]
    strength: float = 0.03
    curves: list[Curve] = field(default_factory=list)
    intercept: float = 0.0

    def fit(self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None) -> "Additive":
        self.curves = [Curve.of(*column) for column in zip(matrix.T, self.category_counts, strict=True)]
        widths = np.cumsum([curve.basis.shape[1] for curve in self.curves])
        step = len(matrix) * widths[-1] // MAX_CELLS + 1
        design, centres = np.empty((len(churned[::step]), widths[-1]), "float32", order="F"), []
        for curve, column, block in zip(self.curves, matrix.T, np.hsplit(design, widths[:-1]), strict=True):
            block[:] = curve.design(column[::step])
            centres.append(block.mean(axis=0))
            block -= centres[-1]
        solver = _Logistic(design, churned[::step])

        def adopt(strength: float, weights: np.ndarray, intercept: float) -> float:
            self.strength, self.intercept = strength, intercept
            pieces = zip(self.curves, np.split(weights, widths[:-1]), centres, strict=True)
            for curve, own_weights, own_centre in pieces:
                curve.effects = (curve.basis - own_centre) @ own_weights
            return held_out.loss(self.logits(held_out.matrix)) if held_out else 0.0

        tried: list[tuple[float, tuple[float, np.ndarray, float]]] = []
        for strength in STRENGTHS if held_out else [self.strength]:
            fitted = (strength, *solver.solve(strength))
            tried.append((adopt(*fitted), fitted))
            if len(tried) > 1 and tried[-1][0] > tried[-2][0]:
                break
        adopt(*min(tried, key=lambda each: each[0])[1])
        return self

    def tuned(self, fits: "list[Additive]", growth: float) -> "Additive":
        return Additive(self.category_counts, float(np.exp(np.mean([np.log(fit.strength) for fit in fits]))))

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        total = np.full(len(matrix), self.intercept)
        for curve, column in zip(self.curves, matrix.T, strict=True):
            total += curve.at(column, curve.effects)
        return total

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        return np.array(
            [curve.at(column, curve.effects) for curve, column in zip(self.curves, matrix.T, strict=True)]
        ).T
