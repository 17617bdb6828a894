"""What a cutoff's models are made from: training rows with their values and contacts, and the base to score."""

from dataclasses import dataclass, replace
from datetime import date

import numpy as np

from churn_pipeline.campaign.contacts import PastContacts
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.rules import Rules, mentioned, money_rules
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.cohort import Sample, choose_rows
from churn_pipeline.history.history import History
from churn_pipeline.parallel import Executor, locally, meanwhile
from churn_pipeline.revenue.forecast import Forecaster, learn_revenue
from churn_pipeline.revenue.past import amount_problems
from churn_pipeline.training import Base, TrainingSet, base_to_score, require_enough, screened_plan, training_set


@dataclass(frozen=True)
class Inputs:
    plan: FeaturePlan
    sample: Sample
    training: TrainingSet
    contacts: PastContacts
    base: Base
    forecaster: Forecaster | None
    owner_count: int
    backtest_offer: int  # the cheapest, whose costs the training rows have


def build_training(history: History, ledger: Ledger, cutoff: date, executor: Executor = locally) -> Inputs:
    history.require_reach(cutoff)
    campaign, contacts = history.project.config.campaign, PastContacts.before(history, ledger, cutoff)
    sample = choose_rows(history, cutoff, executor, contacts.first_day)
    require_enough(history, cutoff, sample)
    with meanwhile(lambda: base_to_score(history, cutoff, executor)) as active:
        plan = screened_plan(history, cutoff, sample, executor)
    for_value = mentioned(plan.everything, *money_rules(campaign)) if campaign else []
    for_owner = mentioned(plan.everything, campaign and campaign.owner)
    if problems := [*amount_problems(history), *mixed_units(history, cutoff, for_value)]:
        raise ChurnError(*problems)
    training, extra = training_set(plan, sample, [*dict.fromkeys(for_value + for_owner)], executor)
    base = active()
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
