"""One scored cutoff, staged as files until it is published. A backfill resumes from these."""

import tempfile
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import pandas as pd

from churn_pipeline.dates import Span
from churn_pipeline.engine import connect
from churn_pipeline.errors import WeakModel
from churn_pipeline.files import remove, replacing
from churn_pipeline.history.history import History
from churn_pipeline.model.store import save_model
from churn_pipeline.pipeline.contacts import holds
from churn_pipeline.pipeline.drift import drift
from churn_pipeline.pipeline.fitting import Trained
from churn_pipeline.pipeline.inputs import inputs_digest
from churn_pipeline.pipeline.notes import list_notes
from churn_pipeline.pipeline.run import Run
from churn_pipeline.pipeline.scoring import score_base
from churn_pipeline.pipeline.segments import churn_by_month, segments
from churn_pipeline.pipeline.source_health import source_health
from churn_pipeline.pipeline.training import Training
from churn_pipeline.warehouse.publish import write_staged
from churn_pipeline.warehouse.read import latest_live_cutoff, stored


@dataclass(frozen=True)
class Month:
    cutoff: date
    folder: Path

    @classmethod
    def staged_for(cls, run: Run, cutoff: date, inputs: str) -> "Month":
        return cls(cutoff, run.project.cache / "staged" / f"{cutoff}-{run.id if run.is_live else inputs}")


def stage_month(run: Run, history: History, training: Training, trained: Trained, accept_weak: bool) -> Month:
    project, cutoff = run.project, training.cutoff
    if run.is_live and not trained.beats_chance and not accept_weak:
        protect_good_list(run, trained)
    inputs = inputs_digest(history, cutoff)
    month, model_id = Month.staged_for(run, cutoff, inputs), f"{cutoff}-{inputs[:8]}"
    window = project.config.churn.window_at(cutoff)
    # Whoever is active once a window has ended is past its outcome, so the grace need hold nobody.
    held_until = Span(months=1).after(cutoff) if history.is_labelled else window.ends
    held = holds(project, cutoff, held_until).iloc[: None if run.is_live else 0]

    month.folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=month.folder.parent) as scratch:
        Path(scratch).chmod(month.folder.parent.stat().st_mode)  # workers write here too
        scores, sample = score_base(training.plan, trained, held.action, run.is_live, Path(scratch), run.executor)
    save_model(project, model_id, trained.model)

    notes = [*history.notes, *training.plan.left_out.values(), *trained.notes]
    notes += list_notes(run, cutoff, scores, trained.policy)
    facts: dict[str, object] = {"definition": project.config.churn.definition, "notes": notes, "inputs_digest": inputs}
    if not history.is_labelled:
        facts |= {"window_starts": window.starts, "window_ends": window.ends, "window_closes": window.closes}
    control_share = trained.policy.campaign.control_share if trained.policy else 0
    listed = scores[scores.action.isin(["contact", "control"]) & run.is_live]
    frames = trained.tables | {
        "risk_scores": scores,
        "cutoffs": pd.DataFrame([list_totals(scores, trained)]),
        "lists": listed.assign(
            is_carried_over=listed.customer_id.map(held.is_carried_over).eq(True),
            control_share=listed.customer_id.map(held.control_share).fillna(control_share),
        ),
        "drift": drift(trained, training.plan.features, sample, scores.churn_probability),
        "segments": segments(trained, training.plan.features),
        "churn_by_month": churn_by_month(training.sample),
        "source_health": source_health(history, cutoff),
    }
    shared = {
        "cutoff_date": cutoff,
        "model_id": model_id,
        "run_id": run.id,
        "backfilled": not run.is_live,
        "held_until": held_until,
    }
    if policy := trained.policy:
        shared |= policy.campaign.model_dump(include={"offer_cost", "offer_paid", "contact_cost"})
        shared |= {"save_rate": policy.save_rate, "save_rate_is_measured": policy.is_measured}
    remove(month.folder)
    with connect(project) as db, replacing(month.folder) as draft:
        write_staged(db, draft, frames, {**shared, **facts})
    return month


def list_totals(scores: pd.DataFrame, trained: Trained) -> dict[str, object]:
    counts, contacts = scores.action.value_counts(), scores[scores.action == "contact"]
    totals: dict[str, object] = {"active_count": len(scores), "expected_churners": scores.churn_probability.sum()}
    totals |= {f"{action}_count": counts[action] for action in ("contact", "control", "excluded")}
    if policy := trained.policy:
        risk, value = contacts.churn_probability.to_numpy(), contacts.customer_value.to_numpy()
        totals["expected_cost"], totals["expected_profit"] = (policy.cost(risk).sum(), contacts.expected_profit.sum())
        totals["break_even_save_rate"] = policy.break_even_save_rate(risk, value)
    return totals


def protect_good_list(run: Run, trained: Trained) -> None:
    sql = "from models where beats_chance and cutoff_date = $1"
    for current in stored(run.project.folder, sql, [latest_live_cutoff(run.project.folder)]):
        raise WeakModel(
            f"The new model validates no better than chance (AUC {trained.tables['models'].auc[0]:.2f}), so the "
            f"list of {current['cutoff_date']} (AUC {current['auc']:.2f}) stays. Look for broken data with "
            "`churn check`, or publish anyway with `churn score --accept-weak`."
        )
