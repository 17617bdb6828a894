"""How tables join: which column holds the customer, which tables lead to it through others, and which are looked up.

A link is a foreign key: unique on one side and covered on the other. Small whole numbers cover each other by chance,
so between those the names must agree too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.profile import Profile
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import fold, snake_case

LINKED = 0.3  # the share of a column's values that the other table must hold
COVERED = 0.9
COMPARED_IDS = 5000
MAX_LOOKUP_ROWS = 200_000


@dataclass(frozen=True)
class Link:
    table: Profile
    column: Column
    target: Profile
    key: Column
    share: float  # of the column's values that are among the key's
    names_agree: bool
    differs_in_case: bool

    def reversed(self) -> "Link":
        return replace(self, table=self.target, column=self.key, target=self.table, key=self.column)

    @property
    def owner(self) -> Column | None:
        """The target's column that says whose each key is."""
        return next((each for each in self.target.customers if each != self.key and each.fits("owner_id")), None)

    @property
    def join(self) -> dict[str, str]:
        renamed = {"key": self.key.name} if fold(self.key.name) != fold(self.column.name) else {}
        return {"on": self.column.name} | renamed

    @property
    def lookup(self) -> dict[str, dict[str, object]]:
        located = {key: value for key, value in self.target.section.values.items() if key != "kind"}
        return {self.target.name: located | self.join}

    def name_for(self, column: Column) -> str:
        """What a column of the target is called once it is looked up."""
        is_taken = fold(column.name) in map(fold, self.table.columns)
        return f"{self.target.name}_{snake_case(column.name)}" if is_taken else column.name

    @property
    def via(self) -> dict[str, str]:
        return {"source": self.target.name} | self.join


class Catalog:
    """The tables, and the links between them."""

    def __init__(self, tables: list[Profile]) -> None:
        self.tables = tables
        self._link = cache(self._find_link)
        self._all_ids = cache(_all_ids)

    def besides(self, table: Profile) -> list[Profile]:
        return [each for each in self.tables if each is not table]

    def _find_link(self, table: Profile, column: Column, target: Profile, key: Column) -> Link | None:
        own, some = _some_ids(column), _some_ids(key)
        if own.empty or some.empty or own.str.contains("@").any() != some.str.contains("@").any():
            return None
        agree = any(names.are_alike(column.entity, each) for each in (key.entity, names.entity("", target.name)))
        needed = LINKED
        if not agree and _is_counter(table, column) and _is_counter(target, key):
            are_parties = all(names.fits(each.entity, "party_table") for each in (column, key))
            if not are_parties or own.astype(float).max() < 0.95 * some.astype(float).max():
                return None
            needed = 0.98
        wanted, held = pa.array(own), self._all_ids(target, key)
        exact = _share_among(wanted, held)
        share = exact if exact > 0.99 else _share_among(pc.utf8_lower(wanted), pc.utf8_lower(held))
        return Link(table, column, target, key, share, agree, share > exact + 0.01) if share >= needed else None

    def links(self, table: Profile, target: Profile, keys: list[Column]) -> Iterator[Link]:
        for column in dict.fromkeys([*table.customers, *table.ids]):
            yield from filter(None, (self._link(table, column, target, key) for key in keys))

    def share(self, table: Profile, target: Profile, keys: list[Column]) -> float:
        """Of the table's ids that the target holds, by their best link."""
        return max((link.share for link in self.links(table, target, keys)), default=0)

    def coverage(self, table: Profile, keys: list[Column]) -> float | None:
        """The share of another table's customers that these columns hold, if any other table names customers."""
        return max((self.share(other, table, keys) for other in self.besides(table) if other.customers), default=None)

    def customers_held(self, table: Profile, customer: Column) -> float | None:
        """The same, be it by things of theirs, or by way of the tables that say whose its rows are."""
        path = [] if table.customers else self.path_to_customers(table, customer)
        if path:
            return min(self.share(link.target, link.table, [link.column]) for link in path)
        return self.coverage(table, [customer, *own_keys(table, customer)])

    def last_seen(self, log: Profile, table: Profile, key: Column) -> pd.Series | None:
        """For each sampled row of the table, the last time in the log's sample, if the log names the same ids."""
        link = max(self.links(log, table, [key]), key=lambda each: each.share, default=None)
        if not (link and log.event_time):
            return None
        return log.event_time.dates.groupby(link.column.text).max().reindex(key.text).set_axis(table.sample.index)

    def tree(self, root: Profile, customers: list[Column], tables: list[Profile]) -> dict[Profile, Link]:
        """Each table's way to the customers. The surest link is taken first, as it may open a way for others."""
        found: dict[Profile, Link] = {}
        customer = customers[0]
        keys = {root: list(dict.fromkeys([*customers, *own_keys(root, customer)]))}
        while True:
            pairs = [(table, target) for table in tables if table not in keys for target in keys]
            if not (links := [link for table, target in pairs for link in self.links(table, target, keys[target])]):
                return found
            best = max(links, key=lambda link: (link.names_agree, round(link.share, 1), link.key is customer))
            found[best.table] = best
            keys[best.table] = own_keys(best.table, best.column)

    def path_to_customers(self, table: Profile, column: Column, passed: tuple[Profile, ...] = ()) -> list[Link]:
        """The links that say whose each order or subscription is. The last leads to a table that names them."""
        for other in (each for each in self.besides(table) if each not in passed):
            keys = [key for key in other.ids if not key.repeats]
            for link in filter(None, (self._link(table, column, other, key) for key in keys)):
                if link.share > COVERED and link.owner:
                    return [link]
                onward = [each for each in other.ids if each != link.key and link.share > COVERED and not passed]
                if rest := next(filter(None, (self.path_to_customers(other, each, (table,)) for each in onward)), None):
                    return [link, *rest]
        return []

    def join_lookups(self) -> None:
        """Joins tables of plans, products or the like to those that point to them."""
        for other in list(self.tables):
            is_dated = any(column.is_time for column in other.times)
            if not other.customers and other.plain.rows <= (200 if is_dated else MAX_LOOKUP_ROWS):
                links = [link for table in self.besides(other) if (link := self._lookup(table, other))]
                for link in links:
                    self.join(link, f"{other.name} describes each {link.column}.")

    def _lookup(self, table: Profile, other: Profile) -> Link | None:
        customers = table.customers or table.ids[:1]
        for key in (each for each in other.columns.values() if each.values.is_unique and not each.is_time):
            for column in (each for each in table.columns.values() if each not in customers):
                if column.entity in (key.entity, names.entity("", other.name)) and column.repeats:
                    link = self._link(table, column, other, key)
                    if link and link.share > COVERED:
                        return link
        return None

    def join(self, link: Link, why: str) -> None:
        """The target becomes a lookup, and is no longer a table of its own."""
        table, other = link.table, link.target
        table.section.set("lookups", link.lookup, why)
        table.joined[other.name] = other.reading_keys | link.join
        table.take_sample()
        self.tables = self.besides(other)


def own_keys(profile: Profile, customer: Column) -> list[Column]:
    """The ids of a table's own things, such as users, each of which has one customer at a time."""

    def is_key(column: Column) -> bool:
        pairs = len(profile.sample[[column.name, customer.name]].dropna().drop_duplicates())
        return column.cardinality >= 0.5 * max(pairs, customer.cardinality)

    return [column for column in profile.ids if column != customer and is_key(column)]


def _all_ids(profile: Profile, column: Column) -> pa.Array:
    [key] = [identifier(each.key) for each in profile.plain.columns if each.name == column.name]
    value = f"try_cast({key} as hugeint)" if column.is_number else key
    sql = f"select distinct {value}::varchar as id from ({profile.plain.sql}) where {value} is not null"
    return pa.array(profile.query(sql).id, pa.large_string())


def _some_ids(column: Column) -> pd.Series:
    return column.distinct.iloc[:: len(column.distinct) // COMPARED_IDS + 1]


def _share_among(ids: pa.Array, held: pa.Array) -> float:
    return len(held.filter(pc.is_in(held, value_set=ids)).unique()) / len(ids.unique())


def _is_counter(profile: Profile, column: Column) -> bool:
    """Whole numbers that lie close together, or are small."""
    ids = _some_ids(column)
    if not ids.head(100).str.fullmatch(r"\d+").all() or (numbers := pd.to_numeric(ids, errors="coerce")).isna().any():
        return False
    count = column.cardinality * profile.plain.rows / len(profile.sample)
    return bool(numbers.max() < 100_000 or numbers.max() - numbers.min() < 100 * count)
