"""How tables join: which column holds the customer, which tables lead to it through others, and which are looked up.

A link is unique on one side and covered on the other. Small whole numbers cover each other by chance, so
between those the names must agree too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.init import names
from churn_pipeline.init.profile import REPEATED, Profile
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import fold

LINKED_SHARE = 0.3  # of a column's values, which the other table must hold
COMPARED_IDS = 5000
MAX_LOOKUP_ROWS = 200_000


@dataclass(frozen=True)
class Link:
    table: Profile
    column: str
    target: Profile
    key: str
    share: float  # of the column's values that are among the key's
    names_agree: bool
    differs_in_case: bool

    def reversed(self) -> "Link":
        return replace(self, table=self.target, column=self.key, target=self.table, key=self.column)

    @property
    def via(self) -> dict[str, str]:
        renamed = {"key": self.key} if fold(self.key) != fold(self.column) else {}
        return {"source": self.target.name, "on": self.column} | renamed


class Linker:
    def __init__(self) -> None:
        self.link = cache(self._link)
        self._ids = cache(_all_ids)

    def _link(self, table: Profile, column: str, target: Profile, key: str) -> Link | None:
        own, some = _some_ids(table, column), _some_ids(target, key)
        if own.empty or some.empty or own.str.contains("@").any() != some.str.contains("@").any():
            return None
        ours, wanted = names.entity(column, table.name), names.entity(key, target.name)
        agree = any(names.are_alike(ours, each) for each in (wanted, names.entity("", target.name)))
        needed = LINKED_SHARE
        if not agree and _is_counter(table, column) and _is_counter(target, key):
            are_parties = all(names.fits(each, "party_table") for each in (ours, wanted))
            if not are_parties or own.astype(float).max() < 0.95 * some.astype(float).max():
                return None
            needed = 0.98
        wanted_ids, held = pa.array(own), self._ids(target, key)
        exact = _share_among(wanted_ids, held)
        share = exact if exact > 0.99 else _share_among(pc.utf8_lower(wanted_ids), pc.utf8_lower(held))
        return Link(table, column, target, key, share, agree, share > exact + 0.01) if share >= needed else None

    def links(self, table: Profile, target: Profile, keys: list[str]) -> Iterator[Link]:
        for column in dict.fromkeys([*table.named_customers(), *table.id_like()]):
            yield from filter(None, (self.link(table, column, target, key) for key in keys))

    def share(self, table: Profile, target: Profile, keys: list[str]) -> float:
        """Of the table's ids that the target holds, by their best link."""
        return max((link.share for link in self.links(table, target, keys)), default=0)

    def reach(self, table: Profile, column: str, profiles: list[Profile]) -> float | None:
        """The share of the other tables' customers that the column holds, if any other table names customers."""
        keys = [column, *own_keys(table, column)]
        others = [each for each in profiles if each is not table and each.named_customers()]
        return max((self.share(other, table, keys) for other in others), default=None)

    def last_seen(self, log: Profile, time: str, table: Profile, key: str) -> pd.Series | None:
        """For each sampled row of the table, the last time in the log's sample, if the log names the same ids."""
        if not (link := max(self.links(log, table, [key]), key=lambda each: each.share, default=None)):
            return None
        return (
            log.dates(time).groupby(log.text(link.column)).max().reindex(table.text(key)).set_axis(table.sample.index)
        )

    def is_pointed_to(self, table: Profile, column: str, profiles: list[Profile]) -> bool:
        """Whether another table that names customers holds this very column's ids."""
        others = (each for each in profiles if each is not table and each.named_customers())
        return any(self.share(other, table, [column]) > 0.9 for other in others)

    def tree(self, root: Profile, customer: str, profiles: list[Profile]) -> dict[Profile, Link]:
        """Each table's way to the customers. The surest link is taken first, as it may open a way for others."""
        found: dict[Profile, Link] = {}
        keys = {root: [customer, *own_keys(root, customer)]}
        while True:
            links = [
                link
                for table in profiles
                if table not in keys
                for target in keys
                for link in self.links(table, target, keys[target])
            ]
            if not links:
                return found
            best = max(
                links,
                key=lambda link: (link.names_agree, round(link.share, 1), (link.target, link.key) == (root, customer)),
            )
            found[best.table] = best
            keys[best.table] = own_keys(best.table, best.column)

    def owner_table(self, table: Profile, column: str, profiles: list[Profile]) -> tuple[Link, str] | None:
        """The link to a table that says whose each order or subscription is, and that table's column of customers."""
        for other in profiles:
            for key in other.id_like() if other is not table else []:
                link = other.repeats(key) <= REPEATED and self.link(table, column, other, key)
                owners = [name for name in other.named_customers() if name != key and names.fits(name, "party_id")]
                if link and link.share > 0.9 and owners:
                    return link, owners[0]
        return None

    def lookup(self, table: Profile, other: Profile) -> Link | None:
        """How a table reaches one of plans, products or the like."""
        if (
            other.named_customers()
            or other.plain.rows > MAX_LOOKUP_ROWS
            or (any(map(other.is_time, other.names)) and other.plain.rows > 200)
        ):
            return None
        customers = table.named_customers() or table.id_like()[:1]
        for key in (name for name in other.names if other.sample[name].is_unique and not other.is_time(name)):
            for column in (name for name in table.names if name not in customers):
                if names.entity(column, table.name) in (names.entity(key, other.name), names.entity("", other.name)):
                    link = self.link(table, column, other, key)
                    if link and link.share > 0.9 and table.repeats(column) > REPEATED:
                        return link
        return None


def own_keys(profile: Profile, customer: str) -> list[str]:
    """The ids of a table's own things, such as users, each of which has one customer at a time."""
    rows = profile.sample

    def is_key(name: str) -> bool:
        pairs = len(rows[[name, customer]].dropna().drop_duplicates())
        return profile.distinct(name) >= 0.5 * max(pairs, profile.distinct(customer))

    return [name for name in profile.id_like() if name != customer and is_key(name)]


def _all_ids(profile: Profile, name: str) -> pa.Array:
    [key] = [identifier(column.key) for column in profile.plain.columns if column.name == name]
    value = f"try_cast({key} as hugeint)" if profile.is_number(name) else key
    sql = f"select distinct {value}::varchar as id from ({profile.plain.sql}) where {value} is not null"
    return pa.array(profile.query(sql).id, pa.large_string())


def _some_ids(profile: Profile, name: str) -> pd.Series:
    ids = profile.ids(name)
    return ids.iloc[:: len(ids) // COMPARED_IDS + 1]


def _share_among(ids: pa.Array, held: pa.Array) -> float:
    return len(held.filter(pc.is_in(held, value_set=ids)).unique()) / len(ids.unique())


def _is_counter(profile: Profile, name: str) -> bool:
    """Whole numbers that lie close together, or are small."""
    ids = _some_ids(profile, name)
    if not ids.head(100).str.fullmatch(r"\d+").all() or (numbers := pd.to_numeric(ids, errors="coerce")).isna().any():
        return False
    count = profile.distinct(name) * profile.plain.rows / len(profile.sample)
    return bool(numbers.max() < 100_000 or numbers.max() - numbers.min() < 100 * count)


def join_lookup(link: Link, why: str) -> None:
    table, other = link.table, link.target
    keys = {key: value for key, value in link.via.items() if key != "source"}
    written = {key: value for key, value in other.section.values.items() if key != "kind"}
    table.section.set("lookups", {other.name: written | keys}, why)
    table.joined[other.name] = other.reading_keys | keys
    table.read_sample()
