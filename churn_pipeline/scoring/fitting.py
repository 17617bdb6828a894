"""From a cutoff's history to a chosen model, with the tables that show how good it is."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.campaign.allocation import Backtest, Policy
from churn_pipeline.campaign.contacts import PastContacts, Pilot, risks_before_draw, without_contact
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.response import Response, learn_response
from churn_pipeline.campaign.rules import Rules, mentioned, money_rules
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.config import Campaign
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.cohort import Sample, choose_rows
from churn_pipeline.history.history import History
from churn_pipeline.model import metrics
from churn_pipeline.model.model import Model
from churn_pipeline.model.reasons import importance
from churn_pipeline.model.selection import select_model
from churn_pipeline.model.user_code import user_metrics
from churn_pipeline.model.validation import Evaluator
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.revenue.forecast import Forecaster, learn_revenue
from churn_pipeline.revenue.past import amount_problems
from churn_pipeline.scoring.yardsticks import leaderboard
from churn_pipeline.training import Base, TrainingSet, base_to_score, require_enough, screened_plan, training_set


@dataclass(frozen=True)
class Inputs:
    """All that a cutoff's models are made from."""

    plan: FeaturePlan
    sample: Sample
    training: TrainingSet
    contacts: PastContacts
    base: Base
    forecaster: Forecaster | None
    owner_count: int
    backtest_offer: int  # the cheapest, whose costs the training rows have


@dataclass(frozen=True)
class Trained:
    inputs: Inputs
    model: Model
    policy: Policy | None
    backtest: Backtest | None
    response: Response
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    @property
    def auc_if_weak(self) -> float | None:
        facts = self.tables["models"].iloc[0]
        return None if facts.beats_chance else float(facts.auc)


def build_training(history: History, ledger: Ledger, cutoff: date, executor: Executor = locally) -> Inputs:
    history.require_reach(cutoff)
    campaign, contacts = history.project.config.campaign, PastContacts.before(history, ledger, cutoff)
    sample = choose_rows(history, cutoff, executor, contacts.first_day)
    require_enough(history, cutoff, sample)
    plan = screened_plan(history, cutoff, sample, executor)
    for_value = mentioned(plan.everything, *money_rules(campaign)) if campaign else []
    for_owner = mentioned(plan.everything, campaign and campaign.owner)
    if problems := [*amount_problems(history), *mixed_units(history, cutoff, for_value)]:
        raise ChurnError(*problems)
    training, extra = training_set(plan, sample, [*dict.fromkeys(for_value + for_owner)], executor)
    base = base_to_score(history, cutoff, executor)
    forecaster = learn_revenue(plan, training, base.size, executor) if history.project.config.revenue else None
    owner_count, cheapest = 1, 0
    if campaign:
        rules, is_learned = Rules(plan, campaign, training.rows, extra), campaign.customer_value is None
        values = forecaster.values(training, executor) if forecaster and is_learned else rules.values()
        costs, offer_costs = rules.costs("contact_cost"), rules.costs("offer_cost")
        cheapest = int(np.nansum(costs + offer_costs, axis=0).argmin())
        later = offer_costs[:, cheapest] * (list(campaign.all_offers.values())[cheapest].offer_paid == "if_stays")
        rows = training.rows.assign(value=values, cost=(costs + offer_costs)[:, cheapest] - later, cost_if_stays=later)
        training, owner_count = replace(training, rows=rows), rules.owners().nunique(dropna=False)
    contacts = contacts.tested(plan, executor)
    return Inputs(
        plan, sample, contacts.marked(training, sample.cohorts), contacts, base, forecaster, owner_count, cheapest
    )


def train(inputs: Inputs, ledger: Ledger) -> Trained:
    project, base, campaign = inputs.plan.history.project, inputs.base, inputs.plan.history.project.config.campaign
    assumed = _assumed_rates(campaign, ledger) if campaign else {}
    response = Response({name: SaveRate.assuming(rate) for name, rate in assumed.items()})
    evidence: dict[str, pd.DataFrame] = {}
    pilot = Pilot(inputs.training)
    if experiment := inputs.contacts.experiment:
        experiment = risks_before_draw(pilot, experiment)
        response, evidence = learn_response(experiment, assumed, inputs.training, inputs.plan.features)
    training, contact_save_rate = without_contact(pilot, response, inputs.sample.cohorts)
    notes = [*inputs.contacts.notes, *(_evidence_notes(campaign, response) if campaign else [])]
    if not campaign or campaign.save_rate != "measured":
        response = Response({name: SaveRate(rate, rate) for name, rate in assumed.items()})
    policy = Policy(campaign, [response.rates[name] for name in assumed]) if campaign else None
    backtest = (
        Backtest(policy.campaign, policy.rates[inputs.backtest_offer].value, inputs.owner_count) if policy else None
    )
    evaluator = Evaluator(backtest, base.size, user_metrics(project), min(training.rates))
    selection = select_model(project, training, evaluator, base.is_training_data)
    model = selection.model

    rows, risk = evaluator.at_full_size(training.rows.iloc[selection.reporting]), selection.risks[model.name]
    board = leaderboard(inputs.plan, training, evaluator, selection, backtest)
    deciles = metrics.deciles(rows, risk)
    deciles[["customer_count", "churner_count"]] /= rows.cutoff.nunique()
    facts = {
        "name": model.name,
        "selected_by": selection.criterion,
        "validation": selection.validation,
        "first_training_cutoff": training.rows.cutoff.min(),
        "last_training_cutoff": training.rows.cutoff.max(),
        "training_row_count": len(training.rows),
        "validation_row_count": len(rows),
        "validation_churner_count": rows.customer_key[rows.churned == 1].nunique(),
        "validation_stayer_count": rows.customer_key[rows.churned == 0].nunique(),
        "feature_count": len(model.encoder.names),
        **board[board.is_winner].iloc[0][["auc", "brier"]],
        "beats_chance": metrics.beats_chance(rows, risk),
        "contact_save_rate": contact_save_rate,
    }
    if selection.validation != "rolling" and training.windows:
        notes.append(
            "The history is too short to validate forward in time, so folds of customers were used. Expect less."
        )
    if not facts["beats_chance"]:
        notes.append(f"Warning: the model validates no better than chance (AUC {facts['auc']:.2f}). Add sources.")
    if base.is_training_data:
        notes.append("Every row has a label, so those who have not churned were scored, over the label's own period.")
    if abs(contact_save_rate) > 0.01:
        notes.append("Training allowed for past contacts, so each risk is the risk without a call.")
    tables = {
        "models": pd.DataFrame([facts]),
        "leaderboard": board,
        "lift": deciles[["decile", "customer_count", "churner_count", "churn_rate", "lift", "cumulative_capture"]],
        "calibration": deciles[["decile", "predicted_rate", "churn_rate"]],
        "roc_curve": metrics.roc(rows, risk),
        "feature_importance": importance(model, inputs.plan.features, *inputs.training.recent()),
    }
    return Trained(inputs, model, policy, backtest, response, tables | evidence, notes)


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
    if campaign.save_rate != "measured" and response.segments:
        yield 'Past tests show that contact works better for some. Set save_rate = "measured" to rank by that.'
