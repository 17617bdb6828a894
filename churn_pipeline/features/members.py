"""Features of an account's users: how many are active, and the trend in that."""

from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from pathlib import Path

import pyarrow as pa

from churn_pipeline.dates import days_into_month
from churn_pipeline.engine import Connection, connect, render
from churn_pipeline.features.feature import Feature, Telling, fact, select
from churn_pipeline.features.sentences import Members, Noun
from churn_pipeline.files import cached
from churn_pipeline.history.shards import Shard
from churn_pipeline.parallel import Executor
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal, parquet
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Part, Source

# The columns of sql/features/members.sql, each with its label.
OF_MEMBERS = {
    "active_users_1m": "{members} with {events} in the last month",
    "active_users_3m": "{members} with {events} in the last 3 months",
    "active_users_share": "share of {members} with {events} in the last month",
    "active_users_trend": "{members} with {events} last month, against their usual",
}
FACTS = ("seen", "active_users_1m", "active_2_ago", "active_3_ago", "active_4_ago")


@dataclass(frozen=True)
class MemberFamily:
    features: tuple[Feature, ...]
    activity: tuple[Path, ...]

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        return db.sql(select(features, render("features/members", activity=parquet(self.activity)))).to_arrow_table()


def member_family(project: Project, source: Source, cutoff: date, executor: Executor) -> MemberFamily:
    config = source.config
    column = config.user or (config.via and config.via.on)
    if not column:
        return MemberFamily((), ())
    noun = snake_case(column).removesuffix("_id").replace("_", " ")
    words = Members(cutoff, Noun.regular("user" if noun == "id" else noun), Noun.of(source))
    *counts, share, trend = (
        Feature(
            f"{source.key}_{name}",
            name,
            label.format(members=words.noun.many, events=words.events.many),
            f"{source.key}_users",
            source.name,
            when_blank=f"no {words.events.many} on record",
            telling=Telling.of(source.key, FACTS, words.active),
        )
        for name, label in OF_MEMBERS.items()
    )
    facts = [fact(source.key, name, name, source.name) for name in FACTS]
    activity = executor(partial(_member_months, project, bool(config.known_at), days_into_month(cutoff)), source.parts)
    return MemberFamily((*counts, replace(share, unit="share"), replace(trend, unit="trend"), *facts), tuple(activity))


def _member_months(project: Project, arrives_late: bool, offset_days: int, part: Part) -> Path:
    def write(target: Path) -> None:
        sql = render("features/member_months", events=part.sql, arrives_late=arrives_late)
        with connect(project, keeps_order=False) as db:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet)", {"offset_days": offset_days})

    return cached(project.cache / "members", (part.fingerprint, offset_days), ".parquet", write)
