"""As windows close: what happened to each scored and each listed customer, and what the lists earned."""

from dataclasses import replace
from datetime import date
from functools import cache, partial
from typing import Any

import pandas as pd
import pyarrow as pa

from churn_pipeline.campaign.experiment import as_experiment
from churn_pipeline.campaign.ledger import CallList, Ledger
from churn_pipeline.campaign.results import campaign_results, offer_results
from churn_pipeline.config import Churn
from churn_pipeline.dates import DAY, Span, Window, days_into_month, months_before
from churn_pipeline.engine import Connection, connect, fetch, render
from churn_pipeline.history.cohort import ALL_DATA, Cohorts
from churn_pipeline.history.history import History, load_history
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.model import metrics
from churn_pipeline.parallel import Executor
from churn_pipeline.quoting import literal
from churn_pipeline.revenue.accounts import Accounts
from churn_pipeline.warehouse.read import records
from churn_pipeline.warehouse.writer import Writer

OBSERVED = ("outcomes", "performance")
REVISED_FOR = Span(months=3)  # after closing, outcomes follow late rows and corrections this long
REVISED = """
    from outcomes join observed on hash(customer_id) = customer_key
    where cutoff_date = $1 and outcomes.churned is distinct from observed.churned limit 1
"""


def fill_outcomes(
    writer: Writer, ledger: Ledger, history: History | None, fresh: set[date], executor: Executor
) -> None:
    """`fresh` cutoffs were scored again, maybe over a longer window that is still open."""
    db = writer.db
    if history and not history.project.config.churn.is_dated:
        history = None
    _fill_scored(writer, history, fresh, executor)
    db.execute(
        "delete from list_outcomes where run_id not in (select run_id from ledger where status in ('new', 'sent'))"
    )
    if history:
        _fill_listed(writer, ledger, history, executor)
        _fill_revenue(db, history, executor)
    db.execute("delete from campaign_results; delete from offer_results")
    if records(db, "from list_outcomes limit 1"):
        assigned = as_experiment(fetch(db, render("warehouse/assigned")))
        writer.insert("campaign_results", campaign_results(assigned))
        if assigned.offer.notna().any():
            writer.insert("offer_results", offer_results(assigned))


def _is_due(window: Window, is_stored: bool, history: History) -> bool:
    closed_by = history.complete_until()
    return window.closes <= closed_by and (not is_stored or REVISED_FOR.after(window.closes) > closed_by)


def _fill_scored(writer: Writer, history: History | None, fresh: set[date], executor: Executor) -> None:
    db = writer.db
    settled = {cutoff for (cutoff,) in db.execute("select cutoff_date from performance").fetchall()} - fresh
    outcomes: dict[date, str | None] = dict.fromkeys(fresh)
    performance = outcomes.copy()
    for row in records(db, "from cutoffs where window_closes is not null order by cutoff_date"):
        window = Window(cutoff := row["cutoff_date"], row["window_starts"], row["window_ends"], row["window_closes"])
        if not history or row["definition"] != history.project.config.churn.definition:
            continue
        if not _is_due(window, cutoff in settled, history):
            continue
        labels = partial(_labels, Cohorts.of(history, [window], ALL_DATA, executor))
        db.register("observed", pa.concat_tables(executor(labels, all_shards(history.shards))))
        if cutoff in settled and not records(db, REVISED, [cutoff]):
            continue
        outcomes[cutoff] = name = f"outcomes_{cutoff:%Y%m%d}"
        sql = render("warehouse/outcomes", is_revision=cutoff in settled)
        db.execute(f"create temp table {name} as {sql}", {"cutoff": cutoff})
        if len(rows := fetch(db, render("warehouse/risk_bands", outcomes=name))):
            performance[cutoff] = f"performance_{cutoff:%Y%m%d}"
            facts = {"cutoff_date": cutoff, "backfilled": row["backfilled"]}
            db.register(f"performance_{cutoff:%Y%m%d}", pd.DataFrame([facts | _realised(rows)]))
    writer.replace_cutoffs("outcomes", outcomes)
    writer.replace_cutoffs("performance", performance)


def _labels(cohorts: Cohorts, shard: Shard) -> pa.Table:
    with connect(cohorts.history.project) as db:
        cohorts.create_views(db, shard)
        return db.sql("select customer_key, churned from members").to_arrow_table()


def _fill_listed(writer: Writer, ledger: Ledger, history: History, executor: Executor) -> None:
    """Each list is measured over its own window and by its own terms, whatever the config says now."""
    db, project = writer.db, history.project
    stored = {run_id for (run_id,) in db.execute("select distinct run_id from list_outcomes").fetchall()}

    @cache
    def history_under(terms: Churn) -> History:
        changed = replace(project, config=project.config.model_copy(update={"churn": terms}))
        return history if terms == project.config.churn else load_history(changed, history.today, executor)

    for each in ledger.lists:
        is_measurable = each.counts and each.definition == project.config.churn.definition
        if is_measurable and _is_due(each.window, each.run_id in stored, history):
            sql = "select customer_id, cutoff_date::timestamp as cutoff from lists where run_id = $1"
            cohorts = Cohorts.of(
                history_under(_terms_of(each, project.config.churn)), [each.window], ALL_DATA, executor
            )
            db.register("observed", cohorts.rows_among(fetch(db, sql, [each.run_id]))[["customer_id", "churned"]])
            db.execute(f"create or replace temp table seen as {render('warehouse/list_outcomes')}", [each.run_id])
            writer.replace("list_outcomes", "seen", f"run_id = {literal(each.run_id)}")


def _fill_revenue(db: Connection, history: History, executor: Executor) -> None:
    """Puts what happened beside the forecasts that were made for the same amount and definition."""
    revenue, churn = history.project.config.revenue, history.project.config.churn
    if not revenue:
        return
    due: dict[int, list[dict[str, Any]]] = {}
    for row in records(db, render("warehouse/forecast_months"), [revenue.amount, churn.definition]):
        offset, start = days_into_month(row["cutoff_date"]), row["month"]
        following = months_before(start - offset * DAY, -1) + offset * DAY
        # A subscription's month is settled on its first day, and a shop's on its last.
        ends = start + DAY if churn.definition == "subscription" else following
        if _is_due(Window(start, start, ends, ends), row["actual_revenue"] is not None, history):
            due.setdefault(offset, []).append(row)
    for rows in due.values():
        db.register("due", pd.DataFrame(rows)[["cutoff_date", "month"]])
        accounts, starts = Accounts.of(history, rows[0]["cutoff_date"], executor), {row["month"] for row in rows}
        monthly, values = accounts.monthly(db, Shard(), sorted(starts), ALL_DATA)
        db.execute(render("warehouse/actual_revenue", monthly=monthly), values)


def _terms_of(made: CallList, churn: Churn) -> Churn:
    lengths = {"grace": Span.parse(made.grace), "active_within": Span.parse(made.active_within)}
    return churn.model_copy(update=lengths | {"counts_when": made.counts_when})


def _realised(rows: pd.DataFrame) -> dict[str, Any]:
    rows, risk = rows.assign(cutoff=0, relative_risk=1.0), rows.risk.to_numpy()
    deciles = metrics.deciles(rows, risk)
    return {
        "customer_count": int(rows.weight.sum()),
        "predicted_rate": metrics.mean(rows, risk),
        "churn_rate": metrics.mean(rows, rows.churned),
        "auc": metrics.auc(rows, risk),
        "brier": metrics.brier(rows, risk),
        "calibration_error": metrics.calibration_error(deciles),
        "top_decile_lift": deciles.lift.iloc[0],
        "top_30_capture": deciles.cumulative_capture[deciles.decile <= 3].max(),
    }
