"""Keeps the generated features that earn their cost. A source's own columns, and users' features, all stay."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from churn_pipeline.model.encoding import Encoder
from churn_pipeline.model.folds import has_both
from churn_pipeline.model.model import on_all_cores
from churn_pipeline.model.trees import Trees

SAME_ORDER = 0.985  # rank correlation above which a feature says nothing new
COMPARED_ROWS = 3000
ENOUGH_TO_RANK = 10_000  # rows; with fewer, a ranking of features is mostly noise, and all are cheap
KEPT_FEATURES = 20


def weak_features(table: pd.DataFrame, churned: np.ndarray, generated: Collection[str]) -> list[str]:
    """`table` must hold no validation rows."""
    # A feed too young for these rows has had no chance to prove itself.
    names = [name for name in table if name in generated and table[name].notna().any()]
    if len(table) < 100 or len(names) < 2:
        return []
    ranks = table[names][:: len(table) // COMPARED_ROWS + 1].rank().fillna(0)
    with np.errstate(all="ignore"):
        alike = np.abs(np.corrcoef(ranks.T)) > SAME_ORDER
    repeats = [name for position, name in enumerate(names) if alike[position, :position].any()]
    if len(table) < ENOUGH_TO_RANK or len(names) - len(repeats) <= KEPT_FEATURES or not has_both(churned):
        return repeats
    encoder = Encoder.fit(table.drop(columns=repeats))
    scout = Trees(encoder.category_counts, leaves=8, distance=4)
    [gains] = on_all_cores(lambda matrix: scout.fit(matrix, churned).gains(), [encoder.matrix(table)])
    by_gain = [encoder.names[position] for position in np.argsort(-gains, kind="stable")]
    return repeats + [name for name in by_gain if name in names][KEPT_FEATURES:]
