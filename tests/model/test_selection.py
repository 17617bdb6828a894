import copy
import json
import zipfile
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import skops.io
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from tables import contest, project_with, training_table

from churn_pipeline import query
from churn_pipeline.campaign.allocation import Policy
from churn_pipeline.campaign.backtest import Backtest, Terms
from churn_pipeline.campaign.effect import SaveRate
from churn_pipeline.config import Campaign
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.feature import Feature
from churn_pipeline.model import additive, store
from churn_pipeline.model.additive import Additive
from churn_pipeline.model.reasons import reasons
from churn_pipeline.model.trees import Trees
from churn_pipeline.model.user_code import user_metrics
from churn_pipeline.model.validation import Evaluator, customer_fold, rolling_folds
from churn_pipeline.training import slice_of


def numbers(size, seed=0):
    random = np.random.default_rng(seed)
    return pd.DataFrame(random.normal(size=(size, 3)), columns=list("abc")), random


def risk_of(result, features):
    return result.model.risk(features, np.zeros(len(features)))


def test_scores_come_near_the_true_risks(live_project):
    scores = query("from latest_risk_scores", live_project).set_index("customer_id").churn_probability
    truth = pd.read_parquet(live_project / "true_risk.parquet").risk[scores.index]
    assert (scores - truth).abs().mean() < 0.03 and scores.corr(truth) > 0.9


def test_trees_win_where_interactions_matter(tmp_path):
    features, random = numbers(3000)
    truth = expit(3 * np.sign(features.a * features.b) - 1)
    result = contest(project_with(tmp_path), training_table(features, random.random(3000) < truth))
    assert "trees" in result.model.name and np.abs(risk_of(result, features) - truth).mean() < 0.08


def test_awkward_columns_rare_churn_and_a_month_without_any(tmp_path):
    features, random = numbers(12_000)
    truth = expit(-5.5 + 1.4 * features.a)
    churned = (random.random(12_000) < truth) & (features.index < 10_500)
    features = features.assign(
        blank=np.nan, constant=1.0, city=random.integers(0, 3000, 12_000).astype(str), endless=features.b / 0,
        recent=features.c.where(features.index >= 10_500), plan=random.choice(["x", "y", None], 12_000),
    )  # fmt: skip
    result = contest(project_with(tmp_path), training_table(features, churned, months=8))
    risk = risk_of(result, features.assign(city="never seen", plan="new"))
    assert result.validation == "rolling" and roc_auc_score(churned, risk) > 0.75 and 0.004 < risk.mean() < 0.015


def test_sampled_stayers_leave_the_risk_calibrated(tmp_path):
    features, random = numbers(30_000)
    truth = expit(-3 + features.a)
    churned = random.random(30_000) < truth
    kept = churned | (random.random(30_000) < 0.1)
    table = training_table(features[kept].reset_index(drop=True), churned[kept], months=6)
    result = contest(project_with(tmp_path), replace(table, rates=(0.1, 1.0)))
    assert risk_of(result, features).mean() == pytest.approx(truth.mean(), rel=0.1)


def test_every_training_window_closed_before_its_validation():
    features, random = numbers(2400)
    table = training_table(features, random.random(2400) < 0.3, months=12)
    closes, folds = (
        {pd.Timestamp(each.cutoff): each.closes for each in table.windows},
        rolling_folds(table.rows, table.windows),
    )
    assert len(folds) == 3
    for fold in folds:
        assert closes[table.rows.cutoff[fold.training].max()] <= table.rows.cutoff[fold.validation].min().date()


def test_a_short_history_falls_back_and_reports_on_other_customers(tmp_path):
    features, random = numbers(900)
    table = training_table(features, random.random(900) < expit(features.a), months=2)
    result = contest(project_with(tmp_path), table)
    assert result.validation == "by customer"
    assert set(slice_of(table.rows.bucket.to_numpy()[result.reporting], 2)) == {1}


def test_a_customers_own_label_does_not_reach_their_model(tmp_path, monkeypatch):
    features, random = numbers(600)
    table = training_table(features, random.random(600) < 0.3)
    nearest = {"path": "sklearn.neighbors.KNeighborsClassifier", "params": {"n_neighbors": 1}}
    (tmp_path / "spiky.py").write_text("def executor(truth, risk):\n    return len(set(risk.round(9))) < 3\n")
    project = project_with(
        tmp_path, estimators={"nearest": nearest}, metrics={"spiky": "spiky.executor"}, select_by="spiky"
    )
    model, buckets = contest(project, table, hides_own_rows=True).model, table.rows.bucket.to_numpy()
    assert model.name == "nearest" and len(set(customer_fold(buckets))) == len(model.ensembles)
    assert roc_auc_score(table.rows.churned, model.risk(features, buckets)) < 0.6
    assert model.contributions(features, buckets).shape == (600, 3)

    store.save_model(project, "m", model)
    np.testing.assert_array_equal(store.load_model(project, "m").risk(features, buckets), model.risk(features, buckets))
    monkeypatch.setattr(store, "version", lambda name: "0.1")
    assert store.load_model(project, "m") is None


def test_a_built_in_model_outlives_its_libraries_but_not_damage(tmp_path, monkeypatch):
    features, random = numbers(500)
    project = project_with(tmp_path)
    result = contest(project, training_table(features, random.random(500) < expit(features.a * features.b * 3)))
    store.save_model(project, "m", result.model)
    monkeypatch.setattr(store, "version", lambda name: "0.1")
    np.testing.assert_array_equal(
        store.load_model(project, "m").risk(features, np.zeros(500)), risk_of(result, features)
    )
    [file] = (tmp_path / "warehouse/models").iterdir()
    for damaged in (file.read_bytes()[:-100], b""):
        file.write_bytes(damaged)
        assert store.load_model(project, "m") is None


def test_an_estimator_that_cannot_be_used_is_named(tmp_path):
    features, random = numbers(300)
    for path, says in (("no.such.Thing", "cannot be imported"), ("sklearn.svm.LinearSVC", "predict_proba")):
        with pytest.raises(ChurnError, match=f"estimators.mine.*{says}"):
            contest(
                project_with(tmp_path, estimators={"mine": path}), training_table(features, random.random(300) < 0.5)
            )


def test_an_own_metric_needs_no_telling_name_and_an_edit_takes_effect(tmp_path):
    features, random = numbers(600)
    table = training_table(features, random.random(600) < expit(2 * features.a))
    coin = {"coin": "sklearn.dummy.DummyClassifier"}
    for folder, sign in ((tmp_path, "+"), (tmp_path, "-"), (tmp_path / "other", "+")):
        folder.mkdir(exist_ok=True)
        (folder / "own.py").write_text(f"def gap(truth, risk):\n    return {sign}((truth - risk) ** 2).mean()\n")
        project = project_with(folder, estimators=coin, metrics={"gap": "own.gap"}, select_by="gap")
        assert contest(project, table).model.name != "coin"
        assert user_metrics(project)["gap"](np.ones(1), np.zeros(1)) == int(f"{sign}1")


def test_an_own_estimator_can_pick_columns_by_name(tmp_path):
    features, random = numbers(600)
    features["plan"] = random.choice(["Pro (EU)", "basic"], 600)
    features["plan_basic"] = features.pop("c")
    (tmp_path / "picky.py").write_text(
        "from sklearn import compose, linear_model, pipeline\n"
        "columns = compose.make_column_transformer(('passthrough', ['a', 'plan_pro_eu']))\n"
        "model = pipeline.make_pipeline(columns, linear_model.LogisticRegression())\n"
    )
    churned = random.random(600) < expit(features.a + 3 * (features.plan == "basic") - 2)
    result = contest(project_with(tmp_path, estimators={"picky": "picky.model"}), training_table(features, churned))
    assert roc_auc_score(churned[result.reporting], result.risks["picky"]) > 0.8


def test_a_metric_that_fails_is_named(tmp_path):
    features, random = numbers(300)
    project = project_with(tmp_path, metrics={"f1": "sklearn.metrics.f1_score"}, select_by="f1")
    with pytest.raises(ChurnError, match=r"metrics\.f1 must take labels and probabilities"):
        contest(project, training_table(features, random.random(300) < 0.5))


@pytest.mark.parametrize("learner", [Additive([0, 0, 0, 3]), Trees([0, 0, 0, 3], 8, 3)])
def test_contributions_add_up_to_the_prediction(learner):
    features, random = numbers(1000)
    matrix = features.assign(c=features.c.where(features.c < 1), kind=random.integers(0, 3, 1000)).to_numpy("float32")
    learner.fit(matrix, (random.random(1000) < expit(2 * features.a + matrix[:, 3])).to_numpy("int8"))
    effects = learner.contributions(matrix)
    assert np.ptp(learner.logits(matrix) - effects.sum(axis=1)) < 1e-4
    assert np.abs(effects).mean(axis=0).argmax() == 0


def test_trees_predict_as_scikit_learn_does():
    features, random = numbers(1000)
    matrix, churned = features.where(features < 1).to_numpy("float32"), random.random(1000) < expit(2 * features.a)
    theirs = HistGradientBoostingClassifier(max_iter=20).fit(matrix, churned)
    own = Trees([0, 0, 0], 8, 3, columns=[0, 1, 2]).adopt(theirs)
    np.testing.assert_allclose(own.logits(matrix), theirs.decision_function(matrix), atol=1e-12)


@pytest.mark.parametrize("hessian_columns", [1000, 2])
def test_the_additive_fit_is_that_of_scikit_learn(monkeypatch, hessian_columns):
    monkeypatch.setattr(additive, "HESSIAN_COLUMNS", hessian_columns)
    features, random = numbers(12_000)
    matrix, churned = features.to_numpy("float32"), (random.random(12_000) < expit(features.a**2 - 4)).to_numpy("int8")
    learner = Additive([0, 0, 0]).fit(matrix, churned)
    design = np.hstack([curve.design(column) for curve, column in zip(learner.curves, matrix.T, strict=True)])
    theirs = LogisticRegression(C=learner.strength, solver="newton-cholesky", tol=1e-8).fit(
        design.astype(float), churned
    )
    np.testing.assert_allclose(learner.logits(matrix), theirs.decision_function(design), atol=0.02)


def test_a_model_file_of_the_first_release_is_read(tmp_path, monkeypatch):
    features, random = numbers(300)
    project = project_with(tmp_path)
    churned = random.random(300) < expit(features.a)
    model = contest(project, training_table(features, churned)).model
    boosted = HistGradientBoostingClassifier(max_iter=20).fit(features.to_numpy("float32"), churned)
    model.ensembles = [[Trees([0, 0, 0], 8, 3, columns=[0, 1, 2]).adopt(boosted)]]
    del model.mean_risk, model.alike
    old = copy.deepcopy(model)
    [[trees]] = old.teams = vars(old).pop("ensembles")
    trees.boosted = boosted
    trees.category_risks = {}
    del trees.nodes, trees.baseline
    (folder := tmp_path / "warehouse/models").mkdir(parents=True)
    with monkeypatch.context() as patched:
        for name, module in (("m", "signs"), ("unknown", "gone")):
            patched.setattr(type(model.signs[0]), "__module__", f"churn_pipeline.model.{module}")
            skops.io.dump(old, folder / f"{name}.skops")
            with zipfile.ZipFile(folder / f"{name}.skops", "a") as archive:
                archive.comment = json.dumps(store.library_versions() | {"code": "0.2.0"}).encode()
    assert store.load_model(project, "unknown") is None
    buckets, words = np.zeros(300), {name: Feature(name, name, name, name, "") for name in features}
    loaded = store.load_model(project, "m")
    np.testing.assert_array_equal(loaded.risk(features, buckets), model.risk(features, buckets))
    assert reasons(loaded, words, features, buckets).reason_1[features.a > 1].str.startswith("a: ").mean() > 0.9


def test_profit_at_capacity_decides_only_beyond_noise():
    features, random = numbers(20_000)
    truth = np.where(features.a > 2, 0.95, expit(-2 + 1.2 * features.b.clip(upper=1)))
    rows = training_table(features, random.random(20_000) < truth).rows.assign(value=1000.0)
    policy = Policy(Campaign(customer_value=1000, save_rate=0.3, max_contacts=400), [SaveRate(0.3, 0.3)])
    evaluator = Evaluator(Backtest(policy, Terms(np.array([[50.0]]), np.array([[0.0]]))), 20_000, {}, 1.0)
    risks = {
        "broad": expit(-2 + 1.2 * features.b.clip(upper=1).to_numpy()) + 0.015,
        "sharp": np.where(features.a > 2, 0.2, 0.05),
    }
    assert evaluator.choose("profit", rows, risks) == "sharp" and evaluator.choose("log_loss", rows, risks) == "broad"
    twins = {"simple": truth, "lucky": truth + random.normal(0, 1e-3, 20_000) * truth * (1 - truth)}
    assert evaluator.choose("profit", rows, twins) == "simple"
