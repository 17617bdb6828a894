"""Training tables made directly, for tests of the model alone."""

from datetime import date

import numpy as np
import pandas as pd
from projects import SUBSCRIPTION, overlay

from churn_pipeline.config import Config
from churn_pipeline.dates import months_before
from churn_pipeline.model.selection import choose_features, select_model
from churn_pipeline.model.user_code import user_metrics
from churn_pipeline.model.validation import Evaluator
from churn_pipeline.project import Project
from churn_pipeline.training import TrainingSet


def project_with(folder, **model):
    return Project(folder, Config.model_validate(overlay(SUBSCRIPTION, {"model": model})))


def training_table(features, churned, months=1):
    size, random = len(features), np.random.default_rng(0)
    churn = project_with(None).config.churn
    windows = [churn.window_at(months_before(date(2025, 1, 1), back)) for back in range(months)]
    cutoffs = pd.to_datetime([window.cutoff for window in windows[::-1]])[np.arange(size) * months // size]
    rows = {"customer_key": range(size), "cutoff": cutoffs, "churned": np.asarray(churned, int), "weight": 1.0}
    rows |= {"bucket": random.random(size), "sample_key": random.random(size)}
    return TrainingSet(pd.DataFrame(rows), features, windows, (1.0, 1.0))


def contest(project, table, **options):
    return select_model(
        project, table, choose_features(table), Evaluator(None, len(table.rows), user_metrics(project), 1.0), **options
    )
