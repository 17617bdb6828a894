"""Features of an event stream: recency, frequency, trends, seasons, amounts and category mix."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import date
from functools import partial
from itertools import pairwise

import pyarrow as pa

from churn_pipeline.dates import Span, days_into_month, month_number
from churn_pipeline.engine import Connection, render
from churn_pipeline.features.feature import Feature, Telling, fact, select
from churn_pipeline.features.sentences import Events, Noun, day_sql
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import WAIT, Category, Recipe, Rollup, Stream, counted_events, roll_up
from churn_pipeline.parallel import Executor
from churn_pipeline.quoting import identifier, parquet
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Column

# The columns of sql/features/events.sql, each with its theme, its label and how it is told: by a sentence of
# `Events`, or by the count over so many months.
OF_EVENTS: dict[str, tuple[str, str, str | int | None]] = {
    "days_since_last": ("recency", "days without {}", "recency"),
    "usual_gap_days": ("recency", "usual days between {}", None),
    "gaps_overdue": ("recency", "time without {}, in usual gaps", "recency"),
    "days_since_first": ("tenure", "days since their {} began", "start"),
    "count_all": ("volume", "{} so far", 0),
    "count_1m": ("volume", "{} in the last month", 1),
    "count_3m": ("volume", "{} in the last 3 months", 3),
    "count_12m": ("volume", "{} in the last year", 12),
    "count_decayed": ("volume", "recent {} (older months count less)", 1),
    "count_per_active_day": ("depth", "{} per active day", None),
    "active_days_all": ("volume", "days with {} so far", 0),
    "active_days_7d": ("volume", "days with {} in the last week", "lately"),
    "active_days_14d": ("volume", "days with {} in the last 2 weeks", "lately"),
    "active_days_1m": ("volume", "days with {} in the last month", 1),
    "active_days_3m": ("volume", "days with {} in the last 3 months", 3),
    "active_days_6m": ("volume", "days with {} in the last 6 months", 3),
    "active_days_decayed": ("volume", "recent days with {} (older months count less)", 3),
    "active_days_per_month": ("volume", "days with {} per month", 3),
    "active_months_12m": ("volume", "months with {} in the last year", 12),
    "active_days_same_season_last_year": ("season", "days with {} in the coming season, a year ago", "season"),
    "trend_1m": ("volume", "{} last month, against their usual", 1),
    "trend_3m": ("volume", "{} in the last 3 months, against their usual", 3),
}
# For the events that define churn, once they span enough years to show who comes back yearly, and when.
OF_YEARS: dict[str, tuple[str, str, str | int | None]] = {
    "active_days_decayed_1y": ("volume", "days with {} (halved for each year since)", 12),
    "active_days_decayed_3y": ("volume", "days with {} (halved for every three years since)", 0),
    "active_days_year_before_last": ("volume", "days with {} in the year before last", None),
    "active_years_share": ("volume", "share of years with {}", None),
    "same_season_years_share": ("season", "share of years with {} in the coming season", "season"),
    "same_season_share": ("season", "share of their {} that fell in the coming season", "season"),
    "month_of_last": ("season", "month of their latest {}", "latest"),
}
BATCH_COLUMNS = 40  # in one query, whose memory grows with them
LONG_HISTORY = Span(months=24)
OF_COMPLETIONS = ("days_since_last", "count_all", "count_3m")
OF_NUMBERS = {
    "sum_all": "total {column} of {noun}",
    "sum_1m": "total {column} of {noun} in the last month",
    "sum_3m": "total {column} of {noun} in the last 3 months",
    "mean_all": "average {column} of {noun}",
    "mean_3m": "average {column} of {noun} in the last 3 months",
}

# The facts that sentences take, in their order.
HABIT = {
    "first_day": day_sql("first_at"),
    "last_day": day_sql("last_at"),
    "events": "count_all",
    "days": "active_days_all",
    "moments": "if(first_at = last_at, 1, least(count_all, 2))",
}
COUNTS = {
    0: {},
    1: {name: name for name in ("count_1m", "active_days_1m", "count_month_before", "active_days_month_before")},
    3: {"count_3m": "count_3m", "days_3m": "active_days_3m"}
    | {"count_3m_before": "count_6m - count_3m", "days_3m_before": "active_days_6m - active_days_3m"},
    12: {"count_12m": "count_12m", "days_12m": "active_days_12m"},
}
SEASON = {"season_days": "active_days_same_season_last_year", "all_seasons_days": "all_seasons_days"}

LINE_ITEM = re.compile(r"^(sku|stock_code|product_(id|code)|unit_price)$|^line_?item")
RATE = re.compile(r"unit_?(price|cost)|(^|_)(rate|rating|score|pct|percent)($|_)")
SMOOTHED = re.compile(r"decayed|per_month|overdue|_share$")
CALENDAR = re.compile(
    r"((order|invoice|transaction|trans|txn|event|purchase|sales?|billing|fiscal|calendar|iso|date)_?)?"
    r"(year|quarter|qtr|month|week|wk|day|weekday|dow|hour|period|year_?(month|week)|yyyymm(dd)?)"
    r"(_?(no|nr|num|number|name|index|key|of_?(the_)?(year|month|week|day)))?"
)


@dataclass(frozen=True)
class EventFamily:
    features: tuple[Feature, ...]
    rollup: Rollup
    recipe: Recipe
    repeats_months: bool
    lead_months: int
    window_months: int

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        rows = render(
            "features/events",
            rollup=self.rollup.sql(shard),
            repeats_months=self.repeats_months,
            numbers=_positions(features, "number"),
            categories=_positions(features, "category"),
        )
        values = {"lead_months": self.lead_months, "window_months": self.window_months}
        return db.sql(select(features, rows), params=values).to_arrow_table()


def _positions(features: list[Feature], kind: str) -> list[int]:
    """Of the rollup's columns that these features read. Planning a query takes time for each."""
    return sorted({int(found[1]) for each in features if (found := re.match(rf"{kind}_(\d+)", each.sql))})


def event_families(
    db: Connection, history: History, stream: Stream, cutoff: date, executor: Executor
) -> Iterator[EventFamily]:
    """One for most streams. A wide one is summarised a batch of columns at a time."""
    churn, offset = history.project.config.churn, days_into_month(cutoff)
    tallies = parquet(stream.tallies)
    filled = db.execute(f"select distinct column_key from {tallies} where day < $1 and row_count > 0", [cutoff])
    filled_keys = {key for (key,) in filled.fetchall()}
    numbers = [column for column in stream.numbers if column.key in filled_keys]
    common = db.execute(render("features/categories", tallies=tallies), {"cutoff": cutoff}).fetchall()

    words, season = (
        _words(history, stream, cutoff),
        (round(churn.lead.in_months), max(1, round(churn.window.in_months))),
    )
    columns = {column.key: column for column in stream.categories}
    parts = history.parts_before(stream.key, cutoff) or [stream.parts[0]]
    spans = sorted(history.days_of_part[stream.key, part.fingerprint] for part in parts)
    share_months = any(month_number(a[1], offset) >= month_number(b[0], offset) for a, b in pairwise(spans))

    def family(features: list[Feature], rows: Stream, recipe: Recipe) -> EventFamily:
        wanted = {part.fingerprint for part in parts}
        own = [part for part in rows.parts if part.fingerprint in wanted]
        rollup = roll_up(history.project, rows, own, recipe, executor)
        return EventFamily(tuple(features), rollup, recipe, stream.arrives_late or share_months, *season)

    every_fact = HABIT | SEASON | {name: sql for counts in COUNTS.values() for name, sql in counts.items()}
    facts = [fact(stream.key, name, sql, stream.source) for name, sql in every_fact.items()]
    features = _event_features(history, stream, words, season)
    if stream.key == history.defining.key and churn.counts_when:
        # A refund is a feature, but a caller must not hear that it was the last order.
        label = f"days without {words.noun.many} that count"
        idle = Feature(
            f"{stream.key}_days_since_last_counted", "days_since_last", label, "", stream.source, is_learned=False
        )
        counted = counted_events(history.defining, True)
        yield family([idle, *facts], counted, Recipe(offset, history.shards, keeps_ids=True))
    else:
        features += facts
    features.append(fact(stream.key, "rows", "count_all", stream.source))

    for start in range(0, len(numbers) + len(common) or 1, BATCH_COLUMNS):
        end = start + BATCH_COLUMNS
        own_numbers, own_values = numbers[start:end], common[max(0, start - len(numbers)) : max(0, end - len(numbers))]
        for position, column in enumerate(own_numbers, 1):
            features += _number_features(stream, words, column, position)
        for position, (key, category, spellings) in enumerate(own_values, 1):
            features += _category_features(stream, words, columns[key], category, spellings[0], position)
        categories = tuple(Category(key, (category,)) for key, category, _ in own_values)
        recipe = Recipe(offset, history.shards, tuple(column.key for column in own_numbers), categories)
        yield family(features, _narrowed(stream, recipe), recipe)
        features = []


def _narrowed(stream: Stream, recipe: Recipe) -> Stream:
    """With only the recipe's columns, and text in lower case, so that a new spelling changes no earlier rollup."""
    texts = dict.fromkeys(identifier(category.column_key) for category in recipe.categories)
    selected = [
        "_customer, _time, _visible_at",
        *map(identifier, recipe.numbers),
        *(f"lower({key}) as {key}" for key in texts),
    ]
    parts = [replace(part, sql=f"select {', '.join(selected)} from ({part.sql})") for part in stream.parts]
    return replace(stream, parts=tuple(parts))


def _words(history: History, stream: Stream, cutoff: date) -> Events:
    source = history.sources[stream.source]
    noun = Noun.of(source)
    if stream.follows:
        done = re.sub("_(at|on|date|time)$", "", stream.key.removeprefix(f"{source.key}_")).replace("_", " ")
        is_verb = done.endswith(("ed", "paid", "sent", "due"))
        noun = Noun(f"{noun.one} {done}", f"{noun.many} {done}") if is_verb else Noun.regular(f"{noun.one} {done} date")
    # An invoice of eight lines is not eight orders.
    has_lines = not source.config.id and any(LINE_ITEM.search(each.key) for each in source.columns)
    return Events(cutoff, noun, has_lines, stream.key == history.defining.key)


def _event_features(history: History, stream: Stream, words: Events, season: tuple[int, int]) -> list[Feature]:
    is_long = words.is_defining and history.coverage[stream.source].first_day < LONG_HISTORY.before(words.cutoff)
    features = []
    for name, (theme, label, told) in (OF_EVENTS | OF_YEARS if is_long else OF_EVENTS).items():
        if stream.follows and name not in OF_COMPLETIONS:
            continue
        noun = f"lines of {words.noun.many}" if words.has_lines and name.startswith("count") else words.noun.many
        feature = Feature(
            f"{stream.key}_{name}",
            name,
            label.format(noun),
            f"{stream.key}_{theme}",
            stream.source,
            clarity=0 if told is None else 0.3 if SMOOTHED.search(name) else 1,
            when_blank=f"no {words.noun.many} on record",
            telling=_telling(stream, words, name, told, season),
        )
        features.append(_adjusted(feature, words))
    return features


def _telling(
    stream: Stream, words: Events, name: str, told: str | int | None, season: tuple[int, int]
) -> Telling | None:
    match told:
        case None:
            return None
        case int(months):
            sentence = partial(words.volume, months, name.startswith("active"), name.startswith("trend"))
            return Telling.of(stream.key, [*HABIT, *COUNTS[months]], sentence)
        case "recency" if words.is_defining:
            return Telling.of(stream.key, HABIT, words.silence)
        case "season":
            return Telling.of(stream.key, [*HABIT, *SEASON], partial(words.season, *season))
        case "start":
            label = "customer since" if words.is_defining else f"first {words.noun.one} on"
            return Telling.of(stream.key, HABIT, partial(words.start, label))
    return Telling.of(stream.key, HABIT, getattr(words, told))


def _adjusted(feature: Feature, words: Events) -> Feature:
    match feature.sql:
        case "days_since_first" if words.is_defining:
            return replace(feature, name="tenure_days", label="days as a customer", theme="tenure")
        case "days_since_last":
            return replace(feature, unit="idle_days", clarity=10)
        case "usual_gap_days":
            return replace(feature, when_blank=f"{words.noun.many} on one day at most")
        case "trend_1m" | "trend_3m":
            return replace(feature, unit="trend")
        case "month_of_last":
            return replace(feature, unit="category")
    return replace(feature, unit="share") if feature.sql.endswith("_share") else feature


def _is_calendar(column: Column) -> bool:
    """A week's number only repeats the time, and its average means nothing."""
    return bool(CALENDAR.fullmatch(column.key)) and not column.is_trusted


def _number_features(stream: Stream, words: Events, column: Column, position: int) -> list[Feature]:
    prefix = f"{stream.key}_wait_days" if column == WAIT else f"{stream.source_key}_{column.key}"
    features = []
    for name, label in OF_NUMBERS.items():
        is_sum = name.startswith("sum")
        noun = f"{words.noun.one} lines" if words.has_lines and not is_sum else words.noun.many
        feature = Feature(
            f"{prefix}_{name}",
            f"number_{position}_{name}",
            label.format(column=column.words, noun=noun),
            prefix,
            stream.source,
            "total" if is_sum else "number",
            # A total of unit prices or of ratings may predict, but it means nothing to a caller.
            clarity=0 if is_sum and RATE.search(column.key) else 1,
            when_blank="none",
            is_summary=True,
            is_learned=not _is_calendar(column),
        )
        if column.kind == "flag" and not is_sum:
            label = f"share of {noun} with {column.words}{' in the last 3 months' * name.endswith('3m')}"
            feature = replace(feature, label=label, unit="share")
        elif column.kind == "flag":
            feature = replace(feature, label=label.replace("total {column} of {noun}", f"{noun} with {column.words}"))
        features.append(feature)
    return features


def _category_features(
    stream: Stream, words: Events, column: Column, category: str, spelling: str, position: int
) -> list[Feature]:
    sql, value = f"category_{position}", f"{column.words} {spelling}"
    share = Feature(
        f"{stream.source_key}_{column.key}_{snake_case(category[:40], 'other')}_share",
        f"{sql}_share",
        f"share of {words.noun.many} with {value}",
        f"{stream.key}_{column.key}",
        stream.source,
        "share",
        telling=Telling.of(stream.key, [sql, "rows"], partial(words.share, value)),
        is_summary=True,
        is_learned=not _is_calendar(column),
    )
    return [share, fact(stream.key, sql, sql, stream.source)]
