"""A trained model: features in, calibrated risk and its causes out."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.model.calibration import Calibration
from churn_pipeline.model.learner import Encoder, Learner
from churn_pipeline.model.threads import on_all_cores
from churn_pipeline.model.validation import customer_fold

BANDS = np.linspace(0.1, 0.9, 9)
FEW_VALUES = 20  # then each is a band of its own
STANDS_OUT = 1.03  # a band's mean risk, over everyone's
ALIKE = 0.8  # a correlation between two columns' mean risks by band


@dataclass
class Signs:
    typical: float  # the median, unless most are blank
    edges: np.ndarray  # the top of each band of values; blanks come after the last band
    is_warning: np.ndarray
    is_usual: np.ndarray  # most customers are in the band

    @classmethod
    def of(cls, values: np.ndarray, risk: np.ndarray, codes: int) -> "Signs":
        known = values[~np.isnan(values)]
        if not len(known):
            return cls(np.nan, known, np.zeros(2, bool), np.ones(2, bool))
        edges = np.arange(codes) if codes else np.unique(known)
        if not codes and len(edges) > FEW_VALUES:
            edges = np.unique(np.quantile(known, [0.02, *BANDS, 0.98], method="lower"))
        bands = band_of(values, edges)
        sizes, risks = (np.bincount(bands, weights, len(edges) + 2) for weights in (None, risk))
        typical = float(np.median(known)) if len(known) >= len(values) / 2 else np.nan
        # A band that nobody was in is unusual, which is sign enough.
        return cls(typical, edges, risks >= STANDS_OUT * risk.mean() * sizes, sizes > len(values) / 2)

    def strength(self, values: np.ndarray) -> np.ndarray:
        """0 for no warning. One that most customers share tells a caller little."""
        return (self.is_warning * np.where(self.is_usual, 0.1, 1))[band_of(values, self.edges)]


def band_of(values: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return np.where(np.isnan(values), len(edges) + 1, np.searchsorted(edges, values))


BATCH_ROWS = 50_000  # with fewer, threads spend their time waiting for each other


@dataclass
class Model:
    name: str
    encoder: Encoder
    # An ensemble's learners are averaged. With several ensembles, each scores the fold that it did not see.
    ensembles: list[list[Learner]]
    calibration: Calibration
    signs: list[Signs]  # for each of the encoder's columns
    mean_risk: float = 0.0  # of recent customers
    alike: np.ndarray | None = None  # for each pair of columns, whether they single out the same risky customers

    def learn_signs(self, table: pd.DataFrame, buckets: np.ndarray) -> None:
        risk, columns = self.risk(table, buckets), self.encoder.matrix(table).T
        self.signs = [
            Signs.of(column, risk, n) for column, n in zip(columns, self.encoder.category_counts, strict=True)
        ]
        self.mean_risk = float(risk.mean())
        bands = [band_of(column, own.edges) for column, own in zip(columns, self.signs, strict=True)]
        by_band = [(np.bincount(own, risk) / np.bincount(own).clip(1))[own] for own in bands]
        with np.errstate(all="ignore"):
            self.alike = np.atleast_2d(np.corrcoef(by_band)) > ALIKE

    def risk(self, table: pd.DataFrame, buckets: np.ndarray) -> np.ndarray:
        return self.calibration(self.averaged("logits", table, buckets, ()))

    def contributions(self, table: pd.DataFrame, buckets: np.ndarray) -> np.ndarray:
        return self.calibration.slope * self.averaged("contributions", table, buckets, (len(self.encoder.names),))

    def averaged(self, method: str, table: pd.DataFrame, buckets: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        matrix, result = self.encoder.matrix(table), np.empty((len(table), *shape))
        folds = customer_fold(buckets) % len(self.ensembles)

        def fill(start: int) -> None:
            batch = slice(start, start + BATCH_ROWS)
            for number, ensemble in enumerate(self.ensembles):
                if (own := folds[batch] == number).any():
                    rows = matrix[batch] if own.all() else matrix[batch][own]
                    result[batch][own] = sum(getattr(learner, method)(rows) for learner in ensemble) / len(ensemble)

        on_all_cores(fill, range(0, len(table), BATCH_ROWS))
        return result
