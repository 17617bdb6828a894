"""Sources as they were known at each cohort row's cutoff. Features read nothing else.

Every query here joins a relation `cohort` of (row_id, customer_key, cutoff, cutoff_month).
"""

from pathlib import Path

from churn_pipeline.config import Config
from churn_pipeline.engine import connect, render
from churn_pipeline.files import cached
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import later_times
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.source import Column, Source


def dated_columns(config: Config, source: Source) -> list[Column]:
    """The columns of a subscriptions or attributes table that describe the past."""
    usable = [column for column in source.columns if not column.is_ignored]
    if config.churn.definition == "labelled":
        return [column for column in usable if "_label" not in column.uses]
    if source.config.is_history_table:
        return usable
    fixed = {"_customer", "_time", "_id", *(column.key for column in source.columns if column.is_static)}
    return [
        column
        for column in usable
        if not {"_end", "_end_known_at"} & set(column.uses)
        and (column.is_static or (column.uses and fixed.issuperset(column.uses)))
    ]


def versions_sql(project: Project, source: Source, shard: Shard) -> str:
    """The rows of sql/history/versions.sql, with `dated_columns` as value_1 onwards. They are built once."""
    churn, keys = project.config.churn, [column.key for column in dated_columns(project.config, source)]
    has_counts = source.name == churn.source and bool(churn.counts_when)

    def write(target: Path) -> None:
        sql = render(
            "history/versions", subscriptions=source.sql, config=source.config, has_counts=has_counts, columns=keys
        )
        with connect(project, keeps_order=False) as db:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet, dictionary_size_limit 1000)")

    inputs = ([part.fingerprint for part in source.parts], source.config, has_counts, keys)
    return f"(from {parquet([cached(project.cache / 'versions', inputs, '.parquet', write)])} where {shard.holds()})"


def subscriptions_as_of(project: Project, source: Source, shard: Shard, moments: str = "cohort") -> str:
    return render("history/subscriptions_as_of", versions=versions_sql(project, source, shard), moments=moments)


def attributes_as_of(
    rows: str, columns: list[Column], valid_from: bool, known_at: bool, moments: str = "cohort"
) -> str:
    times = ["_time"] * valid_from + ["_known_at"] * known_at
    keys = [column.key for column in columns]
    return render("history/attributes_as_of", rows=rows, columns=keys, times=times, moments=moments)


def public_view(project: Project, source: Source, shard: Shard) -> str:
    """A source as users' SQL sees it: the past of the customers in `moment`, under its own column names."""
    roles = source.config
    if roles.kind == "events":
        columns = [column for column in source.columns if not column.is_ignored]
        values = [
            f"if({' and '.join(f'past.{identifier(time)} < moment.cutoff' for time in times) or 'true'}, "
            f"past.{identifier(column.key)}, null)"
            for column in columns
            for times in [later_times(source, column)]
        ]
        visible = "greatest(_time, _known_at)" if roles.known_at else "_time"
        rows = f"({source.sql}) as past join moment on _customer = moment.customer_id and {visible} < moment.cutoff"
        named = {roles.time: "_time"}
    else:
        columns = dated_columns(project.config, source)
        values = [f"value_{position}" for position in range(1, len(columns) + 1)]
        if roles.kind == "subscriptions":
            past = subscriptions_as_of(project, source, shard, "moment")
            named = {roles.start: "started_at", roles.end: "ended_at"}
        else:
            past = attributes_as_of(source.sql, columns, bool(roles.valid_from), bool(roles.known_at), "moment")
            named = {}
        rows = f"({past}) join moment using (row_id)"
    named |= {column.name: value for column, value in zip(columns, values, strict=True)}
    selected = "".join(f", {sql} as {identifier(str(name))}" for name, sql in named.items())
    return f"select moment.customer_id{selected} from {rows} order by all"
