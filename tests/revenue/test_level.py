"""The level of coming months, from counts whose true rate is known."""

import numpy as np
import pytest
from scipy.special import expit, logit

from churn_pipeline.revenue.level import Level, Misses, logit_misses


def next_rate(rates, customers, seed):
    """Where the model expects 2% in every month."""
    months = np.repeat(np.arange(len(rates)), customers)
    happened = np.random.default_rng(seed).random(len(months)) < rates[months]
    _, misses, variances = logit_misses(np.full(len(months), logit(0.02)), happened, np.ones(len(months)), months)
    return expit(logit(0.02) + Level.after(Misses(np.arange(-len(rates), 0), misses, variances), 1).mean[0])


def test_about_one_ending_a_month_is_not_overstated():
    assert np.mean([next_rate(np.full(36, 0.01), 100, seed) for seed in range(30)]) == pytest.approx(0.01, rel=0.12)


def test_a_lasting_jump_is_followed():
    assert next_rate(np.repeat([0.02, 0.04], [24, 4]), 5000, seed=0) == pytest.approx(0.04, rel=0.15)
