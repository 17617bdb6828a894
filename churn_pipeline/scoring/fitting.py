"""From a cutoff's inputs to a chosen model, the effects of its offers and the policy that makes the list."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import pandas as pd

from churn_pipeline.campaign.allocation import Policy
from churn_pipeline.campaign.backtest import Backtest
from churn_pipeline.campaign.contacts import Pilot, risks_before_draw, without_contact
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.response import Response, learn_response
from churn_pipeline.campaign.rules import all_rules, mentioned
from churn_pipeline.config import Campaign
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import REASON_FACTS
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.model import metrics
from churn_pipeline.model.model import Model
from churn_pipeline.model.selection import Selection, choose_features, select_model
from churn_pipeline.model.threads import one_thread_each
from churn_pipeline.model.user_code import user_metrics
from churn_pipeline.model.validation import Evaluator
from churn_pipeline.parallel import Executor, locally, meanwhile
from churn_pipeline.scoring.inputs import Inputs
from churn_pipeline.scoring.scratch import Scratch
from churn_pipeline.training import Base, TrainingSet


@dataclass(frozen=True)
class Trained:
    inputs: Inputs
    training: TrainingSet  # resampled to the risk without contact
    evaluator: Evaluator
    selection: Selection
    policy: Policy | None
    backtest: Backtest | None
    response: Response
    evidence: dict[str, pd.DataFrame]  # tables of what past tests showed
    contact_save_rate: float
    evidence_notes: list[str]
    scratch: Scratch  # with the base's rows and features

    @property
    def model(self) -> Model:
        return self.selection.model

    @cached_property
    def held_out(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The validation rows that had no say in the choice, and the winner's risks for them."""
        rows = self.evaluator.at_full_size(self.training.rows.iloc[self.selection.reporting])
        return rows, self.selection.risks[self.model.name]

    @cached_property
    def auc_if_weak(self) -> float | None:
        return None if metrics.beats_chance(*self.held_out) else metrics.auc(*self.held_out)

    def notes(self) -> Iterator[str]:
        yield from self.inputs.contacts.notes
        yield from self.evidence_notes
        if self.selection.validation != "rolling" and self.training.windows:
            yield "The history is too short to validate forward in time, so folds of customers were used. Expect less."
        if self.auc_if_weak is not None:
            yield f"Warning: the model validates no better than chance (AUC {self.auc_if_weak:.2f}). Add sources."
        if self.inputs.base.is_training_data:
            yield "Every row has a label, so those who have not churned were scored, over the label's own period."
        if abs(self.contact_save_rate) > 0.01:
            yield "Training allowed for past contacts, so each risk is the risk without a call."


@one_thread_each()
def train(inputs: Inputs, ledger: Ledger, scratch: Scratch, executor: Executor = locally) -> Trained:
    project, base, campaign = inputs.plan.history.project, inputs.base, inputs.plan.history.project.config.campaign
    assumed = _assumed_rates(campaign, ledger) if campaign else {}
    response = Response({name: SaveRate.assuming(rate) for name, rate in assumed.items()})
    evidence: dict[str, pd.DataFrame] = {}
    pilot = Pilot(inputs.training)
    if experiment := inputs.contacts.experiment:
        experiment = risks_before_draw(pilot, experiment)
        response, evidence = learn_response(experiment, assumed, inputs.training, inputs.plan.features)
    training, contact_save_rate = without_contact(pilot, response, inputs.sample.cohorts)
    notes = list(_evidence_notes(campaign, response)) if campaign else []
    if not campaign or campaign.save_rate != "measured":
        response = Response({name: SaveRate(rate, rate) for name, rate in assumed.items()})
    policy = Policy(campaign, [response.rates[name] for name in assumed]) if campaign else None
    backtest = Backtest.of_best_offer(policy, inputs.terms, pilot, base.size) if policy and inputs.terms else None
    evaluator = Evaluator(backtest, base.size, user_metrics(project), min(training.rates))
    # Choosing features and fitting leave cores idle, and on a cluster all the workers.
    shards = all_shards(inputs.plan.history.shards)
    with meanwhile(lambda: executor(partial(_write_rows, base, scratch), shards)) as written:
        encoder = choose_features(training)
        written()
    learned = [*encoder.names, *(inputs.forecaster.names if inputs.forecaster else ()), *response.features]
    for_rules = mentioned(inputs.plan.everything, *all_rules(campaign)) if campaign else []
    names = list(dict.fromkeys([*learned, REASON_FACTS, *for_rules]))
    job = partial(_write_features, inputs.plan.for_scoring(names), names, scratch)
    with meanwhile(lambda: executor(job, shards)) as written:
        selection = select_model(project, training, encoder, evaluator, base.is_training_data)
        written()
    return Trained(
        inputs, training, evaluator, selection, policy, backtest, response, evidence, contact_save_rate, notes, scratch
    )


def _write_rows(base: Base, scratch: Scratch, shard: Shard) -> None:
    scratch.write("base", shard, base.of_shard(shard))


def _write_features(plan: FeaturePlan, names: list[str], scratch: Scratch, shard: Shard) -> None:
    if len(rows := scratch.read("base", shard).to_pandas()):
        scratch.write("features", shard, plan.compute_shard(names, (shard, rows)))


def _assumed_rates(campaign: Campaign, ledger: Ledger) -> dict[str, float]:
    rates = {}
    for name, offer in campaign.all_offers.items():
        last = None if campaign.offers else ledger.last_assumed_rate
        if (rate := last if offer.assumed_save_rate is None else offer.assumed_save_rate) is None:
            raise ChurnError(
                'campaign.save_rate is "measured", but no rate is given to start from. Add the one to use '
                "until the evidence says otherwise, such as assumed_save_rate = 0.3."
            )
        rates[name] = rate
    return rates


def _evidence_notes(campaign: Campaign, response: Response) -> Iterator[str]:
    untested = [name for name in campaign.offers if name not in response.tested]
    if untested and (others := [arm for arm in response.tested if arm not in campaign.offers]):
        yield (
            f"Nothing is known yet of {', '.join(untested)}, and past tests of `{'`, `'.join(others)}` go unused. "
            "If one of these offers was tested under that name, give it the name."
        )
    if campaign.save_rate == "measured" and response.tested and not response.segments:
        yield (
            f"The tests so far, in which {response.leaver_count:,} customers left, name no group that responds "
            "differently, so the list leans on each offer's average. Finding such groups takes 1,000 leavers or more."
        )
    if campaign.save_rate != "measured" and response.segments:
        yield 'Past tests show that contact works better for some. Set save_rate = "measured" to rank by that.'
