"""The candidates beside the yardsticks: plain rules, and last month's model."""

from datetime import date

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.dates import months_before
from churn_pipeline.history.history import History
from churn_pipeline.model import metrics
from churn_pipeline.model.contest import Contest, TrainingTable
from churn_pipeline.model.model import Model
from churn_pipeline.model.selection import Judge
from churn_pipeline.model.store import load_model
from churn_pipeline.pipeline.training import Training


def leaderboard(
    history: History, training: Training, table: TrainingTable, judge: Judge, contest: Contest
) -> pd.DataFrame:
    rows, features = (judge.at_full_size(table.rows.iloc[contest.reporting]), table.features.iloc[contest.reporting])
    entries = [
        {"candidate": name, "kind": "model", "selection_merit": contest.merits[name]}
        | judge.figures(rows, risk, judge.contacts(rows, risk), is_risk=True)
        for name, risk in contest.risks.items()
    ]
    # The plain rules contact as many customers as the winner does.
    share = metrics.mean(rows, judge.contacts(rows, contest.risks[contest.model.name]))
    shuffled = (rows.lot.to_numpy() * 2**22) % 1
    rules = {"random": shuffled}
    idle = [name for name, feature in training.plan.features.items() if feature.unit == "idle_days"]
    if idle:
        busiest = max(
            idle,
            key=lambda name: (training.plan.features[name].source == history.defining.name, features[name].count()),
        )
        rules["longest idle"] = features[busiest].fillna(1e6).to_numpy() + shuffled
    notices = features.get(f"{history.defining.key}_days_since_notice")
    if notices is not None and notices.notna().any():
        rules["gave notice"] = (
            notices.notna().to_numpy() * (1 + (rows.value.fillna(0).to_numpy() if judge.policy else 0)) + shuffled
        )
    if judge.policy:
        rules["highest value"] = rows.value.fillna(0).rank(method="dense").to_numpy() + shuffled
    entries += [
        {"candidate": name, "kind": "rule"}
        | judge.figures(rows, scores, metrics.depth(rows, scores) < share, is_risk=False)
        for name, scores in rules.items()
    ]

    earlier = None if history.is_labelled else last_months_model(history, training.cutoff)
    if earlier and set(earlier.encoder.names) <= set(features):
        # It trained on every validation cutoff but the newest.
        unseen = (rows.cutoff == table.rows.cutoff.max()).to_numpy()
        if unseen.any():
            risk = earlier.risk(features[unseen], rows.lot.to_numpy()[unseen])
            figures = judge.figures(rows[unseen], risk, judge.contacts(rows[unseen], risk), is_risk=True)
            entries.append({"candidate": "last month's model", "kind": "rule"} | figures)
    board = pd.DataFrame(entries)
    return board.assign(is_winner=(board.candidate == contest.model.name) & (board.kind == "model"))


def last_months_model(history: History, cutoff: date) -> Model | None:
    files = (history.project.folder / layout.MODELS).glob(f"{months_before(cutoff, 1)}-*.skops")
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    return load_model(history.project, newest.stem) if newest else None
