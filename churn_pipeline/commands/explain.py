"""`churn explain`: one customer's timeline, risk history and reasons."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from churn_pipeline.engine import connect
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.plan import plan_features
from churn_pipeline.history.history import History, load_history
from churn_pipeline.history.sample import closed_windows
from churn_pipeline.project import Project
from churn_pipeline.warehouse.read import open_warehouse, records

SHOWN_MONTHS = 12
RISKS = """
    select cutoff_date as cutoff, printf('%.1f%%', 100 * scores.churn_probability) as risk, risk_rank as rank,
        scores.action, if(scores.backfilled, 'backfilled', 'live') as run,
        case churned when 1 then 'left' when 0 then 'stayed' end as outcome,
        model_id, exclusion_reason, [reason_1, reason_2, reason_3] as reasons
    from risk_scores as scores left join outcomes using (cutoff_date, customer_id)
    where customer_id = $1 order by cutoff_date desc
"""


@dataclass(frozen=True)
class Story:
    headline: str
    reasons: list[str]
    risks: list[dict[str, Any]]
    timeline: list[dict[str, Any]]


def explain_customer(project: Project, written_id: str) -> Story:
    is_lowercased = project.config.sources[project.config.churn.source].lowercase_ids
    customer_id = written_id.strip().lower() if is_lowercased else written_id.strip()
    with open_warehouse(project.folder) as db:
        risks = records(db, RISKS, [customer_id])
    history = load_history(project, date.max)
    events = timeline(history, customer_id)
    if not risks:
        if not events:
            raise ChurnError(f"No source or score has the customer `{customer_id}`. Ids are text: 007 is not 7.")
        return Story(f"{customer_id} was not active at any scored cutoff.", [], [], events)
    latest = risks[0]
    reasons = [each for each in latest["reasons"] if each] or fresh_reasons(
        history, latest["cutoff"], latest["model_id"], customer_id
    )
    action = latest["action"] + (f" ({latest['exclusion_reason']})" if latest["exclusion_reason"] else "")
    headline = f"{customer_id} at {latest['cutoff']}: {latest['risk']} risk, rank {latest['rank']:,}, action {action}."
    shown = ("cutoff", "risk", "rank", "action", "run", "outcome")
    return Story(headline, reasons, [{column: row[column] for column in shown} for row in risks], events)


def fresh_reasons(history: History, cutoff: date, model_id: str, customer_id: str) -> list[str]:
    from churn_pipeline.model.reasons import reasons
    from churn_pipeline.model.store import load_model
    from churn_pipeline.pipeline.base import base_to_score
    from churn_pipeline.pipeline.fitting import fit
    from churn_pipeline.pipeline.save_rate import policy_at
    from churn_pipeline.pipeline.scoring import scoring_plan
    from churn_pipeline.pipeline.training import training_tables

    base = base_to_score(history, cutoff)
    rows = base.rows[base.rows.customer_id == customer_id]
    if rows.empty:
        return [f"The sources no longer show this customer as active at {cutoff}."]
    closed = [] if history.is_labelled else [window.cutoff for window in closed_windows(history, cutoff)]
    model, plan = load_model(history.project, model_id), plan_features(history, cutoff, closed)
    if not model or not set(model.encoder.names) <= set(plan.everything):
        model = fit(history, training_tables(history, cutoff), base, policy_at(history, cutoff)).model
    plan, names = scoring_plan(plan, model)
    return reasons(model, plan.everything, plan.compute(rows, names), rows.lot.to_numpy()).iloc[0].dropna().tolist()


def timeline(history: History, customer_id: str) -> list[dict[str, Any]]:
    """Each start, end and contact, and each source's events by month, newest first."""
    rows = []
    with connect(history.project) as db:
        for name, source in history.sources.items():
            own = f"from ({source.sql}) where _customer = $1"
            sql = {
                "subscriptions": f"select _time::date, 'started' {own} union "
                f"select _end::date, 'ended' {own} and _end is not null",
                "events": f"select max(_time)::date, format('{{}} in {{}}, up to this day', count(*), "
                f"monthname(max(_time))) {own} group by date_trunc('month', _time) "
                f"order by 1 desc limit {SHOWN_MONTHS}",
                "contacts": f"select _time::date, 'contacted' {own}",
            }.get(source.config.kind)
            found = db.execute(sql, [customer_id]).fetchall() if sql else []
            rows += [{"day": day, "source": name, "what": what} for day, what in found]
    return sorted(rows, key=lambda row: row["day"], reverse=True)
