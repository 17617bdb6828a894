"""Calibration against simulations whose true risks are known."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn import metrics as reference
from tables import contest, project_with, training_table

from churn_pipeline.model import metrics
from churn_pipeline.model.calibration import Calibration, Predictions, fit_slope


def level_misses(factors, span, customers=3000, runs=12):
    """Forecast over true churn. `factors` multiply each month's hazard, up to the end of the scored window."""
    misses = []
    for seed in range(runs):
        random = np.random.default_rng(seed)
        # Whoever leaves is replaced by someone alike, so windows that overlap share their leavers.
        signs = random.normal(size=customers)
        hazards = (0.02 * np.exp(0.7 * signs - 0.25))[:, None] * factors
        left, scored = random.random(hazards.shape) < hazards, len(factors) - span
        months = np.arange(scored - span + 1)
        churned = np.concatenate([left[:, month : month + span].any(axis=1) for month in months])
        past = Predictions(np.tile(0.75 * signs, len(months)), churned * 1.0, np.repeat(months, customers), span)
        truth = 1 - (1 - hazards[:, scored:]).prod(axis=1)
        misses.append(Calibration.for_month(scored, 1.0, past)(0.75 * signs).mean() / truth.mean())
    return np.array(misses)


@pytest.mark.parametrize("span", [1, 3])
def test_a_doubling_is_followed_once_two_windows_have_closed(span):
    misses = level_misses(np.array([1.0] * 14 + [2.0] * (2 * span + 1)), span)
    assert np.median(np.abs(misses - 1)) < 0.1 and np.mean(np.abs(misses - 1) < 0.15) >= 0.75


def test_steady_churn_is_averaged_and_not_chased():
    misses = level_misses(np.ones(18), 1)
    assert np.sqrt(np.mean((misses - 1) ** 2)) < 0.07  # one month's count alone is off by 0.13


@pytest.mark.parametrize(("customers", "span"), [(40, 1), (83, 1), (83, 3)])
def test_rare_churn_among_few_customers_is_not_overstated(customers, span):
    assert level_misses(np.ones(25), span, customers, runs=60).mean() == pytest.approx(1, abs=0.07)


def test_a_yearly_peak_is_expected_and_not_carried_on():
    factors = np.where(np.arange(26) % 12 == 0, 2.5, 1.0)
    assert np.median(level_misses(factors[:25], 1)) > 0.8 and np.median(level_misses(factors, 1)) < 1.15


@pytest.mark.parametrize(("rows", "low", "high"), [(30_000, 0.67, 0.74), (40, 0.8, 1.1)])
def test_the_slope_moves_as_far_as_the_evidence_goes(rows, low, high):
    random = np.random.default_rng(0)
    logits, months = random.normal(size=rows), np.arange(rows) % 3
    churned = random.random(rows) < expit(0.7 * logits - 2 + months)
    assert low < fit_slope(Predictions(logits - 2 * months, churned * 1.0, months)) < high


@pytest.mark.parametrize(
    ("slopes", "rows", "expected"), [([0.6, 1.6], 30_000, 0.8), ([1.3, 1.3], 30_000, 1), ([1.0] * 8, 2000, 0.97)]
)
def test_a_timid_month_does_not_excuse_one_that_was_too_sure(slopes, rows, expected):
    found = []
    for seed in range(10):
        random = np.random.default_rng(seed)
        logits, months = random.normal(size=rows), np.arange(rows) % len(slopes)
        churned = random.random(rows) < expit(np.array(slopes)[months] * logits - 2)
        found.append(fit_slope(Predictions(logits, churned * 1.0, months), steepest=1))
    assert np.mean(found) == pytest.approx(expected, abs=0.06)


def test_a_selected_model_follows_a_jump_that_its_backtest_could_not_know(tmp_path):
    random = np.random.default_rng(0)
    features = pd.DataFrame(random.normal(size=(18_000, 2)), columns=["a", "b"])
    truth = expit(-3 + 0.8 * features.a) * np.where(features.index >= 15_000, 2, 1)
    table = training_table(features, random.random(18_000) < truth, months=12)
    result = contest(project_with(tmp_path), replace(table, cutoff=date(2025, 2, 1)))
    assert result.model.risk(features, np.zeros(18_000)).mean() == pytest.approx(truth[15_000:].mean(), rel=0.15)
    is_first = (table.rows.cutoff.iloc[result.reporting] == "2024-12-01").to_numpy()
    assert result.risks[result.model.name][is_first].mean() < 0.7 * truth[15_000:].mean()


def test_metrics_equal_those_of_scikit_learn():
    random = np.random.default_rng(0)
    risk, weight = random.random(500).round(1).clip(0.05, 0.95), random.random(500)
    rows = training_table(pd.DataFrame({"a": risk}), random.random(500) < risk).rows.assign(weight=weight)
    for own, theirs in {
        metrics.auc: reference.roc_auc_score,
        metrics.average_precision: reference.average_precision_score,
        metrics.brier: reference.brier_score_loss,
        metrics.log_loss: reference.log_loss,
    }.items():
        assert own(rows, risk) == pytest.approx(theirs(rows.churned, risk, sample_weight=weight))
