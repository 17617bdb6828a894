"""From training tables to a chosen model, with the tables that show how good it is."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.campaign.policy import Policy
from churn_pipeline.history.history import History
from churn_pipeline.model import metrics
from churn_pipeline.model.model import Model
from churn_pipeline.model.reasons import importance
from churn_pipeline.model.rescues import find_rescues
from churn_pipeline.model.selection import TrainingTable, select_model
from churn_pipeline.model.user_code import user_metrics
from churn_pipeline.model.validation import Evaluator
from churn_pipeline.pipeline.base import Base
from churn_pipeline.pipeline.leaderboard import leaderboard
from churn_pipeline.pipeline.training import Training


@dataclass(frozen=True)
class Trained:
    model: Model
    policy: Policy | None
    base: Base
    table: TrainingTable
    tables: dict[str, pd.DataFrame]
    notes: list[str]

    @property
    def beats_chance(self) -> bool:
        return bool(self.tables["models"].beats_chance[0])


def fit(history: History, training: Training, base: Base, policy: Policy | None) -> Trained:
    project, notes = history.project, []
    table, contact_save_rate = without_rescues(history, training, policy)
    evaluator = Evaluator(policy, base.size, user_metrics(project), min(table.rates))
    selection = select_model(project, table, evaluator, base.is_training_data)
    model = selection.model

    rows = evaluator.at_full_size(table.rows.iloc[selection.reporting])
    risk = selection.risks[model.name]
    board = leaderboard(history, training, table, evaluator, selection)
    deciles = metrics.deciles(rows, risk)
    deciles[["customer_count", "churner_count"]] /= rows.cutoff.nunique()
    facts = {
        "name": model.name,
        "selected_by": selection.criterion,
        "validation": selection.validation,
        "first_training_cutoff": table.rows.cutoff.min(),
        "last_training_cutoff": table.rows.cutoff.max(),
        "training_row_count": len(table.rows),
        "validation_row_count": len(rows),
        "feature_count": len(model.encoder.names),
        **board[board.is_winner].iloc[0][["auc", "brier"]],
        "beats_chance": metrics.beats_chance(rows, risk),
        "contact_save_rate": contact_save_rate,
    }
    if selection.validation != "rolling" and not history.is_labelled:
        notes.append(
            "The history is too short to validate forward in time, so folds of customers were used. Expect less."
        )
    if not facts["beats_chance"]:
        notes.append(f"Warning: the model validates no better than chance (AUC {facts['auc']:.2f}). Add sources.")
    if base.is_training_data:
        notes.append("Every row has a label, so those who have not churned were scored, over the label's own period.")
    if contact_save_rate > 0:
        notes.append("Training allowed for past contacts, so each risk is the risk without a call.")
    tables = {
        "models": pd.DataFrame([facts]),
        "leaderboard": board,
        "lift": deciles,
        "calibration": deciles,
        "roc_curve": metrics.roc(rows, risk),
        "feature_importance": importance(model, training.plan.features, *table.recent()),
    }
    return Trained(model, policy, base, table, tables, notes)


def without_rescues(history: History, training: Training, policy: Policy | None) -> tuple[TrainingTable, float]:
    rows, features, sample, save_rate = training.rows, training.features, training.sample, np.nan
    if rows.contact_days.notna().any():
        # A list proves no call, so with no log of contacts only the data can show an effect.
        assumed = policy.save_rate if policy and history.of_kind("contacts") else 0.0
        rescues = find_rescues(rows, features, assumed, min(sample.rates))
        rows, save_rate = rows.assign(churned=rows.churned.mask(rescues.rescued, 1)), rescues.save_rate
        kept = sample.keeps(rows)
        rows, features = rows[kept].reset_index(drop=True), features[kept].reset_index(drop=True)
    rows = rows.assign(weight=1 / np.where(rows.churned == 1, sample.rates[1], sample.rates[0]))
    generated = frozenset(
        name
        for name, each in training.plan.features.items()
        if each.source and not each.column and each.unit != "idle_days"
    )
    return TrainingTable(rows, features, sample.windows, sample.rates, generated), save_rate
