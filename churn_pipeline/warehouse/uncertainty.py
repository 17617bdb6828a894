"""95% intervals for the validation figures that the report and a run's summary lead with."""

import math
from dataclasses import dataclass
from typing import Any

Z_95 = 1.959964
FEW_LEAVERS = 20  # with fewer, no share of them is worth quoting


@dataclass(frozen=True)
class Validation:
    """The held-out customers. Each counts once, however many months they appear in."""

    leavers: float
    stayers: float

    @classmethod
    def of(cls, model: dict[str, Any], lift: list[dict[str, Any]]) -> "Validation":
        """From a cutoff's rows of `models` and `lift`."""
        if model.get("validation_churner_count") is not None:
            return cls(model["validation_churner_count"], model["validation_stayer_count"])
        # Earlier releases stored only the rows, and a customer has one in each of about three months.
        customers = (model["validation_row_count"] or 0) / (3 if model["validation"] == "rolling" else 1)
        rate = sum(row["churn_rate"] or 0 for row in lift) / max(len(lift), 1)
        return cls(customers * rate, customers * (1 - rate))

    @property
    def is_too_small(self) -> bool:
        return self.leavers < FEW_LEAVERS

    def share_of_leavers(self, share: float) -> tuple[float, float]:
        """The Wilson score interval."""
        prior = Z_95**2 / max(self.leavers, 1)
        centre, half = share + prior / 2, math.sqrt(max(prior * share * (1 - share), 0) + prior**2 / 4)
        return (centre - half) / (1 + prior), (centre + half) / (1 + prior)

    def auc(self, auc: float) -> tuple[float, float]:
        """By Hanley and McNeil's standard error."""
        leavers, stayers = max(self.leavers, 1), max(self.stayers, 1)
        pairs = (leavers - 1) * (auc / (2 - auc) - auc**2) + (stayers - 1) * (2 * auc**2 / (1 + auc) - auc**2)
        half = Z_95 * math.sqrt(max(auc * (1 - auc) + pairs, 0) / (leavers * stayers))
        return max(auc - half, 0), min(auc + half, 1)
