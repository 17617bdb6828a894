"""Questions about other tables, and other readings of one, that could change who is active or who churned."""

from collections.abc import Iterator

from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import names
from churn_pipeline.init.column import MONTH
from churn_pipeline.init.definition import Activity, Candidate, Doubt, is_outlived, wide_months
from churn_pipeline.init.labels import Label
from churn_pipeline.init.links import COVERED, Catalog
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Answers, Section
from churn_pipeline.init.states import written_at_end
from churn_pipeline.init.subscriptions import Service
from churn_pipeline.init.timeline import Timeline
from churn_pipeline.init.unexplained_values import NO_PAUSES, find_spans
from churn_pipeline.sources.names import fold

SAME_CUSTOMERS = 0.95  # a table with a smaller share of its ids in another has customers of its own


def ask_about_definition(
    churn: Section, chosen: Candidate, candidates: list[Candidate], catalog: Catalog, unread: list[str]
) -> None:
    """Nearly any table gives some list, so one defines churn unasked only if nothing speaks for another reading."""
    table = chosen.profile
    rivals = [each for each in candidates if (each.profile, each.definition) != (table, chosen.definition)]
    if isinstance(chosen.shape, Activity):
        question = f"Is churn to be a time with no rows in {table.name}?"
        hints = [*_hints_in_events(table), *(_hint_in(each, table, candidates, catalog) for each in catalog.tables)]
        hints += [f"{name} could not be read." for name in unread]
    elif isinstance(chosen.shape, Label):
        question = f"Is churn to be a label in {table.name}, with no date?"
        hints = [*_hints_at_other_rows(chosen.shape, table), *_hints_at_dates(chosen.shape, table, catalog)]
    else:
        question = f"Does {table.name} say when customers join and leave?"
        hints = [_hint_at_collapse(table), *_hints_at_other_service(chosen, rivals, catalog)]
    commands = list(dict.fromkeys(each.command for each in sorted(rivals, key=lambda each: each.doubt)))[:3]
    again = f"delete churn.toml and run {', or '.join(commands)}"
    if any(hints):
        if chosen.definition != "subscription":
            hints.append("If customers cancel, export a table with the start and any end of each customer's service.")
        if rivals:
            hints.append(f"To read the tables otherwise, {again}.")
        churn.ask_for("definition", " ".join([question, *filter(None, hints)]), {"it is so": chosen.definition})
    elif rivals and chosen.doubt in (Doubt.UNCONFIRMED, Doubt.GUESS):
        churn.note(f"If no answer about {table.name} is true, {again}.")


def _hints_at_other_rows(label: Label, table: Profile) -> Iterator[str | None]:
    """A label is of customers, so each row must be one, and no order or line of one."""
    if table.customers:
        return
    time, is_status = table.event_time, not label.options[0].fits("label")
    repeated = [each for each in table.ids if each.repeats]
    if dated := [each for each in repeated if time and time.varies_within(each.values) > 0.2]:
        yield f"The same {names.listing(dated)} comes on several dates, so its rows may be no customers."
    elif table.is_named("sales_table") or table.best("order_id") or (is_status and repeated == table.ids != []):
        yield "Its rows may be orders or their lines, and no customers."


def _hint_at_collapse(table: Profile) -> str | None:
    """A business seldom loses half of its customers just as the export is made."""
    keys = table.section.trial
    start, end = table.columns.get(keys.get("start") or keys["time"]), table.columns.get(keys.get("end", ""))
    if not (start and end) or table.section.questions:
        return None
    today = (written_at_end(table, start, end) or start).days.quantile(0.998)
    now, before = (((start.days <= day) & ~(end.days < day)).sum() for day in (today, today - 3 * MONTH))
    if before < FEW or now >= before / 2:
        return None
    return f"By {end}, {1 - now / before:.0%} fewer are served on {today:%Y-%m-%d} than three months before."


def _hints_at_dates(label: Label, table: Profile, catalog: Catalog) -> Iterator[str | None]:
    """A status is today's state of a service, and was not made to be learned from as a label is."""
    if label.is_sure and not label.options[0].fits("label"):
        logs = [each.name for each in catalog.besides(table) if each.event_time and each.plain.rows > table.plain.rows]
        dated = [*table.times[1:], *logs]
        if dated:
            yield f"{label.options[0]} is a status, and {names.listing(dated)} may say when it changed."


def _hints_at_other_service(chosen: Candidate, rivals: list[Candidate], catalog: Catalog) -> Iterator[str | None]:
    table = chosen.profile
    is_named = table.is_named("subscription_table") or table.vendor
    is_doubted = isinstance(chosen.shape, Service) and (chosen.shape.end.filled > 0.9 or not is_named)
    if isinstance(chosen.shape, Service) and is_doubted and is_outlived(chosen, rivals, catalog):
        yield f"Most customers go on buying or using long after {chosen.shape.end}, which may only end a first term."
    for rival in [] if is_named else rivals:
        if rival.profile != table and isinstance(rival.shape, Service) and rival.doubt <= Doubt.UNCONFIRMED:
            yield f"{rival.profile.name} has a start and an end too, in {rival.shape.start} and {rival.shape.end}."


def _hints_in_events(events: Profile) -> Iterator[str | None]:
    time, owner = events.event_time, events.owner
    assert time
    if not (events.is_of_sales or events.is_named("event_table") or events.best("order_id")):
        yield "Nothing shows that its rows are purchases or use."
    elif not events.is_named("sales_table") and (plan := events.best("plan")):
        yield f"Its {plan} suggests subscriptions, which go on without any rows."
    if owner.rows_per_value > 2 and time.varies_within(owner.values) < 0.02:
        yield f"All rows of a customer have the same {time}. If they are lists of members, each needs its own date."
    for end in [] if events.is_of_sales else events.candidates("service_end", events.service_dates)[:1]:
        if end != time and owner.rows_per_value < 3:
            yield f"Each customer has few rows, and {end} may be the day on which they left."
    months = Timeline(owner, time).months_to_next()
    if len(months) > len(events.sample) / 4 and (months > 0).mean() > 0.7:
        yield "They recur as bills do, but none says until when it pays."
    for column in events.numbers:
        by_customer = column.values.groupby(owner.values)
        if ((by_customer.sum().abs() < 0.005) & (by_customer.min() < 0)).mean() > 0.15:
            yield f"For many customers {column} adds up to zero, as changes in a fee do once they have left."


def _hint_in(table: Profile, events: Profile, candidates: list[Candidate], catalog: Catalog) -> str | None:
    own = [each for each in candidates if each.profile is table]
    endings, is_shop = [each for each in own if each.doubt < Doubt.ACTIVITY], events.is_of_sales
    is_named = table.is_named("subscription_table") and not table.is_named("event_table")
    has_fees = table is not events and table.best("monthly_fee", table.numbers)
    is_of_contracts = has_fees or (is_named and not (is_shop and table.is_named("party_table")))
    if advice := wide_months(table):
        return advice
    if is_shop and not is_of_contracts:
        return None  # a shop has members and promotions too
    if any(is_outlived(each, candidates, catalog) for each in endings):
        return f"{table.name} has ends, but customers go on long after them."
    if endings:
        return f"{table.name} says who left, but lacks many of the customers."
    if is_of_contracts:
        return f"{table.name} looks like subscriptions, but no column says when they end."
    if table.times and table is not events and not any(each.is_plain_log for each in own):
        return f"{table.name} may say who has left."
    return None


def ask_about_pause_table(chosen: Candidate, tables: list[Profile], catalog: Catalog) -> list[Profile]:
    """Returns the table that may hold pauses: short spans, for some of the customers."""
    defining, section = chosen.profile, chosen.profile.section
    if not isinstance(chosen.shape, Service) or "paused_at" in section.trial:
        return []
    for table in tables:
        is_small = table.plain.rows < defining.plain.rows and not table.is_named("event_table", "contact_table")
        spans = list(find_spans(table.times)) if is_small else []
        spans.sort(key=lambda span: not span[0].fits("service_start", "paused_at"))
        links = [link for link in catalog.links(table, defining, defining.ids) if link.share > COVERED] if spans else []
        if not links:
            continue
        (since, until), link = spans[0], links[0].reversed()
        question = f"Are customers served from {since} to {until} of {table.name}?"
        answers: Answers = {"they are": NO_PAUSES}
        if link.key.values.is_unique:
            keys = {"paused_at": link.name_for(since), "resumed_at": link.name_for(until)}
            answers["those are pauses"] = keys | {"lookups": link.lookup}
        else:
            question += " If those are pauses, export a row for each change of a customer's state instead."
        section.ask_among(question, answers)
        if not section.trial["paused_at"]:
            return []
        defining.joined[table.name] = table.reading_keys | link.join
        return [table]
    return []


def ask_about_rest(
    chosen: Candidate, tables: list[Profile], candidates: list[Candidate], catalog: Catalog
) -> list[Profile]:
    """Returns the tables that may hold more of the rows that define churn, as another system's export does."""
    defining = chosen.profile
    rest = [table for table in tables if _is_rest_of(chosen, table, candidates, catalog)]
    # Devices have a start and an end too, but they lead to the same customers by way of another table.
    reached = [defining]
    for table, link in catalog.tree(defining, chosen.customers, tables).items() if rest and chosen.customers else ():
        if link.target in reached and link.share >= SAME_CUSTOMERS:
            reached.append(table)
            if link.target is not defining and table in rest and not table.customers:
                rest.remove(table)
    if rest:
        question = (
            f"Are the rows of {names.listing(each.name for each in rest)} more of those in {defining.name}? If so, "
            "save them as files with the same columns in one folder, and run `churn init` on that."
        )
        location = next(key for key in ("sheet", "table", "path") if key in defining.table.written)
        defining.section.ask_for(location, question, {f"only {defining.name} counts": defining.table.written[location]})
    return rest


def _is_rest_of(chosen: Candidate, table: Profile, candidates: list[Candidate], catalog: Catalog) -> bool:
    defining, own = chosen.profile, [each for each in candidates if each.profile is table]
    columns, theirs = (set(map(fold, each.columns)) for each in (table, defining))
    if columns == theirs:
        return True
    if isinstance(chosen.shape, Label) or not table.times or not chosen.customers:
        return False
    if isinstance(chosen.shape, Activity):
        is_alike = defining.is_of_sales and table.is_of_sales and any(each.is_plain_log for each in own)
    else:
        is_named = table.is_named("subscription_table") and not table.is_named("party_table") and len(table.times) > 1
        has_most_columns = columns < theirs and len(columns) > len(theirs) / 2
        is_alike = is_named or has_most_columns or any(each.doubt == Doubt.NONE for each in own)
    return is_alike and catalog.share(table, defining, [*chosen.customers, *defining.ids]) < SAME_CUSTOMERS
