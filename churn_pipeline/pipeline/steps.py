"""The steps of a run, in order. Each Prefect task calls one; they work just as well without Prefect.

Each step imports what it needs, so that a flow can start while the heavy libraries still load.
"""

from __future__ import annotations

import importlib
from dataclasses import dataclass, field
from datetime import date
from typing import TYPE_CHECKING

from churn_pipeline import layout
from churn_pipeline.dates import local_date, monthly_cutoffs
from churn_pipeline.errors import ChurnError, TooLittleHistory
from churn_pipeline.pipeline.preload import import_meanwhile
from churn_pipeline.pipeline.run import Run
from churn_pipeline.warehouse.read import CURRENT_CUTOFF, open_warehouse, stored
from churn_pipeline.warehouse.summary import Summary, describe_cutoff, describe_results, where_to_look

if TYPE_CHECKING:
    from churn_pipeline.history.history import History
    from churn_pipeline.pipeline.fitting import Trained
    from churn_pipeline.pipeline.month import Month
    from churn_pipeline.pipeline.training import Training


# Steps that need scikit-learn wait for this import first: two threads inside it would trip over its cycles.
MODELS = "churn_pipeline.model.store"


@dataclass
class BackfillPlan:
    todo: list[date] = field(default_factory=list)
    staged: list[Month] = field(default_factory=list)
    skipped: dict[date, str] = field(default_factory=dict)


def load(run: Run) -> History:
    with run.step("load", "Loading the sources"):
        from churn_pipeline.history.history import load_history
        from churn_pipeline.history.snapshots import record_snapshots

        history = load_history(run.project, local_date(run.now, run.project.config.timezone), run.executor)
        record_snapshots(history, run.now)
        importlib.import_module("churn_pipeline.pipeline.training")  # first, so that only one thread is importing
        import_meanwhile(MODELS)
    run.sources = {
        name: {"rows": source.rows, "fingerprints": {part.label: part.fingerprint for part in source.parts}}
        for name, source in history.sources.items()
    }
    return history


def choose_cutoff(run: Run, history: History, cutoff: date | None) -> date:
    run.cutoff = cutoff = cutoff or history.latest_cutoff()
    # Nobody will call a list that is older than the current one, unless it was live in its day.
    live = "select cutoff_date from runs join cutoffs using (cutoff_date) where is_live and definition = $1"
    earlier = {row["cutoff_date"] for row in stored(run.project.folder, live, [run.project.config.churn.definition])}
    run.is_live = cutoff in earlier or cutoff > max(earlier, default=date.min)
    return cutoff


def plan_backfill(run: Run, history: History, start: date, end: date, replace: bool = False) -> BackfillPlan:
    importlib.import_module(MODELS)
    from churn_pipeline.pipeline.inputs import inputs_digest
    from churn_pipeline.pipeline.month import Month

    if history.is_labelled:
        raise ChurnError("A labelled table has no past cutoffs to backfill. Run `churn score`.")
    if not (cutoffs := monthly_cutoffs(start, end)):
        raise ChurnError(f"No 1st of a month lies from {start} to {end}. Give --from on or before --to.")
    published = {row["cutoff_date"]: row for row in stored(run.project.folder, "from cutoffs")}
    plan, run.cutoff = BackfillPlan(), cutoffs[-1]
    for cutoff in cutoffs:
        inputs, row = inputs_digest(history, cutoff), published.get(cutoff)
        if row and not row["backfilled"] and not replace:
            plan.skipped[cutoff] = "It ran live. Pass --replace to overwrite its scores; its list stays on record."
        elif row and row["backfilled"] and row["inputs_digest"] == inputs and not replace:
            plan.skipped[cutoff] = "Its inputs and config are unchanged. Pass --replace to score it anyway."
        elif (month := Month.staged_for(run, cutoff, inputs)).folder.exists():
            plan.staged.append(month)
        else:
            plan.todo.append(cutoff)
    return plan


def build_training(run: Run, history: History, cutoff: date) -> Training:
    with run.step("build_training", f"{cutoff}: building training tables"):
        from churn_pipeline.pipeline.training import training_tables

        return training_tables(history, cutoff, run.executor)


def train(run: Run, history: History, training: Training) -> Trained:
    with run.step("train", f"{training.cutoff}: validating and training models"):
        importlib.import_module(MODELS)
        from churn_pipeline.pipeline.base import base_to_score
        from churn_pipeline.pipeline.fitting import fit
        from churn_pipeline.pipeline.save_rate import policy_at

        base = base_to_score(history, training.cutoff, run.executor)
        return fit(history, training, base, policy_at(history, training.cutoff, run.executor))


def score(run: Run, history: History, training: Training, model: Trained, accept_weak: bool = False) -> Month:
    with run.step("score", f"{training.cutoff}: scoring {model.base.size:,} customers"):
        from churn_pipeline.pipeline.month import stage_month

        return stage_month(run, history, training, model, accept_weak)


def publish(run: Run, history: History, months: list[Month], skipped: dict[date, str] | None = None) -> Summary:
    from churn_pipeline.pipeline.publishing import publish_months

    folder, skipped = run.project.folder, skipped or {}
    lines = [f"Skipped {cutoff}. {reason}" for cutoff, reason in sorted(skipped.items())]
    cutoffs = sorted(month.cutoff for month in months)
    standing = cutoffs or [
        row["cutoff_date"] for row in stored(folder, "from cutoffs") if row["cutoff_date"] in skipped
    ]
    if not standing:
        raise TooLittleHistory("No month could be scored, so nothing was published.", *lines)
    with run.step("publish", "Publishing"):
        publish_months(run, history, months)
    if len(cutoffs) > 1:
        lines.append(f"Backfilled {len(cutoffs)} months, from {cutoffs[0]} to {cutoffs[-1]}. The last of them:")
    with open_warehouse(folder) as db:
        return Summary(
            max(standing), [*lines, *describe_cutoff(db, max(standing)), *where_to_look(folder, run.is_live)]
        )


def measure(run: Run, history: History) -> Summary:
    """Brings outcomes and results up to date, and leaves every score and list as it is."""
    importlib.import_module(MODELS)
    from churn_pipeline.pipeline.publishing import publish_months

    folder = run.project.folder
    with run.step("publish", "Publishing"):
        publish_months(run, history, [])
    with open_warehouse(folder) as db:
        [(cutoff,)] = db.execute(CURRENT_CUTOFF).fetchall()
        lines = describe_results(db) or ["Outcomes are up to date. No list has had controls."]
    return Summary(cutoff, [*lines, f"Report: {folder / layout.REPORT}"])


def mirror(run: Run) -> None:
    if run.project.config.publish:
        with run.step("mirror", "Writing to the company's database"):
            from churn_pipeline.warehouse.mirror import mirror as copy_to_database

            copy_to_database(run.project)
