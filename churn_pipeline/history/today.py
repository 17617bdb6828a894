"""Today's values of each customer's columns: for rules on whom to contact, exports and snapshots."""

from collections.abc import Iterable

import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Config
from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Column, Source
from churn_pipeline.sources.spec import ROLES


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
        for column in [*role_columns(source), *source.columns]
    }


def role_columns(source: Source) -> list[Column]:
    """A caller wants to see the notice date, though no model may."""
    written = {key: getattr(source.config, key) for key in ("id", "start", "end", "end_known_at")}
    return [Column(name, ROLES[key][0], "text" if key == "id" else "time") for key, name in written.items() if name]


def current_rows(
    project: Project, customer_ids: pd.Series, wanted: dict[str, tuple[Source, Column]], one_each: bool = False
) -> pd.DataFrame:
    """Under the ids' index. Unless `one_each`, a customer has a row for each of theirs in a table with no dates."""
    frame = pd.DataFrame(index=customer_ids.index)
    with connect(project) as db:
        db.register("wanted", pa.table({"_customer": pa.array(customer_ids, pa.string()), "_index": frame.index}))
        for source, columns in column_groups(wanted):
            rows, roles = f"from ({source.sql}) semi join wanted using (_customer)", source.config
            if one_each or roles.kind != "attributes" or roles.is_history_table:
                rows = todays_values(source, list(dict.fromkeys(columns.values())), rows)
            values = ", ".join(f"{identifier(column.key)} as {identifier(name)}" for name, column in columns.items())
            own = fetch(db, f"select _index, {values} from wanted join ({rows}) using (_customer)")
            frame = frame.join(own.set_index("_index").convert_dtypes())
    return frame


def column_groups(wanted: dict[str, tuple[Source, Column]]) -> Iterable[tuple[Source, dict[str, Column]]]:
    """Columns that come from one row. Each column of events has its own latest value."""
    groups: dict[str, tuple[Source, dict[str, Column]]] = {}
    for name, (source, column) in wanted.items():
        groups.setdefault(name if source.config.kind == "events" else source.name, (source, {}))[1][name] = column
    return groups.values()
