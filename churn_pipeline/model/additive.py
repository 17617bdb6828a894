"""A logistic model with one piecewise-linear curve per number and one effect per category.

A curve is a sum of ramps between quantiles, plus one ramp over them all. Penalising the small ramps
pulls each curve towards a straight line in rank, so it bends only where the data insist.
"""

from dataclasses import dataclass, field

import numpy as np
from sklearn.linear_model import LogisticRegression

from churn_pipeline.model.learner import HeldOut

STRENGTHS = (0.003, 0.01, 0.03, 0.1, 0.3)  # scikit-learn's C
QUANTILES = (0.005, 0.05, 0.2, 0.4, 0.6, 0.8, 0.95, 0.995)
TREND_WEIGHT = 2.0
MAX_CELLS = 60_000_000  # bounds the design matrix, and with it time and memory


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
        position = self.at(values, np.arange(len(self.basis), dtype=float)).astype("float32")
        lower, basis = position.astype("int32"), self.basis.astype("float32")
        slopes = np.diff(basis, axis=0, append=basis[-1:])
        return basis.take(lower, axis=0) + (position - lower.astype("float32"))[:, None] * slopes.take(lower, axis=0)


def knots_of(values: np.ndarray) -> np.ndarray:
    if not len(values):
        return np.zeros(1)
    knots = np.unique(np.quantile(values, QUANTILES, method="nearest"))
    return knots.astype(float) if len(knots) > 1 else np.unique([values.min(), values.max()]).astype(float)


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
        design = np.hstack([curve.design(column[::step]) for curve, column in zip(self.curves, matrix.T, strict=True)])
        centre = design.mean(axis=0)
        design -= centre
        solver = "newton-cholesky" if widths[-1] <= 1000 else "lbfgs"
        regression = LogisticRegression(solver=solver, warm_start=True, tol=5e-4, max_iter=200)

        def adopt(strength: float, weights: np.ndarray, intercept: float) -> float:
            self.strength, self.intercept = strength, intercept
            pieces = zip(self.curves, np.split(weights, widths[:-1]), np.split(centre, widths[:-1]), strict=True)
            for curve, own_weights, own_centre in pieces:
                curve.effects = (curve.basis - own_centre) @ own_weights
            return held_out.loss(self.logits(held_out.matrix)) if held_out else 0.0

        tried: list[tuple[float, tuple[float, np.ndarray, float]]] = []
        for strength in STRENGTHS if held_out else [self.strength]:
            regression.set_params(C=strength).fit(design, churned[::step])
            fitted = (strength, regression.coef_[0].astype(float), float(regression.intercept_[0]))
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
