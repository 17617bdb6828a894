"""Every shape of source becomes plain subscriptions, events or attributes, so that later steps know only those.

A reshaped source carries the config that a plain export of the same facts would have.
"""

from collections.abc import Callable
from dataclasses import replace
from datetime import date
from functools import cache, partial
from pathlib import Path

from churn_pipeline.dates import DAY, monthly_cutoffs
from churn_pipeline.engine import connect, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import cached, digest
from churn_pipeline.history.overlaps import load_without_overlaps
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier, literal, parquet
from churn_pipeline.sources.forgotten import Forgotten, finds_any
from churn_pipeline.sources.names import fold, suggestion
from churn_pipeline.sources.source import Column, Part, Source

WHOLE_MONTH_SHARE = 0.7  # a panel's last month with fewer of the rows of the month before is not whole


def source_loader(project: Project, executor: Executor = locally) -> Callable[[str], Source]:
    """Loads sources by name, each once, however many others lead through it."""

    @cache
    def linked(name: str) -> Source:
        source = load_without_overlaps(project, name, executor)
        return _follow(project, source, linked(via.source), executor) if (via := source.config.via) else source

    return cache(lambda name: _reshape(project, _without_forgotten(project, linked(name))))


def _without_forgotten(project: Project, source: Source) -> Source:
    """Staging has dropped them already, except where the id comes from a link, a lookup or `derive`."""
    if not (forgotten := Forgotten.read(project)):
        return source
    parts = []
    for part in source.parts:
        inputs = (part.fingerprint, forgotten)
        ids = forgotten.among(part.sql, "_customer", source.config.lowercase_ids)
        is_held = finds_any(project, partial(connect(project).execute, ids), inputs)
        rest = f"from ({part.sql}) where _customer not in ({ids})"
        parts.append(_stored(project, part.label, inputs, rest) if is_held else part)
    return replace(source, parts=tuple(parts))


def _reshape(project: Project, source: Source) -> Source:
    config = source.config
    has_counts = source.name == project.config.churn.source and bool(project.config.churn.counts_when)
    if config.kind == "states":
        return _periods_of_states(project, source, has_counts)
    if config.kind == "events" and (config.id or config.void_when):
        return _orders_of_lines(project, source, has_counts)
    if config.kind == "attributes" and _describes_members(project, source):
        return _with_static_only(source)
    if config.migrated_on:
        days = config.migrated_on if isinstance(config.migrated_on, tuple) else [config.migrated_on]
        source = _rewritten(project, source, "migration", days=days)
    if config.paused_at:
        source = _rewritten(project, source, "pauses", has_counts=has_counts)
        return _with_keys(source, trial_end=config.trial_end or config.resumed_at)
    if config.resumed_at:
        return _rewritten(project, source, "returns")
    return source


def _rewritten(project: Project, source: Source, template: str, **values: object) -> Source:
    sql = render(f"shapes/{template}", rows=source.sql, config=source.config, **values)
    inputs = (template, [part.fingerprint for part in source.parts], source.config, values)
    return replace(source, parts=(_stored(project, source.config.path or source.parts[0].label, inputs, sql),))


def _stored(project: Project, label: str, inputs: object, sql: str) -> Part:
    with connect(project) as db:

        def write(target: Path) -> None:
            db.execute(f"copy ({sql}) to {literal(target)} (format parquet)")

        rows = f"select * from {parquet([cached(project.cache / 'shapes', inputs, '.parquet', write)])}"
        [(count,)] = db.execute(f"select count(*) from ({rows})").fetchall()
    return Part(label, digest(inputs), rows, count)


def _with_keys(source: Source, **keys: object) -> Source:
    return replace(source, config=source.config.model_copy(update=keys))


def _with_static_only(source: Source) -> Source:
    columns = [replace(column, is_ignored=column.is_ignored or not column.is_static) for column in source.columns]
    return replace(source, columns=tuple(columns))


def _periods_of_states(project: Project, source: Source, has_counts: bool) -> Source:
    """Each state in which a customer is served is a subscription, which ends where the next state begins."""
    config = source.config
    last_day = _last_whole_day(project, source) if config.every and source.rows else config.complete_through
    periods = _rewritten(
        project, source, "states", has_counts=has_counts, columns=[each.key for each in source.columns]
    )
    # A date in a row, such as that of a later cancellation, may have been filled in afterwards.
    columns = [replace(column, is_static=column.kind != "time") for column in source.columns]
    return _with_keys(
        replace(periods, columns=tuple(columns), has_states=True),
        kind="subscriptions",
        start=config.time,
        time=None,
        end=config.end or "ended_at",
        end_inclusive=None if config.end and config.end_inclusive is None else False,
        id="period" if config.end_known_at else None,
        known_at=config.time if config.end_known_at else None,
        complete_through=last_day,
    )


def _last_whole_day(project: Project, panel: Source) -> date:
    """In a panel, to be absent is to have left, so a month that is missing or half there would look like an exodus."""
    with connect(project) as db:
        sql = f"select date_trunc('month', _time)::date, count(*) from ({panel.sql}) group by 1 order by 1"
        rows_by_month = dict(db.execute(sql).fetchall())
    *earlier, last = rows_by_month
    if missing := sorted(set(monthly_cutoffs(min(rows_by_month), last)) - set(rows_by_month)):
        raise ChurnError(
            f"Source `{panel.name}` has no rows for {missing[0]:%Y-%m}, so everyone would seem to leave then. "
            "Export that month, or leave out the months before it with `where`."
        )
    if declared := panel.config.complete_through:
        return declared
    if earlier and rows_by_month[last] < WHOLE_MONTH_SHARE * rows_by_month[earlier[-1]]:
        raise ChurnError(
            f"Source `{panel.name}` has {rows_by_month[last]:,} rows for {last:%Y-%m}, after "
            f"{rows_by_month[earlier[-1]]:,} the month before. Set complete_through to the last day of its last "
            f"whole month, such as {last - DAY}."
        )
    return monthly_cutoffs(last + DAY, last + 31 * DAY)[0] - DAY


def _orders_of_lines(project: Project, source: Source, has_counts: bool) -> Source:
    per_order = {each.key for each in source.columns if fold(each.name) in map(fold, source.config.per_order)}
    summed = [each.key for each in source.columns if each.kind == "number" and not per_order & {each.key, *each.uses}]
    others = [each.key for each in source.columns if each.key not in summed]
    has_user = bool(source.config.user or source.config.via)
    return _rewritten(project, source, "orders", summed=summed, others=others, has_counts=has_counts, has_user=has_user)


def _describes_members(project: Project, source: Source) -> bool:
    """Whether its rows are a customer's users or devices, whose columns say nothing about the customer."""
    vias = [each.via for each in project.config.sources.values() if each.via and each.via.source == source.name]
    return any(fold(via.key or via.on) != fold(source.config.customer or "") for via in vias)


def _follow(project: Project, source: Source, target: Source, executor: Executor) -> Source:
    """Each row goes to whoever its user or device belonged to at its time, and is known no sooner than that link."""
    config, theirs = source.config, target.config
    assert config.via
    times = ["_time"] * bool(theirs.time or theirs.start or theirs.valid_from) + ["_known_at"] * bool(theirs.known_at)
    links = render("shapes/links", rows=target.sql, key=_link_key(source, target), times=times)
    stored = _stored(project, target.name, (links, [part.fingerprint for part in target.parts]), links)
    if source.name == project.config.churn.source:
        _require_one_owner(project, source, target, stored)
    parts = executor(partial(_follow_part, project, source, stored, bool(times)), source.parts)
    linked = replace(source, parts=tuple(parts))
    if (lost := source.rows - linked.rows) > 0:
        found = f"{lost:,} of {source.rows:,} rows of source `{source.name}` lead to nobody in `{target.name}`"
        if not linked.rows:
            raise ChurnError(f"All {found}. Correct sources.{source.name}.via.")
        linked = replace(linked, notes=(*source.notes, f"{found}, and are not used."))
    if times and config.kind == "attributes" and not config.is_history_table:
        linked = _with_static_only(linked)  # the link's dates are not those of its columns
    return _with_keys(linked, customer=theirs.customer, known_at=config.known_at or ("linked_at" if times else None))


def _follow_part(project: Project, source: Source, links: Part, is_dated: bool, part: Part) -> Part:
    sql = render("shapes/via", rows=part.sql, links=links.sql, config=source.config, is_dated=is_dated)
    return _stored(project, part.label, (part.fingerprint, links.fingerprint, source.config), sql)


def _link_key(source: Source, target: Source) -> str:
    via, theirs = source.config.via, target.config
    assert via
    roles = {theirs.customer: "_customer", theirs.via and theirs.via.on: "_via", theirs.id: "_id", theirs.user: "_user"}
    columns = [*(Column(str(name), role, "text") for name, role in roles.items() if name), *target.columns]
    wanted = via.key or via.on
    for column in reversed(columns):
        if fold(column.name) == fold(wanted):
            text = f"{identifier(column.key)}::varchar"
            return f"lower({text})" if source.config.lowercase_ids else text
    raise ChurnError(
        f'sources.{source.name}.via needs a column "{wanted}" in `{target.name}`. Name it there as `key`. '
        + suggestion(wanted, [column.name for column in columns])
    )


def _require_one_owner(project: Project, source: Source, target: Source, links: Part) -> None:
    with connect(project) as db:
        [(shared,)] = db.execute(f"select min(key) from ({links.sql}) where len(customers) > 1").fetchall()
    if shared:
        raise ChurnError(
            f'In `{target.name}`, "{shared}" belongs to several customers at once, so the rows of `{source.name}` '
            f"would count twice. Keep one, or name the date of each link as sources.{target.name}.valid_from."
        )
