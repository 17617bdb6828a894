"""Features of subscriptions: tenure, anniversaries, known ends, earlier spells and static values."""

from dataclasses import dataclass
from datetime import date
from functools import partial

import pyarrow as pa

from churn_pipeline.engine import Connection, render
from churn_pipeline.features.feature import DEADLINE, Feature, Telling, date_facts, fact, select, value_feature
from churn_pipeline.features.sentences import Noun, Subscriptions, day_sql
from churn_pipeline.history.asof import dated_columns, subscriptions_as_of, versions_sql
from churn_pipeline.history.shards import Shard
from churn_pipeline.project import Project
from churn_pipeline.sources.source import Column, Source

# The columns of sql/features/subscriptions.sql, each with its theme and label.
OF_SUBSCRIPTIONS = {
    "tenure_days": ("tenure", "days as a customer"),
    "days_since_last": ("tenure", "days since the latest subscription began"),
    "days_since_first": ("tenure", "days since the first subscription began"),
    "days_to_anniversary": ("anniversary", "days to their anniversary"),
    "count_all": ("spells", "subscriptions so far"),
    "earlier_spells": ("spells", "times they left before"),
    "live_count": ("live", "live subscriptions"),
    "days_since_notice": ("ending", "days since they gave notice"),
    "days_until_end": ("ending", "days until the subscription ends"),
}
OF_STATES = {"days_since_last": "days since the latest change or payment", "count_all": "changes or periods so far"}
WHEN_BLANK = {"days_since_notice": "no notice given", "days_until_end": "no end date"}
# Much else can stand in for a renewal being near, so these dates speak first.
CLARITIES = {"days_since_notice": 100, "days_until_end": 100, "days_to_anniversary": DEADLINE}
FACTS = {
    "start": day_sql("if(tenure_days is null, null, spell_started_at)"),
    "first": day_sql("first_at"),
    "last": day_sql("last_at"),
    "notice": day_sql("if(days_since_notice is null, null, notice_at)"),
    "end": f"{day_sql('cutoff')} + days_until_end",
    "returns": "earlier_spells",
}


@dataclass(frozen=True)
class SubscriptionFamily:
    features: tuple[Feature, ...]
    project: Project
    source: Source

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        columns, grace = dated_columns(self.project.config, self.source), self.project.config.churn.grace
        known = subscriptions_as_of(self.project, self.source, shard)
        positions = list(range(1, len(columns) + 1))
        numbers = [position for position in positions if columns[position - 1].kind == "number"]
        rows = render("features/subscriptions", known=known, values=positions, numbers=numbers)
        values = {"grace_months": grace.months, "grace_days": grace.days}
        return db.sql(select(features, rows), params=values).to_arrow_table()


def subscription_family(
    db: Connection, project: Project, source: Source, cutoff: date, changing: list[Column]
) -> SubscriptionFamily:
    """`changing` are the columns whose changes the rows show, so that they are dated beyond doubt."""
    is_defining, features = source.name == project.config.churn.source, []
    tellings = _tellings(project, source, cutoff)
    for sql, (theme, label) in OF_SUBSCRIPTIONS.items():
        if theme == "ending" and not source.config.end_known_at:
            continue
        if sql == "days_until_end" and _has_notices_without_ends(db, project, source, cutoff):
            continue
        name = sql if is_defining and sql == "tenure_days" else f"{source.key}_{sql}"
        label = OF_STATES.get(sql, label) if source.has_states else label
        if not is_defining:
            theme, label = f"{source.key}_{theme}", f"{label} ({source.name})"
        features.append(
            Feature(
                name,
                sql,
                label,
                theme,
                source.name,
                shows_future=sql == "days_until_end",
                when_blank=WHEN_BLANK.get(sql, ""),
                clarity=CLARITIES.get(sql, 1),
                telling=tellings.get(sql),
            )
        )
    columns = dated_columns(project.config, source)
    for position, column in enumerate(columns, 1):
        value = value_feature(source.name, source.key, column, f"value_{position}", column not in changing, cutoff)
        features.append(value)
        if column.kind == "number":
            for suffix, span in (("sum_all", "all"), ("sum_live", "live")):
                name, sql, label = (
                    f"{value.name}_{suffix}",
                    f"{value.sql}_{suffix}",
                    f"{value.label} over {span} subscriptions",
                )
                features.append(Feature(name, sql, label, value.theme, source.name, clarity=0.1))
    facts = [fact(source.key, name, sql, source.name) for name, sql in FACTS.items()]
    return SubscriptionFamily((*features, *facts, *date_facts(source.name, source.key, columns)), project, source)


def _tellings(project: Project, source: Source, cutoff: date) -> dict[str, Telling]:
    churn, told = project.config.churn, partial(Telling.of, source.key)
    suffix = "" if source.name == churn.source else f" ({source.name})"
    words = Subscriptions(cutoff, suffix, churn.lead.in_months + churn.window.in_months)
    noun = Noun.of(source).one if source.config.noun else "subscription"
    latest = "latest change or payment on" if source.has_states else f"latest {noun} began on"
    return {
        "tenure_days": told(["start"], partial(words.start, "customer since")),
        "days_since_last": told(["last"], partial(words.start, latest)),
        "days_since_first": told(["first"], partial(words.start, "first joined on")),
        "days_to_anniversary": told(["start", "notice", "end"], words.anniversary),
        "earlier_spells": told(["returns"], words.returns),
        "days_since_notice": told(["notice", "end"], words.ending),
        "days_until_end": told(["notice", "end"], words.ending),
    }


def _has_notices_without_ends(db: Connection, project: Project, source: Source, cutoff: date) -> bool:
    """Some exports fill in the end only once it passes. Past months would then know more than today."""
    [(found,)] = db.execute(
        f"select count(*) > 0 from {versions_sql(project, source, Shard())} "
        "where known_from < $1 and notice_at < $1 and notice_at > started_at and ended_at is null",
        [cutoff],
    ).fetchall()
    return found
