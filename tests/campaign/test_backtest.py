"""The backtest, on given rows."""

from types import SimpleNamespace

import numpy as np
import pandas as pd

from churn_pipeline.campaign.allocation import Policy
from churn_pipeline.campaign.backtest import Backtest, Terms
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.config import Campaign
from churn_pipeline.training import TrainingSet

RISK = np.tile(np.linspace(0.5, 0.01, 500), 2)
ROWS = pd.DataFrame({"cutoff": np.repeat([0, 1], 500), "bucket": 0.5, "value": 400.0, "position": range(1000)})


def backtest(call, is_eligible=True):
    """A call costs 5 and a discount 40. Each row stands for two customers."""
    campaign = Campaign(customer_value=400, save_rate=0.3, offers={"call": call, "discount": {}})
    policy = Policy(campaign, [SaveRate(each.assumed_save_rate, 0.3) for each in campaign.all_offers.values()])
    costs = np.column_stack([np.where(is_eligible, np.full(1000, 5), np.nan), np.full(1000, 40)])
    training = TrainingSet(ROWS.assign(weight=2.0), pd.DataFrame({"risk": RISK}), [])
    pilot = SimpleNamespace(training=training, untreated=lambda features, _: features.risk.to_numpy())
    return Backtest.of_best_offer(policy, Terms(costs, 0 * costs), pilot, base_size=1000), training.rows


def test_an_offer_keeps_to_its_own_limit_and_to_those_who_are_eligible():
    is_eligible = np.arange(1000) % 2 == 1
    chosen, rows = backtest({"max_contacts": 300}, is_eligible)
    contacted = chosen.contacts(rows, RISK)
    assert chosen.offer == 0 and is_eligible[contacted].all()
    assert rows.weight[contacted].groupby(rows.cutoff).sum().tolist() == [300, 300]


def test_a_cheap_offer_that_is_scarce_or_useless_does_not_stand_for_the_campaign():
    assert backtest({"max_contacts": 10})[0].offer == backtest({"assumed_save_rate": 0.01})[0].offer == 1
