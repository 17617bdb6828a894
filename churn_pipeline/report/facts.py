"""Everything that the report knows, read from the published warehouse. No query returns many rows."""

import json
import math
from dataclasses import dataclass, field
from typing import Any

from churn_pipeline.engine import Connection, render
from churn_pipeline.warehouse.read import records
from churn_pipeline.warehouse.uncertainty import Validation

Row = dict[str, Any]
LISTED_CUSTOMERS = 10


@dataclass(frozen=True)
class Facts:
    cutoff: Row
    model: Row
    calls: list[Row]
    leaderboard: list[Row]
    lift: list[Row]
    calibration: list[Row]
    roc: list[Row]
    drivers: list[Row]
    segments: list[Row]
    months: list[Row]
    performance: list[Row]
    campaigns: list[Row]
    sources: list[Row]
    drift: list[Row]
    offers: list[Row]
    owners: list[Row]
    responses: list[Row]
    uplift: list[Row]
    offer_results: list[Row]
    awaited: list[Row]
    forecast: list[Row]
    at_risk: list[Row]
    renewals: list[Row]
    cohorts: list[Row]
    past_forecasts: list[Row]
    config: Row  # of the run that scored the cutoff
    call_columns: dict[str, list[str]] = field(default_factory=dict)  # of `[report]`, with a value for each call
    settings_fault: str = ""

    @property
    def validation(self) -> Validation:
        return Validation.of(self.model, self.lift)

    @property
    def has_campaign(self) -> bool:
        return self.cutoff["save_rate"] is not None

    @property
    def is_labelled(self) -> bool:
        return self.cutoff["definition"] == "labelled"

    @property
    def winner(self) -> Row:
        return next(row for row in self.leaderboard if row["is_winner"])

    @property
    def pooled(self) -> Row | None:
        return next((row for row in self.campaigns if row["is_pooled"]), None)


def read_facts(db: Connection) -> Facts:
    def rows(sql: str, *values: object) -> list[Row]:
        return [{name: _finite(value) for name, value in row.items()} for row in records(db, sql, values)]

    [cutoff] = rows("from current_cutoff")
    day = cutoff["cutoff_date"]

    def current(table: str, order: str, where: str = "true") -> list[Row]:
        return rows(f"from {table} where cutoff_date = $1 and {where} order by {order}", day)

    runs = rows("select config from runs where run_id = $1 and config is not null", cutoff["run_id"])
    config, is_forecast = json.loads(runs[0]["config"]) if runs else {}, cutoff["revenue_amount"] is not None
    return Facts(
        cutoff=cutoff,
        model=current("models", "model_id")[0],
        calls=current("risk_scores", "contact_rank", f"contact_rank <= {LISTED_CUSTOMERS}"),
        leaderboard=current("leaderboard", "is_winner desc, kind, profit desc, auc desc, candidate"),
        lift=current("lift", "decile"),
        calibration=current("calibration", "decile"),
        roc=current("roc_curve", "false_positive_rate, true_positive_rate"),
        drivers=current("feature_importance", "importance desc, feature"),
        segments=current("segments", "position"),
        months=current("churn_by_month", "month"),
        performance=rows("from performance order by cutoff_date"),
        campaigns=rows("from campaign_results order by is_pooled desc, cutoff_date desc"),
        sources=current("source_health", "source"),
        drift=rows(render("report/drift"), day),
        offers=current("offers", "contact_count desc, offer"),
        owners=rows(render("report/owners"), day) if config.get("campaign", {}).get("owner") else [],
        responses=current("responses", "offer, segment is not null, contact_count desc, segment"),
        uplift=current("uplift_curve", "contact_share"),
        offer_results=rows("from offer_results order by contact_count desc, offer"),
        awaited=rows(render("report/awaited"), day),
        forecast=current("revenue_forecast", "month") if is_forecast else [],
        at_risk=current("revenue_segments", "position, revenue_at_risk desc, segment") if is_forecast else [],
        renewals=rows(render("report/renewals_by_month"), day) if is_forecast else [],
        cohorts=current("cohort_retention", "cohort desc, age_months") if is_forecast else [],
        past_forecasts=rows(render("report/past_forecasts")) if is_forecast else [],
        config=config,
    )


def _finite(value: object) -> object:
    """NaN and infinity are as unknown as NULL, and JSON cannot hold them."""
    return None if isinstance(value, float) and not math.isfinite(value) else value


def having(rows: list[Row], *names: str) -> list[Row]:
    """The rows in which these figures are known."""
    return [row for row in rows if all(row[name] is not None for name in names)]


def column(rows: list[Row], name: str) -> list[Any]:
    return [row[name] for row in rows]
