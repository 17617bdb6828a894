import duckdb
import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import brier_score_loss, roc_auc_score

from churn_pipeline.engine import fetch, render
from churn_pipeline.warehouse.outcomes import _realised


@pytest.mark.parametrize("count", [300, 45_678])
def test_performance_from_bands_of_risk_is_that_of_all_the_customers(count):
    random = np.random.default_rng(0)
    risk = random.beta(1, 9, count)
    churned = (random.random(count) < risk).astype(int)
    rows = pd.DataFrame({"customer_id": range(count), "churn_probability": risk, "churned": churned, "risk_decile": 1})
    with duckdb.connect() as db:
        db.register("given", rows)
        found = _realised(fetch(db, render("warehouse/risk_bands", outcomes="given")))
    expected = {
        "customer_count": count,
        "predicted_rate": risk.mean(),
        "churn_rate": churned.mean(),
        "auc": roc_auc_score(churned, risk),
        "brier": brier_score_loss(churned, risk),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=2e-5)
    riskiest = rows.nlargest(count // 10, "churn_probability")
    assert found["top_decile_lift"] == pytest.approx(riskiest.churned.mean() / churned.mean(), rel=0.002)
