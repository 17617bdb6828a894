import numpy as np
import pandas as pd
from scipy.special import expit
from tables import contest, project_with, training_table

from churn_pipeline.features.feature import Feature
from churn_pipeline.model.reasons import NO_SIGN, importance, reasons


def told(tmp_path, table, log_odds):
    churned = np.random.default_rng(1).random(len(table)) < expit(log_odds)
    model, buckets = contest(project_with(tmp_path), training_table(table, churned)).model, np.zeros(len(table))
    units = {name: "category" if table[name].dtype == "str" else "number" for name in table}
    features = {name: Feature(name, name, name, name, "", units[name]) for name in table}
    return reasons(model, features, table, buckets), importance(model, features, table, buckets).set_index("feature")


def test_a_value_that_only_offsets_another_is_no_reason(tmp_path):
    random = np.random.default_rng(0)
    visits = random.normal(50, 10, 3000)
    table = pd.DataFrame({"visits": visits, "pages": visits + random.normal(0, 5, 3000)})
    texts, weights = told(tmp_path, table, (table.pages - 50) / 10 - (visits - 50) / 4)
    is_busy = (table.pages > 60) & (visits > 60)
    assert set(texts.reason_1[is_busy]) == {NO_SIGN} and texts.reason_1[visits < 35].str.startswith("visits").all()
    assert weights.direction.to_dict() == {"visits": "lower is riskier", "pages": "mixed"}


def test_a_rare_sign_comes_before_one_that_most_share(tmp_path):
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {"autopay": (random.random(4000) > 0.07) * 1.0, "term": random.choice(["month", "year"], 4000, p=[0.6, 0.4])}
    )
    is_monthly, is_manual = table.term == "month", table.autopay == 0
    texts, _ = told(tmp_path, table, -4 + 4 * is_monthly + 1.2 * is_manual)
    assert set(map(tuple, texts[is_monthly & is_manual].values[:, :2])) == {("autopay: 0 (typical: 1)", "term: month")}
