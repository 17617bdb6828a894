"""Applies the leak screen to a run's features, and names what it keeps out."""

from dataclasses import replace

import pandas as pd

from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.features.feature import Feature
from churn_pipeline.features.leaks import screen_labels, screen_subscriptions
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import dated_columns, versions_sql
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.today import todays_values
from churn_pipeline.spread import Spread, locally

SCREENED_CUSTOMERS = 30_000
FEW_ROWS = 50


def screened(plan: FeaturePlan, rows: pd.DataFrame, spread: Spread = locally) -> FeaturePlan:
    """`rows` are the labelled training rows."""
    features = {name: each for name, each in plan.everything.items() if each.column and not each.column.is_trusted}
    if not features:
        return plan
    rows = rows[rows.lot <= SCREENED_CUSTOMERS / max(rows.customer_key.nunique(), 1)]
    once_each = rows.sort_values(["draw", "customer_id"]).drop_duplicates("customer_key").index
    # Today's values give away the newest window most of all, and older ones would dilute that.
    newest = rows.index[rows.cutoff == rows.cutoff.max()]
    values = plan.compute(rows.loc[once_each.union(newest)], list(features), spread)
    reasons = {name: reason for name in features if (reason := names_rows(values[name][once_each]))}
    undated = {name: each for name, each in features.items() if each.is_undated and name not in reasons}
    for chosen in [once_each] if len(newest) == len(rows) else [newest, once_each]:
        reasons |= screen_labels(values.loc[chosen, list(undated)], rows.churned[chosen])
    if undated and plan.history.project.config.churn.definition == "subscription":
        reasons |= screen_subscriptions(latest_subscriptions(plan, undated), plan.cutoff)
    return replace(
        plan, left_out={features[name].theme: sentence(features[name], why) for name, why in reasons.items()}
    )


def sentence(feature: Feature, reason: str) -> str:
    assert feature.column
    return (
        f"Left out `{feature.column.name}` of `{feature.source}`: {reason}. "
        "If it is known before customers leave, list it under `trust`."
    )


def names_rows(values: pd.Series) -> str | None:
    values = values.dropna()
    distinct = values.nunique()
    if len(values) < FEW_ROWS or distinct < 0.8 * len(values):
        return None
    if not pd.api.types.is_numeric_dtype(values):
        return "nearly every customer has a different text"
    # Measured whole numbers this close together would repeat.
    expected_repeats = len(values) ** 2 / (2 * (values.max() - values.min()))
    is_counter = distinct == len(values) and expected_repeats >= 10 and (values % 1 == 0).all()
    return "it numbers the rows" if is_counter else None


def latest_subscriptions(plan: FeaturePlan, features: dict[str, Feature]) -> pd.DataFrame:
    history, defining = plan.history, plan.history.defining
    by_source = {
        source.name: {
            name: each.column for name, each in features.items() if each.column and each.source == source.name
        }
        for source in history.sources.values()
    }
    dated = dated_columns(history.project.config, defining)
    own = {name: f"value_{dated.index(column) + 1}" for name, column in by_source[defining.name].items()}
    attributes = [
        (todays_values(source, list(columns.values())), {name: column.key for name, column in columns.items()})
        for source in history.of_kind("attributes")
        if (columns := by_source[source.name])
    ]
    versions = versions_sql(history.project, defining, Shard())
    starts = sum(rows for day, rows in history.coverage[defining.name].rows_by_day.items() if day < plan.cutoff)
    sql = render("features/latest_subscriptions", versions=versions, own=own, attributes=attributes)
    with connect(history.project) as db:
        return fetch(db, sql, {"cutoff": plan.cutoff, "share": min(1.0, SCREENED_CUSTOMERS / max(starts, 1))})
