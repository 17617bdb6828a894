"""A revenue model's outlook, without the run around it."""

from datetime import date

import numpy as np

from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.history.history import load_history
from churn_pipeline.history.shards import Shard
from churn_pipeline.scoring.inputs import build_training


def outlook(project, cutoff):
    """By customer id, the revenue columns of `risk_scores`. There is no churn_probability to agree with."""
    inputs = build_training(load_history(project, date.max), Ledger(), cutoff)
    rows, forecaster = inputs.base.rows, inputs.forecaster
    features = inputs.plan.compute(rows, forecaster.names)
    return forecaster.outlook(Shard(), rows, features, np.full(len(rows), np.nan)).customers.set_axis(rows.customer_id)
