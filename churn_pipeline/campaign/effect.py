"""The effect of contact, estimated from contacts and controls, with 95% intervals.

A few controls can be much riskier or safer than the contacts by luck of the draw. Both sides were
scored before it, so the controls' churn is scaled to the contacts' predicted risk.
"""

import math
from dataclasses import dataclass

import numpy as np
import pandas as pd

Z_95, Z_POWER_80 = 1.959964, 0.841621


@dataclass(frozen=True)
class Side:
    rows: pd.DataFrame  # churned, churn_probability and customer_value
    weights: np.ndarray  # how many contacts each row stands for

    def mean(self, column: str) -> float:
        return float(np.average(self.rows[column], weights=self.weights))

    @property
    def size(self) -> float:
        return float(self.weights.sum() ** 2 / np.square(self.weights).sum())

    @property
    def surprises(self) -> np.ndarray:
        """Each outcome, less what its predicted risk implies at this side's level of churn."""
        level = self.mean("churned") / self.mean("churn_probability")
        return (self.rows.churned - level * self.rows.churn_probability).to_numpy(float)


@dataclass(frozen=True)
class Effect:
    """Each is an estimate, then the low and high end of its interval."""

    customers_saved: np.ndarray
    save_rate: np.ndarray
    value_saved: np.ndarray


def estimate_effect(contact: Side, control: Side) -> Effect:
    scale = contact.mean("churn_probability") / control.mean("churn_probability")
    rates = np.array([contact.mean("churned"), control.mean("churned")])
    # The more of the outcomes the scores explain, the more each customer tells.
    noise = contact.surprises.var() / contact.rows.churned.var(ddof=0) if 0 < rates[0] < 1 else 1.0
    sizes = np.array([contact.size, control.size]) / max(noise, 0.5)

    (called, called_low, called_high), left_alone = wilson(rates[0], sizes[0]), wilson(rates[1], sizes[1])
    uncalled, uncalled_low, uncalled_high = (scale * left_alone).clip(max=1)
    # Newcombe's interval for a difference of rates holds up in small groups.
    below = math.hypot(uncalled - uncalled_low, called_high - called)
    above = math.hypot(uncalled_high - uncalled, called - called_low)
    saved = len(contact.rows) * (uncalled - called + np.array([0, -below, above]))

    churners = rates * sizes + 0.5
    ratio = np.divide(*(churners / (sizes + 0.5))) / scale
    spread = math.exp(Z_95 * math.sqrt((1 / churners - 1 / (sizes + 0.5)).sum()))
    saved_share = 1 - called / uncalled if uncalled else np.nan
    save_rate = np.array(
        [saved_share, np.fmin(saved_share, 1 - ratio * spread), np.fmax(saved_share, 1 - ratio / spread)]
    )
    return Effect(saved, save_rate, value_saved(contact, control, saved))


def value_saved(contact: Side, control: Side, saved: np.ndarray) -> np.ndarray:
    """Customers saved at a likely leaver's value, plus what the leavers' own values add, with its own noise."""
    risks = contact.rows.churn_probability
    usual = (contact.rows.customer_value * risks).sum(min_count=1) / risks.sum()
    contact_extra, control_extra = (
        (side.rows.customer_value - usual).fillna(0).to_numpy() * side.surprises for side in (contact, control)
    )
    estimate = usual * saved[0] + control.weights @ control_extra - contact_extra.sum()
    # A few controls seldom include one of the large accounts that make most of the noise.
    control_variance = np.square(control.weights).sum() * max(control_extra.var(), contact_extra.var())
    spread = Z_95 * math.sqrt(len(contact_extra) * contact_extra.var() + control_variance)
    reach = np.hypot(usual * (saved[1:] - saved[0]), spread)
    return np.array([estimate, estimate - reach[0], estimate + reach[1]])


def wilson(rate: float, size: float) -> np.ndarray:
    """The rate and its interval. SciPy's takes only whole counts."""
    pull = Z_95**2 / size
    half_width = Z_95 * math.sqrt((rate * (1 - rate) + pull / 4) / size)
    return np.array([rate, *((rate + pull / 2 + side * half_width) / (1 + pull) for side in (-1, 1))])


def controls_needed(rate: float, save_rate: float, controls_per_contact: float) -> int:
    lower = rate * (1 - save_rate)
    variance = rate * (1 - rate) + controls_per_contact * lower * (1 - lower)
    return min(math.ceil((Z_95 + Z_POWER_80) ** 2 * variance / (rate - lower) ** 2), 10**9)
