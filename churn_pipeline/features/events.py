"""Features of an event stream: recency, frequency, trends, amounts and category mix."""

import re
from dataclasses import dataclass, replace
from datetime import date
from itertools import pairwise

import pyarrow as pa

from churn_pipeline.dates import days_into_month, month_number
from churn_pipeline.engine import Connection, render
from churn_pipeline.features.feature import Feature, select
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.streams import WAIT, Category, Recipe, Rollup, Stream, roll_up
from churn_pipeline.parallel import Executor
from churn_pipeline.quoting import parquet
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Column

# The columns of sql/features/events.sql, each with its theme and label.
OF_EVENTS = {
    "days_since_last": ("recency", "days without {}"),
    "usual_gap_days": ("recency", "usual days between {}"),
    "gaps_overdue": ("recency", "time without {}, in usual gaps"),
    "days_since_first": ("tenure", "days since their {} began"),
    "count_all": ("volume", "{} so far"),
    "count_1m": ("volume", "{} in the last month"),
    "count_3m": ("volume", "{} in the last 3 months"),
    "count_12m": ("volume", "{} in the last year"),
    "count_decayed": ("volume", "recent {} (older months count less)"),
    "count_per_active_day": ("depth", "{} per active day"),
    "active_days_all": ("volume", "days with {} so far"),
    "active_days_7d": ("volume", "days with {} in the last week"),
    "active_days_14d": ("volume", "days with {} in the last 2 weeks"),
    "active_days_1m": ("volume", "days with {} in the last month"),
    "active_days_3m": ("volume", "days with {} in the last 3 months"),
    "active_days_6m": ("volume", "days with {} in the last 6 months"),
    "active_days_decayed": ("volume", "recent days with {} (older months count less)"),
    "active_days_per_month": ("volume", "days with {} per month"),
    "active_months_12m": ("volume", "months with {} in the last year"),
    "active_days_same_season_last_year": ("season", "days with {} in the coming season, a year ago"),
    "trend_1m": ("trend", "{} last month, against their usual"),
    "trend_3m": ("trend", "{} in the last 3 months, against their usual"),
}
OF_COMPLETIONS = ("days_since_last", "count_all", "count_3m")
LINE_ITEM = re.compile(r"^(sku|stock_code|product_(id|code)|unit_price)$|^line_?item")
RATE = re.compile(r"unit_?(price|cost)|(^|_)(rate|rating|score|pct|percent)($|_)")
OF_NUMBERS = {
    "sum_all": "total {column} of {noun}",
    "sum_1m": "total {column} of {noun} in the last month",
    "sum_3m": "total {column} of {noun} in the last 3 months",
    "mean_all": "average {column} of {noun}",
    "mean_3m": "average {column} of {noun} in the last 3 months",
}


@dataclass(frozen=True)
class EventFamily:
    features: tuple[Feature, ...]
    rollup: Rollup
    recipe: Recipe
    repeats_months: bool
    season_ages: tuple[int, int]  # how many months back the window's months lay, a year earlier

    def compute(self, db: Connection, features: list[Feature], shard: Shard) -> pa.Table:
        rows = render(
            "features/events",
            rollup=self.rollup.sql(shard),
            repeats_months=self.repeats_months,
            number_count=len(self.recipe.numbers),
            category_count=len(self.recipe.categories),
        )
        first, last = self.season_ages
        values = {"season_first_age": first, "season_last_age": last}
        return db.sql(select(features, rows), params=values).to_arrow_table()


def event_family(db: Connection, history: History, stream: Stream, cutoff: date, executor: Executor) -> EventFamily:
    churn, offset = history.project.config.churn, days_into_month(cutoff)
    tallies = parquet(stream.tallies)
    filled = db.execute(f"select distinct column_key from {tallies} where day < $1 and row_count > 0", [cutoff])
    filled_keys = {key for (key,) in filled.fetchall()}
    numbers = [column for column in stream.numbers if column.key in filled_keys]
    common = db.execute(render("features/categories", tallies=tallies), {"cutoff": cutoff}).fetchall()

    features = event_features(history, stream)
    for position, column in enumerate(numbers, 1):
        features += number_features(stream, column, position)
    names = {column.key: column.words for column in stream.categories}
    for position, (key, category, spellings) in enumerate(common, 1):
        name = f"{stream.source_key}_{key}_{snake_case(category[:40], 'other')}_share"
        label = f"share of {stream.noun} with {names[key]} {spellings[0]}"
        theme = f"{stream.key}_{key}"
        features.append(Feature(name, f"category_{position}_share", label, theme, stream.source, "share"))

    categories = tuple(Category(key, tuple(spellings)) for key, _, spellings in common)
    recipe = Recipe(offset, history.shards, tuple(column.key for column in numbers), categories)
    parts = history.parts_before(stream.key, cutoff) or [stream.parts[0]]
    spans = sorted(history.days_of_part[stream.key, part.fingerprint] for part in parts)
    share_months = any(month_number(a[1], offset) >= month_number(b[0], offset) for a, b in pairwise(spans))
    lead, window = round(churn.lead.in_months), max(1, round(churn.window.in_months))
    return EventFamily(
        tuple(adjusted(feature, history, stream) for feature in features),
        roll_up(history.project, stream, parts, recipe, executor),
        recipe,
        repeats_months=stream.arrives_late or share_months,
        season_ages=(13 - lead - window, 12 - lead),
    )


def event_features(history: History, stream: Stream) -> list[Feature]:
    # An invoice of eight lines is not eight orders.
    has_lines = any(LINE_ITEM.search(column.key) for column in history.sources[stream.source].columns)
    features = []
    for name, (theme, label) in OF_EVENTS.items():
        if not stream.follows or name in OF_COMPLETIONS:
            noun = f"lines of {stream.noun}" if has_lines and name.startswith("count") else stream.noun
            features.append(
                Feature(f"{stream.key}_{name}", name, label.format(noun), f"{stream.key}_{theme}", stream.source)
            )
    return features


def adjusted(feature: Feature, history: History, stream: Stream) -> Feature:
    """For how it reads as a reason."""
    lately = "in the last 3 months" if feature.sql.endswith("mean_3m") else "on record"
    feature = replace(feature, when_blank=f"no {stream.noun} {lately}")
    match feature.sql:
        case "days_since_first" if stream.key == history.defining.key:
            return replace(feature, name="tenure_days", label="days as a customer", theme="tenure")
        case "days_since_last":
            return replace(feature, unit="idle_days", clarity=10, usual=f"{stream.key}_usual_gap_days")
        case "usual_gap_days":
            return replace(feature, when_blank=f"{stream.noun} on one day at most")
        case "gaps_overdue":  # `days_since_last` says it better
            return replace(feature, clarity=0)
        case "count_decayed" | "active_days_decayed" | "active_days_per_month":
            return replace(feature, clarity=0.05)
        case "trend_1m" | "trend_3m":
            return replace(feature, unit="trend")
    return feature


def number_features(stream: Stream, column: Column, position: int) -> list[Feature]:
    prefix = f"{stream.key}_wait_days" if column == WAIT else f"{stream.source_key}_{column.key}"
    words = {"column": column.words, "noun": stream.noun}
    features = [
        Feature(f"{prefix}_{name}", f"number_{position}_{name}", label.format(**words), prefix, stream.source)
        for name, label in OF_NUMBERS.items()
    ]
    # A total of unit prices or of ratings may predict, but it means nothing to a caller.
    is_rate = RATE.search(column.key)
    return [replace(each, clarity=0) if is_rate and "_sum_" in each.sql else each for each in features]
