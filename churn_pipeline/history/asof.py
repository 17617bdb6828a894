"""Sources as they were known at each cohort row's cutoff. Features read nothing else.

Every query here joins a relation `cohort` of (row_id, customer_key, cutoff, cutoff_month).
"""

from collections.abc import Iterable
from datetime import date
from functools import partial
from pathlib import Path

import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Config
from churn_pipeline.engine import CACHED_PARQUET, connect, fetch, render
from churn_pipeline.files import cached
from churn_pipeline.history.shards import Shard, all_shards, shard_count
from churn_pipeline.history.streams import later_times
from churn_pipeline.parallel import Executor
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Column, Source
from churn_pipeline.sources.spec import ROLES
from churn_pipeline.sources.vocabulary import suggests


def dated_columns(config: Config, source: Source) -> list[Column]:
    """The columns of a subscriptions or attributes table that describe the past."""
    usable = [column for column in source.columns if not column.is_ignored]
    if config.churn.definition == "labelled":
        return [column for column in usable if "_label" not in column.uses]
    if source.has_states or source.config.is_history_table:
        # Whether a row is still the current one is written when the next one is.
        usable = [column for column in usable if column.is_trusted or not suggests(column.name, "row_validity")]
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
    """The rows of sql/history/versions.sql, with `dated_columns` as value_1 onwards."""
    slices = all_shards(shard_count(project, source))
    own = [shard] if shard in slices and not source.config.id else slices
    return f"(from {parquet([_versions_file(project, source, each) for each in own])} where {shard.holds()})"


def build_versions(project: Project, source: Source, executor: Executor) -> list[Path]:
    return executor(partial(_versions_file, project, source), all_shards(shard_count(project, source)))


def _versions_file(project: Project, source: Source, part: Shard) -> Path:
    """A subscription's rows stay together, even if it passes to another customer."""
    churn, keys = project.config.churn, [column.key for column in dated_columns(project.config, source)]
    has_counts = bool(
        (source.name == churn.source and churn.counts_when) or source.has_states or source.config.paused_at
    )

    def write(target: Path) -> None:
        values = {"config": source.config, "has_counts": has_counts, "columns": keys, "amount": source.amount}
        key = "hash(coalesce(_id::varchar, _customer))" if source.config.id else "hash(_customer)"
        sql = render("history/versions", subscriptions=f"from ({source.sql}) where {part.holds(key)}", **values)
        with connect(project, keeps_order=False) as db:
            db.execute(f"copy ({sql}) to {literal(target)} ({CACHED_PARQUET})")

    inputs = ([each.fingerprint for each in source.parts], source.config, has_counts, keys, part)
    return cached(project.cache / "versions", inputs, ".parquet", write)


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


def todays_values(source: Source, columns: list[Column], rows: str | None = None) -> str:
    """One row per customer: the columns and `_customer`, from their latest row."""
    roles = source.config
    times = {"_time": roles.start or roles.valid_from or roles.time, "_known_at": roles.known_at}
    # Of items that start together, the same one as in the features.
    sizes = [identifier(each.key) for each in source.columns if each.is_static and each.kind == "number"]
    order = [*filter(times.get, times), *([] if roles.id else sizes)]
    keys = [column.key for column in columns]
    if roles.kind == "events":  # an order's details may be on only one of its lines
        order = [*(f"{identifier(key)} is not null" for key in keys), *order]
    return render("history/todays_values", rows=rows or source.sql, columns=keys, order=order)


def describing_sources(config: Config) -> list[str]:
    """The sources that describe the customers being scored. Events come last, as they are slow to load."""
    unscored = config.churn.source if config.churn.score else None
    names = [name for name, source in config.sources.items() if source.kind != "contacts" and name != unscored]
    return sorted(names, key=lambda name: config.sources[name].kind == "events")


def current_names(config: Config, sources: Iterable[Source]) -> dict[str, tuple[Source, Column]]:
    """What stands behind each `<source>_<column>`. A scored table answers to the labelled one's name."""
    return {
        f"{prefix}_{column.key if column in source.columns else snake_case(column.name)}": (source, column)
        for source in sources
        if source.name in describing_sources(config)
        for prefix in [config.churn.source.lower() if source.name == config.churn.score else source.key]
        for column in [*_role_columns(source), *source.columns]
    }


def _role_columns(source: Source) -> list[Column]:
    """A caller wants to see the notice date, though no model may."""
    written = {key: getattr(source.config, key) for key in ("id", "start", "end", "end_known_at")}
    return [Column(name, ROLES[key][0], "text" if key == "id" else "time") for key, name in written.items() if name]


def current_rows(
    project: Project,
    customer_ids: pd.Series,
    wanted: dict[str, tuple[Source, Column]],
    one_each: bool = False,
    before: date | None = None,
) -> pd.DataFrame:
    """Under the ids' index. Unless `one_each`, a customer has a row for each of theirs in a table with no dates."""
    frame = pd.DataFrame(index=customer_ids.index)
    with connect(project) as db:
        db.register("wanted", pa.table({"_customer": pa.array(customer_ids, pa.string()), "_index": frame.index}))
        for source, columns in _column_groups(wanted):
            rows, roles = f"from ({source.sql}) semi join wanted using (_customer)", source.config
            if before and (roles.time or roles.start or roles.valid_from):
                rows += f" where _time < {literal(before)}"
            if one_each or roles.kind != "attributes" or roles.is_history_table:
                rows = todays_values(source, list(dict.fromkeys(columns.values())), rows)
            values = ", ".join(f"{identifier(column.key)} as {identifier(name)}" for name, column in columns.items())
            own = fetch(db, f"select _index, {values} from wanted join ({rows}) using (_customer)")
            frame = frame.join(own.set_index("_index").convert_dtypes())
    return frame


def _column_groups(wanted: dict[str, tuple[Source, Column]]) -> Iterable[tuple[Source, dict[str, Column]]]:
    """Columns that come from one row. Each column of events has its own latest value."""
    groups: dict[str, tuple[Source, dict[str, Column]]] = {}
    for name, (source, column) in wanted.items():
        groups.setdefault(name if source.config.kind == "events" else source.name, (source, {}))[1][name] = column
    return groups.values()
