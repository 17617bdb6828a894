"""The level of coming months, from counts whose true rate is known."""

import numpy as np
import pytest
from scipy.special import expit, logit

from churn_pipeline.model.level import Level, Outcomes
from churn_pipeline.revenue.curves import COMING_MONTHS


def next_rate(rates, customers, seed):
    """Where the model expects 2% in every month."""
    months = np.repeat(np.arange(len(rates)), customers)
    happened = np.random.default_rng(seed).random(len(months)) < rates[months]
    outcomes = Outcomes(np.full(len(months), logit(0.02)), happened, months)
    return expit(logit(0.02) + Level.of_odds(outcomes, np.arange(-len(rates), 0), 1, COMING_MONTHS).mean[0])


def test_about_one_ending_a_month_is_not_overstated():
    assert np.mean([next_rate(np.full(36, 0.01), 100, seed) for seed in range(30)]) == pytest.approx(0.01, rel=0.12)


def test_a_lasting_jump_is_followed():
    assert next_rate(np.repeat([0.02, 0.04], [24, 4]), 5000, seed=0) == pytest.approx(0.04, rel=0.15)


def test_a_tenfold_jump_on_a_small_base_is_not_overshot():
    rates = np.repeat([0.02, 0.2], [24, 3])
    assert np.mean([next_rate(rates, 100, seed) for seed in range(8)]) == pytest.approx(0.2, rel=0.3)
