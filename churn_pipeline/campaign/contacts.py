"""Past contacts: who had one, what it did, and how training allows for it.

Customers whom a call kept would teach the model that their warning signs are harmless. Contacted rows are
therefore resampled to the churn that they would have had without it. No label changes, and each row's
weight undoes the resampling, so validation sees customers just as they were observed.
"""

from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import expit

from churn_pipeline.campaign.effect import Estimate, believed_rate
from churn_pipeline.campaign.experiment import experiment_of, logged, own_draws
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.response import Response
from churn_pipeline.config import Campaign
from churn_pipeline.dates import DAY
from churn_pipeline.errors import TooLittleHistory
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.cohort import Cohorts
from churn_pipeline.history.definition import Dated
from churn_pipeline.history.history import History
from churn_pipeline.model.additive import Additive
from churn_pipeline.model.learner import Encoder
from churn_pipeline.model.threads import on_all_cores
from churn_pipeline.model.validation import has_both, thinned
from churn_pipeline.parallel import Executor
from churn_pipeline.training import CONTROL, MIN_CUSTOMERS, TrainingSet, slice_of

RELATIVE_RISKS = (0.2, 3)  # beyond these, a few rows would stand for too many
STRATUM_WIDTH = 0.5  # in log-odds
PILOT_FOLDS = 2


@dataclass(frozen=True)
class PastContacts:
    """As they were known at one cutoff."""

    logs: dict[str, pd.DataFrame]  # by source: customer_id, contacted_at, and in a draw the arm and its chance
    listed: pd.DataFrame  # the same, from the lists, where there is no log
    own: pd.DataFrame  # the lists' own draws
    experiment: TrainingSet | None = None  # the closed draws of both
    notes: tuple[str, ...] = ()

    @classmethod
    def before(cls, history: History, ledger: Ledger, cutoff: date) -> "PastContacts":
        logs, listed = _logs(history, cutoff), ledger.contacts(cutoff)
        # With no log of calls, the lists are the best account. A contact acts from the day after its date.
        listed = listed[["customer_id"]].assign(
            contacted_at=(listed.listed_on - DAY).clip(lower=listed.cutoff).astype("datetime64[us]"),
            arm=pd.Series(dtype="str"),
        )
        has_log = any(history.sources[name].config.control is None for name in logs)
        return cls(
            logs,
            listed if history.project.config.churn.is_dated and not has_log else listed[:0],
            own_draws(history, ledger, cutoff),
        )

    @property
    def made(self) -> pd.DataFrame:
        """The contacts themselves: a hold-out is none."""
        rows = pd.concat([self.listed, *self.logs.values()], ignore_index=True)
        return rows[rows.arm != CONTROL]

    @property
    def first_day(self) -> date:
        return made.contacted_at.min().date() if len(made := self.made) else date.max

    def tested(self, plan: FeaturePlan, executor: Executor) -> "PastContacts":
        """With the experiment. A log whose arms were not alike beforehand becomes a plain log of contacts."""
        experiment, faults = experiment_of(plan, self.own, self.logs, executor)
        plain = {name: (rows := self.logs[name])[rows.arm != CONTROL].assign(arm=None) for name in faults}
        return replace(self, logs=self.logs | plain, experiment=experiment, notes=tuple(faults.values()))

    def marked(self, training: TrainingSet, cohorts: Cohorts) -> TrainingSet:
        """With each row's arm if it was in an experiment, and else the day of any contact."""
        rows, keys, made = training.rows, ["customer_id", "cutoff"], self.made
        made = made.astype({"customer_id": rows.customer_id.dtype, "arm": "str"}).sort_values(["contacted_at", "arm"])
        if not isinstance(cohorts.definition, Dated):
            return _labelled(training, made) if len(made) else training
        if len(self.own):
            rows = rows.assign(arm=rows[keys].merge(self.own, "left", keys).arm)
        ends = rows.cutoff.map({pd.Timestamp(each.cutoff): pd.Timestamp(each.ends) for each in training.windows})
        if len(drawn := made[made.arm.notna()]):
            reached = _reached(rows[rows.arm.isna()].assign(ends=ends), drawn, cohorts)
            rows = rows.assign(arm=rows.arm.astype("str").fillna(reached.arm), exposure=reached.exposure)
            rows = rows.fillna({"exposure": 1})
        if len(plain := made[made.arm.isna()]):
            ordered = rows[keys].astype({"cutoff": "datetime64[us]"}).sort_values("cutoff", kind="stable")
            first = pd.merge_asof(
                ordered, plain, left_on="cutoff", right_on="contacted_at", by="customer_id", direction="forward"
            ).set_axis(ordered.index)
            days = (first.contacted_at - first.cutoff).dt.days.reindex(rows.index)
            is_inside = rows.arm.isna() & (days < (ends - rows.cutoff).dt.days)
            rows = rows.assign(contact_day=days.where(is_inside).astype(float))
        return replace(training, rows=rows)


def _labelled(training: TrainingSet, made: pd.DataFrame) -> TrainingSet:
    """With no dates and no draw, only those left alone show the risk without contact."""
    rows, arms = training.rows, made.drop_duplicates("customer_id").set_index("customer_id").arm
    is_alone = ~rows.customer_id.isin(arms.index[arms.isna()]).to_numpy()
    if not has_both(rows.churned.to_numpy()[is_alone], MIN_CUSTOMERS):
        raise TooLittleHistory(
            "Too few customers were left alone to learn the risk without an offer. Set `control` if the offers were "
            "drawn at random. To learn the risk with them, remove `offer` and list its column under `ignore`."
        )
    return replace(training, rows=rows.assign(arm=rows.customer_id.map(arms))).take(np.flatnonzero(is_alone))


def _reached(rows: pd.DataFrame, drawn: pd.DataFrame, cohorts: Cohorts) -> pd.DataFrame:
    """For the rows whose window overlaps that of a draw: the arm, and how much of its effect falls on the row.

    A draw on the 25th acts mostly on the next month. An ending has all of the effect or none, by its day.
    """
    days = drawn.contacted_at.dt.normalize()
    ends = {day: pd.Timestamp(cohorts.definition.churn.window_at(day.date()).ends) for day in days.unique()}
    draws = drawn[["customer_id", "arm"]].assign(begins=days, acts_until=days.map(ends))
    pairs = rows[["customer_id", "cutoff", "ends"]].reset_index(names="row").merge(draws)
    length, first, last = ((pairs[each] - pairs.cutoff).dt.days for each in ("ends", "begins", "acts_until"))
    pairs = pairs.assign(first=first, last=last, share=(last.clip(upper=length) - first.clip(lower=0)) / length)
    pairs = pairs[pairs.share > 0]
    if len(pairs) and isinstance(cohorts.definition, Dated) and cohorts.definition.event_is_churn:
        ended = rows.loc[pairs.row.unique()]
        days = pairs.row.map(pd.Series(cohorts.event_days(ended), ended.index))
        pairs = pairs.assign(
            share=pairs.share.mask(days.notna(), 1.0 * days.between(pairs["first"], pairs["last"], "left"))
        )
    by_row = pairs.sort_values("share", kind="stable").groupby("row")
    return pd.DataFrame({"arm": by_row.arm.last(), "exposure": by_row.share.sum().clip(upper=1)})


def _logs(history: History, cutoff: date) -> dict[str, pd.DataFrame]:
    return {
        name: logged(history, source, cutoff)
        for name, source in history.sources.items()
        if source.config.kind == "contacts" or source.config.offer
    }


def last_contacts(contacts: PastContacts, ledger: Ledger, cutoff: date) -> pd.Series:
    """By customer id, the latest contact before the cutoff, logged or listed."""
    listed = ledger.contacts(cutoff).rename(columns={"cutoff": "contacted_at"})
    rows = pd.concat([listed, *(each[each.arm != CONTROL] for each in contacts.logs.values())])
    return rows[rows.contacted_at < pd.Timestamp(cutoff)].groupby("customer_id").contacted_at.max()


def in_cooldown(latest: pd.Series, campaign: Campaign, cutoff: date) -> pd.Series:
    """Those of `last_contacts` that are too recent for another."""
    return latest[latest > pd.Timestamp(campaign.cooldown.before(cutoff))] if campaign.cooldown else latest[:0]


def risks_before_draw(pilot: "Pilot", experiment: TrainingSet) -> TrainingSet:
    """Gives each draw a risk without contact, from models that saw nothing of its customer, unless a list did."""
    rows = experiment.rows
    if rows.risk.notna().all():
        return experiment
    predicted = pilot.untreated(experiment.features, rows.bucket.to_numpy()[: len(experiment.features)])
    return replace(experiment, rows=rows.assign(risk=rows.risk.fillna(pd.Series(predicted)).fillna(predicted.mean())))


def without_contact(pilot: "Pilot", response: Response, cohorts: Cohorts) -> tuple[TrainingSet, float]:
    """The rows resampled to their risk without contact, and the mean save rate behind that: NaN if nobody had any."""
    training, rows = pilot.training, pilot.training.rows
    is_drawn, is_logged = _got_offer(rows), rows.contact_day.notna().to_numpy()
    if not (is_drawn | is_logged).any():
        return training, np.nan
    observed, untreated = np.full(len(rows), 0.5), np.full(len(rows), 0.5)
    if is_drawn.any():
        features = training.features[is_drawn]
        risk = pilot.untreated(features, rows.bucket.to_numpy()[is_drawn]) if response.varies else observed[is_drawn]
        ratios = response.relative_risk(rows.arm[is_drawn], features, risk).clip(*RELATIVE_RISKS)
        # The pilot does not know how much of its effect each row had, and so gives their average.
        exposure = rows.exposure[is_drawn].to_numpy()
        average = (ratios[:, None] ** np.quantile(exposure, np.arange(0.05, 1, 0.1))).mean(axis=1)
        untreated[is_drawn] = pilot.risk(is_drawn) / average
        observed[is_drawn] = (untreated[is_drawn] * ratios**exposure).clip(max=0.97)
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


def _got_offer(rows: pd.DataFrame) -> np.ndarray:
    return (rows.arm.notna() & (rows.arm != CONTROL)).to_numpy()


def _resampled(training: TrainingSet, observed: np.ndarray, relative_risk: np.ndarray) -> TrainingSet:
    """Importance resampling, which works for estimators that take no weights too."""
    rows = training.rows
    expected = np.where(rows.churned == 1, 1 / relative_risk, (1 - observed / relative_risk) / (1 - observed))
    copies = np.floor(expected + (rows.sample_key.to_numpy() * 2**20) % 1).astype(int)
    weight = rows.weight / np.where(expected < 1, expected, copies)
    weighted = replace(training, rows=rows.assign(weight=weight, relative_risk=relative_risk))
    return weighted.take(np.repeat(np.arange(len(rows)), copies))


@dataclass
class Pilot:
    """Quick additive models of the training rows, which cost nothing until they are asked."""

    training: TrainingSet

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder.fit(self.training.features)

    @cached_property
    def matrix(self) -> np.ndarray:
        return self.encoder.matrix(self.training.features)

    @cached_property
    def churned(self) -> np.ndarray:
        return self.training.rows.churned.to_numpy("int8")

    @property
    def offset(self) -> float:
        return np.log(self.training.rates[0] / self.training.rates[1])

    @cached_property
    def _by_fold(self) -> list[Additive]:
        """Their last column says who was contacted."""
        rows = self.training.rows
        matrix = np.column_stack([self.matrix, _got_offer(rows) | rows.contact_day.notna().to_numpy()])
        folds = slice_of(rows.bucket.to_numpy(), PILOT_FOLDS)
        return on_all_cores(
            lambda some: Additive([*self.encoder.category_counts, 0]).fit(matrix[some], self.churned[some]),
            [thinned(np.flatnonzero(folds != fold)) for fold in range(PILOT_FOLDS)],
        )

    def untreated(self, features: pd.DataFrame, buckets: np.ndarray) -> np.ndarray:
        """The risk of any rows without contact, out of fold."""
        matrix, folds = np.column_stack([self.encoder.matrix(features), 0 * buckets]), slice_of(buckets, PILOT_FOLDS)
        logits = np.empty(len(buckets))
        for fold, model in enumerate(self._by_fold):
            logits[folds == fold] = model.logits(np.asfortranarray(matrix[folds == fold]))
        return expit(logits + self.offset)

    def risk(self, chosen: np.ndarray) -> np.ndarray:
        """Of the chosen rows, as they were treated."""
        return expit(self._logits(chosen, self.churned) + self.offset).clip(0.001, 0.97)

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
