"""The candidates beside the yardsticks: plain rules, and last month's model."""

from datetime import date

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.dates import months_before
from churn_pipeline.history.history import History
from churn_pipeline.model import metrics
from churn_pipeline.model.model import Model
from churn_pipeline.model.selection import Selection, TrainingTable
from churn_pipeline.model.store import load_model
from churn_pipeline.model.validation import Evaluator
from churn_pipeline.pipeline.training import Training


def leaderboard(
    history: History, training: Training, table: TrainingTable, evaluator: Evaluator, selection: Selection
) -> pd.DataFrame:
    rows, features = (
        evaluator.at_full_size(table.rows.iloc[selection.reporting]),
        table.features.iloc[selection.reporting],
    )
    entries = [
        {"candidate": name, "kind": "model", "selection_merit": selection.merits[name]}
        | evaluator.figures(rows, risk, evaluator.contacts(rows, risk), is_risk=True)
        for name, risk in selection.risks.items()
    ]
    # The plain rules contact as many customers as the winner does.
    share = metrics.mean(rows, evaluator.contacts(rows, selection.risks[selection.model.name]))
    shuffled = (rows.bucket.to_numpy() * 2**22) % 1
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
            notices.notna().to_numpy() * (1 + (rows.value.fillna(0).to_numpy() if evaluator.policy else 0)) + shuffled
        )
    if evaluator.policy:
        rules["highest value"] = rows.value.fillna(0).rank(method="dense").to_numpy() + shuffled
    entries += [
        {"candidate": name, "kind": "rule"}
        | evaluator.figures(rows, scores, metrics.depth(rows, scores) < share, is_risk=False)
        for name, scores in rules.items()
    ]

    earlier = None if history.is_labelled else last_months_model(history, training.cutoff)
    if earlier and set(earlier.encoder.names) <= set(features):
        # It trained on every validation cutoff but the newest.
        unseen = (rows.cutoff == table.rows.cutoff.max()).to_numpy()
        if unseen.any():
            risk = earlier.risk(features[unseen], rows.bucket.to_numpy()[unseen])
            figures = evaluator.figures(rows[unseen], risk, evaluator.contacts(rows[unseen], risk), is_risk=True)
            entries.append({"candidate": "last month's model", "kind": "rule"} | figures)
    board = pd.DataFrame(entries)
    return board.assign(is_winner=(board.candidate == selection.model.name) & (board.kind == "model"))


def last_months_model(history: History, cutoff: date) -> Model | None:
    files = (history.project.folder / layout.MODELS).glob(f"{months_before(cutoff, 1)}-*.skops")
    newest = max(files, key=lambda file: file.stat().st_mtime, default=None)
    return load_model(history.project, newest.stem) if newest else None
