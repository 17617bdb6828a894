"""What a cutoff's models are made from: training rows with their values and contacts, and the base to score."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from churn_pipeline.campaign.backtest import Terms
from churn_pipeline.campaign.contacts import PastContacts
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.rules import Rules, eligibility_rules, mentioned, money_rules
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.cohort import Sample, choose_rows
from churn_pipeline.history.history import History
from churn_pipeline.parallel import Executor, locally, meanwhile
from churn_pipeline.revenue.accounts import amount_problems
from churn_pipeline.revenue.outlook import Forecaster
from churn_pipeline.training import Base, TrainingSet, base_to_score, require_enough, screened_plan, training_set


@dataclass(frozen=True)
class Inputs:
    plan: FeaturePlan
    sample: Sample
    training: TrainingSet
    contacts: PastContacts
    base: Base
    forecaster: Forecaster | None
    terms: Terms | None  # with a campaign


def build_training(history: History, ledger: Ledger, cutoff: date, executor: Executor = locally) -> Inputs:
    history.require_reach(cutoff)
    campaign, contacts = history.project.config.campaign, PastContacts.before(history, ledger, cutoff)
    sample = choose_rows(history, cutoff, executor, contacts.first_day)
    require_enough(history, cutoff, sample)
    with meanwhile(lambda: base_to_score(history, cutoff, executor)) as active:
        plan = screened_plan(history, cutoff, sample, executor)
    for_value = mentioned(plan.everything, *money_rules(campaign)) if campaign else []
    for_terms = mentioned(plan.everything, campaign.owner, *eligibility_rules(campaign)) if campaign else []
    if problems := [*amount_problems(history), *mixed_units(history, cutoff, for_value)]:
        raise ChurnError(*problems)
    training, extra = training_set(plan, sample, [*dict.fromkeys(for_value + for_terms)], executor)
    base = active()
    forecaster = None
    if history.project.config.revenue:
        from churn_pipeline.revenue.forecast import learn_revenue  # most runs need none of its models

        forecaster = learn_revenue(plan, training, base.size, executor)
    rules = Rules(plan, campaign, training.rows, extra) if campaign else None
    values: np.ndarray | float = rules.values() if rules else np.nan
    if forecaster and not (campaign and campaign.customer_value is not None):
        values = forecaster.values(training, executor)
    training = replace(training, rows=training.rows.assign(value=values, position=np.arange(len(training.rows))))
    contacts, terms = contacts.tested(plan, executor), Terms.of(rules) if rules else None
    return Inputs(plan, sample, contacts.marked(training, sample.cohorts), contacts, base, forecaster, terms)
