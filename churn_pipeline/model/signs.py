"""Which values of a feature are warning signs on their own.

Features that overlap can offset each other inside a model, so one may add to a customer's risk with a
value that is harmless. Told as a reason, that would read as nonsense.
"""

from dataclasses import dataclass

import numpy as np

BANDS = np.linspace(0.1, 0.9, 9)
FEW_VALUES = 20  # then each is a band of its own
STANDS_OUT = 1.03  # a band's mean risk, over everyone's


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
