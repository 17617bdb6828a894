"""As windows close: what happened to each scored customer, and what the campaigns earned."""

from collections.abc import Iterator
from datetime import date
from typing import Any

import pandas as pd

from churn_pipeline.campaign.results import campaign_results
from churn_pipeline.dates import Span, Window
from churn_pipeline.engine import Connection, fetch, render
from churn_pipeline.history.cohort import ALL_DATA, Cohorts
from churn_pipeline.history.history import History
from churn_pipeline.model import metrics
from churn_pipeline.parallel import Executor
from churn_pipeline.warehouse.publish import Draft
from churn_pipeline.warehouse.read import records

REVISED_FOR = Span(months=3)  # after closing, outcomes follow late rows and corrections this long


def observe(
    history: History, db: Connection, closed_by: date, settled: set[date], executor: Executor
) -> Iterator[tuple[date, pd.DataFrame]]:
    """Labels for the cutoffs in `db` whose windows, as they were defined then, are closed and not settled."""
    sql = "from cutoffs where window_closes <= $1 and definition = $2 order by cutoff_date"
    for row in records(db, sql, [closed_by, history.project.config.churn.definition]):
        if row["cutoff_date"] not in settled or REVISED_FOR.after(row["window_closes"]) > closed_by:
            window = Window(row["cutoff_date"], row["window_starts"], row["window_ends"], row["window_closes"])
            yield (
                window.cutoff,
                Cohorts.of(history, [window], ALL_DATA, executor).all_rows(executor)[["customer_id", "churned"]],
            )


def fill_outcomes(draft: Draft, history: History, restaged: set[date], executor: Executor) -> None:
    db, has_stored = draft.db, "outcomes" in draft.published_tables
    settled = (
        {row[0] for row in db.execute("select cutoff_date from published.performance").fetchall()}
        if has_stored
        else set()
    )
    # A cutoff that was scored again may now have a longer window, which is still open.
    outcomes: dict[object, str] = dict.fromkeys(restaged, "outcomes where false")
    performance: dict[object, str] = dict.fromkeys(restaged, "performance where false")
    closed_by = date.min if history.is_labelled else history.complete_until()
    for cutoff, observed in observe(history, db, closed_by, settled - restaged, executor):
        draft.relation("observed", observed)
        outcomes[cutoff] = f"outcomes_{cutoff:%Y%m%d}"
        sql = render("warehouse/outcomes", has_stored=has_stored)
        db.execute(f"create temp table {outcomes[cutoff]} as {sql}", {"cutoff": cutoff})
        known = f"from {outcomes[cutoff]} where churned is not null and risk_decile is not null"
        if len(rows := fetch(db, f"select cutoff_date as cutoff, churned, churn_probability, backfilled {known}")):
            performance[cutoff] = draft.relation(f"performance_{cutoff:%Y%m%d}", pd.DataFrame([realised(rows)]))
    draft.fill_by_cutoff("outcomes", outcomes)
    draft.fill_by_cutoff("performance", performance)
    if len(results := campaign_results(assigned_with_outcomes(db))):
        draft.insert("campaign_results", f"from {draft.relation('results', results)}")


def assigned_with_outcomes(db: Connection) -> pd.DataFrame:
    sql = f"select assigned.*, churned from ({render('campaign/assigned')}) as assigned"
    return fetch(db, f"{sql} join outcomes using (cutoff_date, customer_id) order by cutoff_date, customer_id")


def realised(rows: pd.DataFrame) -> dict[str, Any]:
    rows, risk = rows.assign(weight=1.0), rows.churn_probability.to_numpy()
    deciles = metrics.deciles(rows, risk)
    return {
        "cutoff_date": rows.cutoff[0],
        "backfilled": rows.backfilled[0],
        "customer_count": len(rows),
        "predicted_rate": risk.mean(),
        "churn_rate": rows.churned.mean(),
        "auc": metrics.auc(rows, risk),
        "brier": metrics.brier(rows, risk),
        "calibration_error": metrics.calibration_error(deciles),
        "top_decile_lift": deciles.lift.iloc[0],
        "top_30_capture": deciles.cumulative_capture[deciles.decile <= 3].max(),
    }
