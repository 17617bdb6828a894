"""`churn explain`: one customer's timeline, risk history, reasons and revenue curve."""

from dataclasses import dataclass, field
from datetime import date
from typing import Any

from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.plan import plan_features
from churn_pipeline.history.cohort import closed_windows
from churn_pipeline.history.history import History, load_history
from churn_pipeline.project import Project
from churn_pipeline.warehouse.read import open_warehouse, records

SHOWN = ("cutoff", "risk", "risk rank", "action", "run", "outcome")


@dataclass(frozen=True)
class Story:
    headline: str
    reasons: list[str]
    risks: list[dict[str, Any]]
    timeline: list[dict[str, Any]]
    curve: list[dict[str, Any]] = field(default_factory=list)  # by month of the revenue horizon


def explain_customer(project: Project, written_id: str) -> Story:
    is_lowercased = project.config.sources[project.config.churn.source].lowercase_ids
    customer_id = written_id.strip().lower() if is_lowercased else written_id.strip()
    with open_warehouse(project.folder) as db:
        risks = records(db, render("commands/risk_history"), [customer_id])
        months = records(db, render("revenue/customer_curve"), [customer_id, risks[0]["cutoff"]]) if risks else []
    history = load_history(project, date.max)
    if not (rows := timeline(history, customer_id)) and not risks:
        raise ChurnError(f"No source or score has the customer `{customer_id}`. Ids are text: 007 is not 7.")
    events = [row for row in rows if row["day"]]
    if not risks:
        why = (
            "has a label, so was learned from and not scored"
            if history.is_labelled
            else "was not active at any scored cutoff"
        )
        return Story(f"{customer_id} {why}.", [], [], events)
    latest = risks[0]
    reasons = [each for each in latest["reasons"] if each]
    reasons = reasons or fresh_reasons(history, latest, customer_id)
    shown = [{key: row[key] for key in SHOWN} for row in risks]
    curve = [{key: value for key, value in month.items() if value is not None} for month in months]
    return Story(headline(customer_id, latest), reasons, shown, events, curve)


def headline(customer_id: str, score: dict[str, Any]) -> str:
    detail = score["exclusion_reason"] or (score["contact_rank"] and f"call number {score['contact_rank']:,}")
    line = f"{customer_id} at {score['cutoff']}: {score['risk']} risk, ranked {score['risk rank']:,} by risk."
    if score["expected_profit"] is not None:
        line += f" Value {score['customer_value']:,.0f}; a contact is expected to earn {score['expected_profit']:,.0f}."
    elif score["customer_value"] is not None:
        line += f" Value {score['customer_value']:,.0f}."
    return f"{line} Action: {score['action']}{f' ({detail})' if detail else ''}."


def fresh_reasons(history: History, score: dict[str, Any], customer_id: str) -> list[str]:
    """Only where the stored model gives the published score again."""
    from churn_pipeline.model.reasons import reasons
    from churn_pipeline.model.store import load_model
    from churn_pipeline.scoring.predictions import scoring_plan
    from churn_pipeline.training import base_to_score

    base = base_to_score(history, cutoff := score["cutoff"])
    rows = base.rows[base.rows.customer_id == customer_id]
    if rows.empty:
        return [f"The sources no longer show this customer as active at {cutoff}."]
    closed = [window.cutoff for window in closed_windows(history, cutoff)]
    model, plan = load_model(history.project, score["model_id"]), plan_features(history, cutoff, closed)
    if not model:
        return ["The model behind this score is no longer stored, so its reasons cannot be given."]
    if set(model.encoder.names) <= set(plan.everything):
        plan, names = scoring_plan(plan, model)
        features, buckets = plan.compute(rows, names), rows.bucket.to_numpy()
        if abs(model.risk(features, buckets)[0] - score["churn_probability"]) < 1e-6:
            return reasons(model, plan.everything, features, buckets).iloc[0].dropna().tolist()
    return ["The data or the config behind this score have changed, so its reasons cannot be given."]


def timeline(history: History, customer_id: str) -> list[dict[str, Any]]:
    """Newest first. Attributes have no day."""
    rows = []
    with connect(history.project) as db:
        for name, source in history.sources.items():
            sql = render(
                "commands/timeline", rows=source.sql, kind=source.config.kind, has_notices=source.config.end_known_at
            )
            rows += [
                {"day": day, "source": name, "what": what} for day, what in db.execute(sql, [customer_id]).fetchall()
            ]
    return sorted(rows, key=lambda row: row["day"] or date.min, reverse=True)
