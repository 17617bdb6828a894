"""Boosted trees, and what each feature contributes along their paths."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from churn_pipeline.model.learner import HeldOut, slots
from churn_pipeline.model.threads import one_openmp_thread

PATIENCE = 1.0  # how much further to boost without a gain


@dataclass
class Trees:
    category_counts: list[int]
    leaves: int  # at most 128, so that a byte can number a tree's nodes
    path_length: float  # rounds times learning rate: the most allowed while tuning, then what was found
    min_leaf_rows: int = 30
    category_risks: list[tuple[int, np.ndarray]] = field(default_factory=list)  # by the place of the column
    columns: list[int] = field(default_factory=list)
    baseline: float = 0.0
    nodes: np.ndarray = field(default_factory=lambda: np.zeros(0))  # of all the trees, in scikit-learn's layout

    def fit(self, matrix: np.ndarray, churned: np.ndarray, held_out: HeldOut | None = None) -> "Trees":
        from sklearn.ensemble import HistGradientBoostingClassifier  # slow to import

        # Ordered by risk, categories split like numbers, however many there are.
        self.category_risks = [
            (position, _smoothed_risks(matrix[:, position], churned, codes))
            for position, codes in enumerate(self.category_counts)
            if codes
        ]
        self.columns = np.flatnonzero(~np.isnan(matrix).all(axis=0)).tolist() or [0]
        rate = float(np.clip(len(matrix) ** 0.5 / 1500, 0.07, 0.22))  # more rows bear longer steps
        boosted = HistGradientBoostingClassifier(
            learning_rate=rate,
            max_iter=math.ceil(self.path_length / rate),
            max_leaf_nodes=self.leaves,
            min_samples_leaf=min(self.min_leaf_rows, len(matrix) // 20 + 1),
            l2_regularization=10,
            max_features=0.3,
            max_bins=127,
            early_stopping=held_out is not None,
            n_iter_no_change=round(PATIENCE / rate) + 2,
            random_state=0,
        )
        tuning = {"X_val": self.numbers(held_out.matrix), "y_val": held_out.churned} if held_out else {}
        with one_openmp_thread():
            boosted.fit(self.numbers(matrix), churned, **tuning)
        if held_out:
            self.path_length = boosted.n_iter_ * rate
        return self.adopt(boosted)

    def adopt(self, boosted: Any) -> "Trees":
        """scikit-learn has no public way to reach the trees, so a test holds these to its own predictions."""
        self.baseline = boosted._baseline_prediction.item()
        self.nodes = np.concatenate([tree.nodes for (tree,) in boosted._predictors])
        return self

    def tuned(self, fits: "list[Trees]", growth: float) -> "Trees":
        path_length = float(np.mean([fit.path_length for fit in fits])) * growth**0.25
        return replace(self, path_length=min(path_length, self.path_length))

    def numbers(self, matrix: np.ndarray) -> np.ndarray:
        numbers = matrix.astype("float64", order="F")
        for position, risks in self.category_risks:
            numbers[:, position] = risks[slots(matrix[:, position], len(risks) - 1)]
        return numbers if len(self.columns) == matrix.shape[1] else numbers[:, self.columns]

    def logits(self, matrix: np.ndarray) -> np.ndarray:
        columns, total = list(self.numbers(matrix).T), np.full(len(matrix), self.baseline)
        for tree in _each_tree(self.nodes):
            total += tree["value"].take(_leaves(tree, columns))
        return total

    def gains(self) -> np.ndarray:
        splits = self.nodes[~self.nodes["is_leaf"].astype(bool)]
        return np.bincount(np.array(self.columns)[splits["feature_idx"]], splits["gain"], len(self.category_counts))

    def contributions(self, matrix: np.ndarray) -> np.ndarray:
        """Each split credits its feature with the change it makes (Saabas's path attribution)."""
        columns, total = list(self.numbers(matrix).T), np.zeros(matrix.shape, "float32")
        for tree in _each_tree(self.nodes):
            total += _path_effects(tree, self.columns, matrix.shape[1]).take(_leaves(tree, columns), axis=0)
        return total


def _each_tree(nodes: np.ndarray) -> list[np.ndarray]:
    return np.split(nodes, np.flatnonzero(nodes["depth"] == 0)[1:])


def _leaves(tree: np.ndarray, columns: list[np.ndarray]) -> np.ndarray:
    """The node that each row ends in. Trying every split on whole columns is many times as fast as walking each row."""
    nodes = tree[["is_leaf", "feature_idx", "num_threshold", "missing_go_to_left", "left", "right"]].tolist()
    with np.errstate(over="ignore"):
        return np.atleast_1d(_leaves_below(0, nodes, columns))


def _leaves_below(node: int, nodes: list[tuple], columns: list[np.ndarray]) -> np.ndarray | np.uint8:
    is_leaf, column, threshold, blanks_go_left, left, right = nodes[node]
    if is_leaf:
        return np.uint8(node)
    goes_right = columns[column] > threshold if blanks_go_left else ~(columns[column] <= threshold)
    on_left, on_right = _leaves_below(left, nodes, columns), _leaves_below(right, nodes, columns)
    return on_left + (on_right - on_left) * goes_right.view("uint8")  # bytes wrap around, so this is exact


def _smoothed_risks(codes: np.ndarray, churned: np.ndarray, count: int) -> np.ndarray:
    rows, churners = (np.bincount(slots(codes, count), weights, count + 1) for weights in (None, churned))
    return (churners + 50 * churned.mean()) / (rows + 50)


def _path_effects(nodes: np.ndarray, columns: list[int], width: int) -> np.ndarray:
    """For each node and column, the change in the expected value on the way from the root."""
    values, counts = nodes["value"].tolist(), nodes["count"].tolist()
    splits = np.flatnonzero(~nodes["is_leaf"].astype(bool))
    children = list(
        zip(splits, nodes["left"][splits], nodes["right"][splits], nodes["feature_idx"][splits], strict=True)
    )
    for node, left, right, _ in reversed(children):
        values[node] = (values[left] * counts[left] + values[right] * counts[right]) / counts[node]
    effects = np.zeros((len(nodes), width), "float32")
    for node, left, right, feature in children:
        for child in (left, right):
            effects[child] = effects[node]
            effects[child, columns[feature]] += values[child] - values[node]
    return effects
