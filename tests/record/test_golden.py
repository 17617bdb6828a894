"""Pins `risk_scores`. After a change that is meant to move them: CHURN_REPIN=1 pytest tests/record/test_golden.py"""

import io
import os
from pathlib import Path

import pandas as pd
from projects import edit_config, score, write_business

from churn_pipeline import query

GOLDEN = Path(__file__).with_name("golden_risk_scores.csv")
COLUMNS = """customer_id, round(churn_probability, 6) as churn_probability, risk_rank, customer_value,
    round(expected_profit, 3) as expected_profit, action, contact_rank, reason_1"""


def test_risk_scores_are_as_pinned(tmp_path):
    write_business(tmp_path, 600, seed=4)
    edit_config(tmp_path, campaign={"cooldown": "1 month"})
    score(tmp_path, "2025-07-01")
    written = query(f"select {COLUMNS} from risk_scores", tmp_path).to_csv(index=False)
    if os.environ.get("CHURN_REPIN"):
        GOLDEN.write_text(written)
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(written)), pd.read_csv(GOLDEN), rtol=1e-3, atol=1e-3)
