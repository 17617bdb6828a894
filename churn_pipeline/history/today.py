"""Today's values of subscriptions and attributes: for rules on whom to contact, exports and snapshots."""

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


def todays_values(source: Source, columns: list[Column]) -> str:
    """One row per customer: the columns and `_customer`, from their latest row."""
    roles = source.config
    times = {"_time": roles.start or roles.valid_from, "_known_at": roles.known_at}
    # Of items that start together, the same one as in the features.
    sizes = [identifier(each.key) for each in source.columns if each.is_static and each.kind == "number"]
    order = [*filter(times.get, times), *([] if roles.id else sizes)]
    return render("history/todays_values", rows=source.sql, columns=[column.key for column in columns], order=order)


def undated_sources(config: Config) -> list[str]:
    """The sources that describe the customers being scored."""
    return [
        name
        for name, source in config.sources.items()
        if source.kind in ("subscriptions", "attributes") and not (config.churn.score and name == config.churn.source)
    ]


def current_names(config: Config, sources: Iterable[Source]) -> dict[str, tuple[Source, Column]]:
    """What stands behind each `<source>_<column>`. A scored table answers to the labelled one's name."""
    return {
        f"{prefix}_{column.key if column in source.columns else snake_case(column.name)}": (source, column)
        for source in sources
        if source.name in undated_sources(config)
        for prefix in [config.churn.source.lower() if source.name == config.churn.score else source.key]
        for column in [*role_columns(source), *source.columns]
    }


def role_columns(source: Source) -> list[Column]:
    """A caller wants to see the notice date, though no model may."""
    written = {key: getattr(source.config, key) for key in ("id", "start", "end", "end_known_at")}
    return [Column(name, ROLES[key][0], "text" if key == "id" else "time") for key, name in written.items() if name]


def current_columns(
    project: Project, customer_ids: pd.Series, wanted: dict[str, tuple[Source, Column]]
) -> pd.DataFrame:
    frame = pd.DataFrame(index=range(len(customer_ids)))
    with connect(project) as db:
        db.register("wanted", pa.table({"_customer": pa.array(customer_ids, pa.string()), "_position": frame.index}))
        for name, (source, column) in wanted.items():
            frame[name] = fetch(
                db,
                f"select {identifier(column.key)} as value from wanted "
                f"left join ({todays_values(source, [column])}) using (_customer) order by _position",
            ).value
    return frame.set_axis(customer_ids.index)
