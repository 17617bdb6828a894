"""The effect of an arm against control, from rows that were drawn at random.

This is augmented inverse probability weighting (AIPW). The risks predicted before the draw say how many
contacts would have left, and the controls correct that prediction. It is unbiased however wrong the
risks are, and the effects of several lists add up.

A customer who leaves during the lead has no label, and still counts as a leaver here (intention to treat). Dropping
them would credit contact with everyone whom it drove out early.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.training import CONTROL

Z_95, Z_POWER_80 = 1.959964, 0.841621
RATE_SCALE = 0.4  # the size of save rates that are at all likely
MEASURED_WITHIN = 0.045  # the standard error from which a save rate stands on its own
# What is believed before the evidence: that the assumed rate holds, that contact does nothing, or any rate.
PRIOR_ASSUMED, PRIOR_NONE, PRIOR_ANY = 0.7, 0.06, 0.24


@dataclass(frozen=True)
class Estimate:
    value: float
    error: float  # standard error

    def interval(self, z: float) -> np.ndarray:
        """The value, then the low and high end."""
        return self.value + self.error * np.array([0, -z, z])


@dataclass(frozen=True)
class Contrast:
    """The rows of one or more arms, beside the controls who were drawn with them."""

    rows: pd.DataFrame  # stratum, arm, chance, churned, left_early and risk
    is_control: np.ndarray
    strata: np.ndarray  # as codes
    weights: np.ndarray  # 1 for a contact; for a control, the contacts that it stands for

    @classmethod
    def of(cls, rows: pd.DataFrame, arms: list[str] | None = None) -> "Contrast":
        """Leaves out rows with no outcome, and strata that lack contacts or controls."""
        is_control, strata = (rows.arm == CONTROL).to_numpy(), pd.factorize(rows.stratum, use_na_sentinel=False)[0]
        is_kept = (rows.churned.notna() & (rows.arm.isin([*arms, CONTROL]) if arms else True)).to_numpy()
        is_kept = is_kept & (_sums(strata, is_kept & is_control) > 0) & (_sums(strata, is_kept & ~is_control) > 0)
        rows, is_control, strata = rows[is_kept], is_control[is_kept], strata[is_kept]
        # Hájek weights: each side of a stratum sums to its number of contacts.
        inverse = 1 / rows.chance.to_numpy(float)
        weights = inverse / _sums(2 * strata + is_control, inverse) * _sums(strata, ~is_control)
        return cls(rows, is_control, strata, weights)

    def mean(self, column: str, of_controls: bool) -> float:
        side = self.is_control == of_controls
        return float(np.average(self.rows[column].to_numpy(float)[side], weights=self.weights[side]))

    def saved(self, values: np.ndarray | float = 1.0) -> Estimate:
        """The customers who stayed because of contact, each counted at their value."""
        churned, risk = self.rows.churned.to_numpy(float), self.rows.risk.to_numpy(float)
        terms = np.where(self.is_control, 1, -1) * self.weights * values * (churned - risk)
        # Few controls can all stay, or miss the large accounts, so their own spread is not trusted alone.
        fitted = (risk * churned.sum() / risk.sum()).clip(0.001, 0.999)
        pooled = self._variance(np.square(values) * fitted * (1 - fitted))
        own = np.square(terms - _means(2 * self.strata + self.is_control, terms)).sum()
        return Estimate(float(terms.sum()), math.sqrt(max(own, pooled)))

    def would_leave(self) -> float:
        """How many of the contacts would have left inside the window, had they been left alone."""
        left = np.where(self.is_control, -1.0 * self.rows.left_early, self.rows.churned)
        return self.saved().value + float(self.weights @ left)

    def save_rate(self) -> Estimate:
        """The share of would-be leavers who were saved."""
        saved, is_contact = self.saved(), ~self.is_control
        # Few controls may all stay, which must not hide that many contacts left.
        would_leave = max(self.would_leave(), self.weights[is_contact] @ self.rows.risk.to_numpy()[is_contact] / 4)
        if would_leave <= 0:
            return Estimate(math.nan, math.inf)
        return Estimate(saved.value / would_leave, saved.error / would_leave)

    @property
    def planned_error(self) -> float:
        """The standard error of the save rate that the draw led one to expect. No arm's result has a say in it."""
        early = min(self.rows.left_early.mean(), 0.99)
        risk = (1 - early) * self.rows.risk.to_numpy(float)
        return math.sqrt(self._variance((early + risk) * (1 - early - risk))) / (self.weights @ risk / 2)

    def _variance(self, of_each: np.ndarray) -> float:
        """Of a difference of weighted sums, where both sides of a stratum vary alike."""
        return float(_means(self.strata, of_each) @ self.weights**2)


def _sums(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    """For each row, over its group."""
    return np.bincount(groups, values)[groups]


def _means(groups: np.ndarray, values: np.ndarray) -> np.ndarray:
    return _sums(groups, values) / np.bincount(groups)[groups]


def centred_arms(rows: pd.DataFrame, arms: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """By row and arm, whether the row got it less its share of the stratum; and weights that undo unequal chances."""
    got, inverse = pd.DataFrame({arm: rows.arm == arm for arm in arms}).astype(float), 1 / rows.chance
    weight = inverse / inverse.groupby([rows.stratum, rows.arm]).transform("mean")
    return (got - got.groupby(rows.stratum).transform("mean")).to_numpy(), weight.to_numpy()


def always_valid_z(error: float, alpha: float = 0.05) -> float:
    """The standard errors that an interval needs to hold at every look: a normal-mixture confidence sequence."""
    information = (RATE_SCALE / error) ** 2
    return math.sqrt((1 + 1 / information) * (math.log1p(information) - 2 * math.log(alpha)))


def believed_rate(estimate: Estimate, assumed: float | None) -> float:
    """The posterior mean under a spike-and-slab prior. Without `assumed`, only the evidence counts."""
    if not math.isfinite(estimate.value + estimate.error):
        return assumed or 0.0
    centres, widths = np.array([assumed or 0, 0, assumed or 0]), np.array([0, 0, RATE_SCALE])
    variances = widths**2 + estimate.error**2
    logs = -0.5 * ((estimate.value - centres) ** 2 / variances + np.log(variances))
    beliefs = np.array([0 if assumed is None else PRIOR_ASSUMED, PRIOR_NONE, PRIOR_ANY]) * np.exp(logs - logs.max())
    return float(np.average(centres + (estimate.value - centres) * widths**2 / variances, weights=beliefs + 1e-300))


@dataclass(frozen=True)
class SaveRate:
    """An offer's average, among the customers on whom it was tested."""

    value: float  # to plan with
    assumed: float
    error: float = 0.0  # how unsure `value` is
    evident: float = 0.0  # from the evidence alone
    is_measured: bool = False

    @classmethod
    def assuming(cls, assumed: float) -> "SaveRate":
        return cls(assumed, assumed, RATE_SCALE * math.sqrt(1 - PRIOR_ASSUMED))

    @classmethod
    def of(cls, contrast: Contrast, assumed: float, varies: bool = False) -> "SaveRate":
        """The test's size decides whether it is measured: a rate adopted because it stood out would be too high."""
        if contrast.rows.empty:
            return cls.assuming(assumed)
        estimate, planned = contrast.save_rate(), contrast.planned_error
        is_measured = bool(planned <= MEASURED_WITHIN)
        value = min(believed_rate(estimate, None if is_measured else assumed), 1.0)
        if value < 0 and contrast.saved().interval(always_valid_z(planned))[2] >= 0:
            value = 0.0  # only clear harm ends the test
        error = (cls.assuming(assumed).error ** -2 + planned**-2) ** -0.5
        if varies and math.isfinite(estimate.value):  # an average of differing effects has no reason to be round
            value = min(assumed + (estimate.value - assumed) / (1 + (estimate.error / RATE_SCALE) ** 2), 1.0)
            return cls(value, assumed, error, value, is_measured)
        return cls(value, assumed, error, min(believed_rate(estimate, None), 1.0), is_measured)


def controls_needed(rate: float, save_rate: float, controls_per_contact: float) -> int:
    """For an 80% chance of a verdict."""
    z = always_valid_z(save_rate / 4) + Z_POWER_80
    return min(math.ceil(z**2 * (1 + controls_per_contact) * (1 - rate) / (rate * save_rate**2)), 10**9)
