"""Past contacts: who had one, what it did, and how training allows for it.

Customers whom a call kept would teach the model that their warning signs are harmless. Contacted rows are
therefore resampled to the churn that they would have had without it. No label changes, and each row's
weight undoes the resampling, so validation sees customers just as they were observed.
"""

from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from churn_pipeline.campaign.effect import Comparison, Estimate, believed_rate
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.dates import DAY
from churn_pipeline.engine import connect, fetch
from churn_pipeline.history.cohort import Cohorts
from churn_pipeline.history.definition import Dated
from churn_pipeline.history.history import History
from churn_pipeline.model.additive import Additive
from churn_pipeline.model.learner import Encoder
from churn_pipeline.model.model import on_all_cores
from churn_pipeline.model.validation import has_both, thinned
from churn_pipeline.training import CONTROL, TrainingSet

RELATIVE_RISKS = (0.2, 3)  # beyond these, a few rows would stand for too many
STRATUM_WIDTH = 0.5  # in log-odds
NO_CONTACTS = "select ''::varchar as customer_id, null::timestamp as contacted_at limit 0"


@dataclass(frozen=True)
class PastContacts:
    """As they were known at one cutoff."""

    dated: pd.DataFrame  # customer_id and contacted_at
    experiment: pd.DataFrame  # closed random draws: a training set's keys, stratum, arm and chance, and `risk`

    @classmethod
    def before(cls, history: History, ledger: Ledger, cutoff: date) -> "PastContacts":
        dated = logged_contacts(history, cutoff)
        if history.project.config.churn.is_dated and not history.of_kind("contacts"):
            # With no log, the lists are the best account. A contact acts from the day after its date.
            listed = ledger.contacts(cutoff)
            dated = listed[["customer_id"]].assign(
                contacted_at=(listed.listed_on - DAY).clip(lower=listed.cutoff).astype("datetime64[us]")
            )
        return cls(dated, _own_experiment(history, ledger, cutoff))

    @property
    def first_day(self) -> date:
        return self.dated.contacted_at.min().date() if len(self.dated) else date.max

    def marked(self, training: TrainingSet) -> TrainingSet:
        """With each row's arm if it was in an experiment, and else the day of any contact."""
        rows, keys = training.rows, ["customer_id", "cutoff"]
        if len(self.experiment):
            drawn = rows[keys].merge(self.experiment, "left", keys)
            rows = rows.assign(arm=drawn.arm, chance=drawn.chance, stratum=drawn.stratum)
        if len(self.dated):
            ends = {pd.Timestamp(window.cutoff): pd.Timestamp(window.ends) for window in training.windows}
            ordered = rows[keys].astype({"cutoff": "datetime64[us]"}).sort_values("cutoff", kind="stable")
            contacts = self.dated.astype({"customer_id": rows.customer_id.dtype}).sort_values("contacted_at")
            first = pd.merge_asof(
                ordered, contacts, left_on="cutoff", right_on="contacted_at", by="customer_id", direction="forward"
            ).set_axis(ordered.index)
            days = (first.contacted_at - first.cutoff).dt.days.where(first.contacted_at < first.cutoff.map(ends))
            rows = rows.assign(contact_day=days.where(rows.arm.isna()).astype(float))
        return replace(training, rows=rows)


def logged_contacts(history: History, cutoff: date) -> pd.DataFrame:
    selects = [
        f"select _customer as customer_id, _time as contacted_at from ({part.sql}) where _visible_at < $1"
        for source in history.of_kind("contacts")
        for part in history.streams[source.key].parts
    ]
    with connect(history.project) as db:
        return fetch(db, " union all ".join(selects), [cutoff]) if selects else fetch(db, NO_CONTACTS)


def cooling_down(history: History, ledger: Ledger, cutoff: date) -> pd.Series:
    """By customer id, the reason why they were contacted too recently."""
    campaign = history.project.config.campaign
    if not campaign or not campaign.cooldown:
        return pd.Series(dtype="str")
    listed = ledger.contacts(cutoff).rename(columns={"cutoff": "contacted_at"})
    latest = pd.concat([logged_contacts(history, cutoff), listed]).groupby("customer_id").contacted_at.max()
    recent = latest[latest > pd.Timestamp(campaign.cooldown.before(cutoff))]
    return recent.dt.strftime("cooldown: last contact %Y-%m-%d").astype("str")


def as_experiment(assigned: pd.DataFrame) -> pd.DataFrame:
    """Assignments, with the columns that a `Comparison` reads. Only rows drawn at one chance compare."""
    is_control, offer = assigned.action == "control", assigned.offer.fillna("offer")
    return assigned.assign(
        arm=offer.mask(is_control, CONTROL),
        chance=assigned.control_share.where(is_control, 1 - assigned.control_share),
        stratum=assigned.run_id + " " + offer + " " + assigned.control_share.astype("str"),
        risk=assigned.churn_probability,
    )


def _own_experiment(history: History, ledger: Ledger, cutoff: date) -> pd.DataFrame:
    churn = history.project.config.churn
    drawn = as_experiment(ledger.randomised(churn, cutoff))[
        ["customer_id", "cutoff", "stratum", "arm", "chance", "risk"]
    ]
    drawn = drawn[drawn.cutoff.dt.day == cutoff.day]
    if drawn.empty or not churn.is_dated:
        return drawn[:0].assign(churned=0.0)
    windows = [churn.window_at(each.date()) for each in sorted(drawn.cutoff.unique())]
    return Cohorts.of(history, windows, cutoff).rows_among(drawn).merge(drawn).dropna(subset="churned")


def without_contact(training: TrainingSet, contacts: PastContacts, cohorts: Cohorts) -> tuple[TrainingSet, float]:
    """The rows resampled to their risk without contact, and the mean save rate behind that: NaN if nobody had any."""
    rows = training.rows
    is_drawn, is_logged = (rows.arm.notna() & (rows.arm != CONTROL)).to_numpy(), rows.contact_day.notna().to_numpy()
    if not (is_drawn | is_logged).any():
        return training, np.nan
    pilot = _Pilot(training)
    observed, untreated = np.full(len(rows), 0.5), np.full(len(rows), 0.5)
    if is_drawn.any():
        comparison = Comparison.of(contacts.experiment)
        rate = believed_rate(comparison.save_rate(), None) if len(comparison.rows) else 0.0
        observed[is_drawn] = pilot.risk(is_drawn)
        untreated[is_drawn] = observed[is_drawn] / max(1 - rate, RELATIVE_RISKS[0])
    if is_logged.any() and isinstance(cohorts.definition, Dated):
        is_churn = cohorts.definition.event_is_churn
        strata = pilot.strata(~is_drawn, is_logged)
        ratio = _log_hazard_ratio(training.take(np.flatnonzero(~is_drawn)), strata, cohorts)
        # Callers may know of trouble that the data do not show, so a log is never taken to show harm.
        benefit = max(0.0, believed_rate(replace(ratio, value=-ratio.value) if is_churn else ratio, assumed=0.0))
        observed[is_logged] = risk = pilot.risk(is_logged)
        untreated[is_logged] = 1 - (1 - risk) ** np.exp(benefit) if is_churn else risk ** np.exp(-benefit)
    relative = (observed / untreated.clip(max=np.maximum(observed, 0.98))).clip(*RELATIVE_RISKS)
    contacted = (is_drawn | is_logged) * rows.weight.to_numpy()
    return _resampled(training, observed, relative), float(
        1 - contacted @ observed / (contacted @ (observed / relative))
    )


def _resampled(training: TrainingSet, observed: np.ndarray, relative_risk: np.ndarray) -> TrainingSet:
    """Importance resampling, which works for estimators that take no weights too."""
    rows = training.rows
    expected = np.where(rows.churned == 1, 1 / relative_risk, (1 - observed / relative_risk) / (1 - observed))
    copies = np.floor(expected + (rows.sample_key.to_numpy() * 2**20) % 1).astype(int)
    weight = rows.weight / np.where(expected < 1, expected, copies)
    weighted = replace(training, rows=rows.assign(weight=weight, relative_risk=relative_risk))
    return weighted.take(np.repeat(np.arange(len(rows)), copies))


class _Pilot:
    """Quick additive models of the training rows."""

    def __init__(self, training: TrainingSet) -> None:
        self.encoder = Encoder.fit(training.features)
        self.matrix, self.churned = self.encoder.matrix(training.features), training.rows.churned.to_numpy("int8")
        self.offset = np.log(training.rates[0] / training.rates[1])

    def risk(self, chosen: np.ndarray) -> np.ndarray:
        """Of the chosen rows, as they were treated."""
        [logits] = on_all_cores(lambda outcome: self._logits(chosen, outcome), [self.churned])
        return expit(logits + self.offset).clip(0.001, 0.97)

    def strata(self, chosen: np.ndarray, contacted: np.ndarray) -> np.ndarray:
        """Groups of the chosen rows that are alike in risk and in their propensity to be contacted."""
        scores = on_all_cores(lambda outcome: self._logits(chosen, outcome), [self.churned, contacted.astype("int8")])
        return np.unique((np.clip(scores, -5, 5) / STRATUM_WIDTH).round(), axis=1, return_inverse=True)[1].ravel()

    def _logits(self, chosen: np.ndarray, outcome: np.ndarray) -> np.ndarray:
        some = thinned(np.flatnonzero(chosen))
        if not self.encoder.names or not has_both(outcome[some]):
            return np.full(chosen.sum(), np.log((outcome[some].sum() + 0.5) / ((1 - outcome[some]).sum() + 0.5)))
        return Additive(self.encoder.category_counts).fit(self.matrix[some], outcome[some]).logits(self.matrix[chosen])


def _log_hazard_ratio(training: TrainingSet, strata: np.ndarray, cohorts: Cohorts) -> Estimate:
    """Of the deciding event, after a contact against before or without one.

    A piecewise exponential model with a time-varying exposure, so each day compares only customers who were
    still there on it. Crediting a contact with the days before it would be immortal time bias.
    """
    rows, event_days = training.rows, cohorts.event_days(training.rows)
    months, cutoffs = pd.factorize(rows.cutoff)
    lengths = rows.cutoff.map({pd.Timestamp(w.cutoff): (w.ends - w.cutoff).days for w in training.windows}).to_numpy()
    has_event, weight = ~np.isnan(event_days), rows.weight.to_numpy()
    leaves = np.where(has_event, event_days + 1, lengths).astype(int)  # the first day no longer at risk
    switches = np.fmin(rows.contact_day.to_numpy() + 1, leaves).astype(int)

    steps, events = np.zeros((2, strata.max() + 1, len(cutoffs), 2, lengths.max() + 1))
    for exposed, first, last in ((0, 0 * leaves, switches), (1, switches, leaves)):
        groups: Any = (strata, months, exposed)
        np.add.at(steps, (*groups, first), weight)
        np.add.at(steps, (*groups, last), -weight)
    np.add.at(events, (strata, months, 1 * (switches < leaves), leaves - 1), weight * has_event)
    at_risk = steps.cumsum(axis=-1)
    cells = np.nonzero((at_risk > 1e-6) & events.any(axis=(0, 1, 2)))
    if not cells[2].any():
        return Estimate(0.0, np.inf)
    factors = [sparse.eye_array(events.shape[axis], format="csr")[cells[axis]] for axis in (0, 1, 3)]
    design = sparse.hstack([*factors, sparse.csr_array(cells[2][:, None] * 1.0)], "csr")
    estimate = _poisson_regression(design, events[cells], at_risk[cells])
    # Sampling weights, and windows that overlap, count an event more than once.
    repeats = np.average(weight[has_event], weights=weight[has_event]) * max(1, lengths.mean() / 30.5)
    return replace(estimate, error=estimate.error * repeats**0.5)


def _poisson_regression(design: sparse.csr_array, events: np.ndarray, exposure: np.ndarray) -> Estimate:
    """The last coefficient, by Newton's method. scikit-learn's gives no standard error."""
    coefficients, ridge = np.zeros(design.shape[1]), 0.1
    for _ in range(50):
        expected = exposure * events.sum() / exposure.sum() * np.exp(design @ coefficients)
        hessian = (design.T @ design.multiply(expected[:, None])).toarray() + ridge * np.eye(len(coefficients))
        step = np.linalg.solve(hessian, design.T @ (events - expected) - ridge * coefficients)
        coefficients += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-6:
            break
    return Estimate(round(coefficients[-1], 6), round(np.sqrt(np.linalg.inv(hessian)[-1, -1]), 6))
