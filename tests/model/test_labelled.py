import numpy as np
import pandas as pd
import pytest
from projects import score, write_project
from scipy.special import expit

from churn_pipeline import query
from churn_pipeline.errors import ChurnError

CONFIG = {
    "churn": {"definition": "labelled", "source": "known", "label": "left"},
    "sources": {"known": {"kind": "attributes", "path": "known.csv", "customer": "id"}},
}
CURRENT = {"churn": {"score": "current"}, "sources": {"current": CONFIG["sources"]["known"] | {"path": "current.csv"}}}


def people(size=900):
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "id": range(size),
            "spend": random.normal(50, 10, size).round(1),
            "kids": random.choice(["0", "1", "2+"], size),
        }
    )
    left = random.random(size) < expit((rows.spend - 58) / 8 + 2 * (rows.kids == "1"))
    return rows.assign(left=left.astype(int), exit_survey=np.where(left, "done", None), row=rows.index + 1)


def test_stayers_are_scored_and_leaks_are_named(tmp_path):
    rows = people()
    write_project(tmp_path, CONFIG, {"known.csv": rows.to_csv(index=False)})
    said = str(score(tmp_path))
    assert "Left out `exit_survey`" in said and "Left out `row`" in said
    scores = query("from risk_scores", tmp_path)
    assert set(scores.customer_id.astype(int)) == set(rows.id[rows.left == 0])
    assert ((scores.action == "contact") == (scores.risk_decile == 1)).all() and scores.expected_loss.isna().all()
    assert set(query("from feature_importance", tmp_path).direction) == {"higher is riskier", "riskiest: 1"}


def test_blank_labels_score_like_a_table_of_their_own(tmp_path):
    rows = people()
    is_current = (rows.id >= 700) & (rows.kids != "2+")
    known, current = rows[~is_current], rows[is_current].drop(columns=["left", "exit_survey"])
    write_project(tmp_path / "one", CONFIG, {"known.csv": pd.concat([known, current]).to_csv(index=False)})
    files = {"known.csv": known.to_csv(index=False), "current.csv": current.to_csv(index=False)}
    write_project(tmp_path / "two", CONFIG, files, **CURRENT)
    for name in ("one", "two"):
        score(tmp_path / name)
    one, two = (
        query("select customer_id, churn_probability from risk_scores", tmp_path / name) for name in ("one", "two")
    )
    assert len(one) == len(current)
    pd.testing.assert_frame_equal(one, two)

    current.drop(columns="spend").to_csv(tmp_path / "two/current.csv", index=False)
    with pytest.raises(ChurnError, match="`current` has no column `spend`"):
        score(tmp_path / "two", accept_changes=True)
    current.assign(spend="plenty").to_csv(tmp_path / "two/current.csv", index=False)
    with pytest.raises(ChurnError, match=r"`spend` of source `current` holds 'plenty'"):
        score(tmp_path / "two", accept_changes=True)
