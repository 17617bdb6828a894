"""Customers whose outcome was decided between the cutoff and today's run, so that no call can change it."""

from datetime import date

import pandas as pd

from churn_pipeline.dates import DAY
from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.history.asof import versions_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import counted_events


def already_decided(history: History, cutoff: date) -> pd.Series | None:
    """By customer id, what happened. A window that is over is a replay, and its list stays as it was then."""
    project, churn, source = history.project, history.project.config.churn, history.defining
    window = churn.window_at(cutoff)
    if history.is_labelled or history.today >= window.ends:
        return None
    tomorrow = history.today + DAY
    last_day = max(history.coverage[source.name].live_days(tomorrow), default=date.min)
    if last_day < cutoff:
        return None
    if churn.definition == "subscription":
        sql = render("campaign/already_left", versions=versions_sql(project, source, Shard()))
        values = {"cutoff": cutoff, "day": last_day + DAY, "day_less_grace": churn.grace.before(last_day)}
    else:
        parts = counted_events(source, bool(churn.counts_when)).parts
        recent = [part.sql for part in parts if history.days_of_part[source.key, part.fingerprint][1] >= cutoff]
        sql = render("campaign/already_back", events=recent)
        values = {"window_starts": window.starts, "tomorrow": tomorrow}
    with connect(project) as db:
        return fetch(db, sql, values).set_index("customer_id").reason
