"""Labels as they would have been without contact.

If contact saves a share `s` of leavers, contacted customers who left at a rate `r` would have left at
`r / (1 - s)`. Enough of those who stayed are counted as churners to restore that rate, so the model
does not learn that the warning signs of rescued customers are harmless.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit

from churn_pipeline.model.additive import Additive
from churn_pipeline.model.learner import Encoder
from churn_pipeline.model.model import on_all_cores
from churn_pipeline.model.validation import has_both

MAX_SAVE_RATE = 0.9
PRIOR_SPREAD = 0.4  # how far, in log risk ratio, the assumed save rate may be off


@dataclass(frozen=True)
class Rescues:
    save_rate: float
    rescued: np.ndarray  # for each row: stayed, but counts as a churner


def find_rescues(rows: pd.DataFrame, features: pd.DataFrame, assumed_save_rate: float, uniform_rate: float) -> Rescues:
    """`rows` have `contact_days`, from the cutoff to the first contact before the window's end.

    All contacted rows must be sampled at one rate, whatever their label. Those with a sample_key below
    `uniform_rate` are a plain random sample.
    """
    encoder = Encoder.fit(features)
    matrix, churned = encoder.matrix(features), rows.churned.to_numpy("int8")
    contacted = rows.contact_days.notna().to_numpy()

    def fitted(chosen: np.ndarray, outcome: np.ndarray) -> np.ndarray:
        if not encoder.names or not has_both(outcome[chosen]):
            return np.full(chosen.sum(), outcome[chosen].mean())
        return expit(Additive(encoder.category_counts, 0.3).fit(matrix[chosen], outcome[chosen]).logits(matrix[chosen]))

    # A later contact reaches only those who are still there, so only the first month compares fairly.
    at_once = (rows.contact_days < 28).to_numpy()
    comparable = (at_once | ~contacted) & (rows.sample_key < uniform_rate).to_numpy()
    [propensity] = on_all_cores(lambda chosen: fitted(chosen, at_once.astype("int8")), [comparable])
    save_rate = estimate_save_rate(rows[comparable], at_once[comparable], propensity, assumed_save_rate)

    observed = np.zeros(len(rows))
    groups = [group for group in (at_once, contacted & ~at_once) if group.any()]
    for group, rates in zip(groups, on_all_cores(lambda chosen: fitted(chosen, churned), groups), strict=True):
        observed[group] = rates
    chance = observed * save_rate / ((1 - save_rate) * (1 - observed).clip(1e-9))
    coin = (rows.sample_key.to_numpy() * 2**20) % 1
    return Rescues(save_rate, contacted & (churned == 0) & (coin < chance))


def estimate_save_rate(rows: pd.DataFrame, contacted: np.ndarray, propensity: np.ndarray, assumed: float) -> float:
    """Compares customers who could have been on either side: controls, missed calls and the months
    before the campaign. The fewer they are, the more the assumed rate counts."""
    overlap = np.where(contacted, 1 - propensity, propensity)
    churned, prior = rows.churned.to_numpy(), np.log(1 - min(assumed, MAX_SAVE_RATE))
    log_ratio, variance = 0.0, 0.0
    for side, sign in ((contacted, 1), (~contacted, -1)):
        weights = overlap[side]
        if not weights @ churned[side] > 0:
            return float(1 - np.exp(prior))
        rate = np.average(churned[side], weights=weights)
        log_ratio += sign * np.log(rate)
        variance += np.square(weights * (churned[side] - rate)).sum() / (weights.sum() * rate) ** 2
    trust = PRIOR_SPREAD**2 / (PRIOR_SPREAD**2 + variance)
    return float(np.clip(1 - np.exp(trust * log_ratio + (1 - trust) * prior), 0, MAX_SAVE_RATE))
