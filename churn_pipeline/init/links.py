"""How tables join: which column holds the customer, which tables lead to it through others, and which are looked up.

A link is unique on one side and covered on the other. Small whole numbers cover each other by chance, so
between those the names must agree too.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache

import pandas as pd

from churn_pipeline.init import names
from churn_pipeline.init.profile import REPEATED, Profile
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import fold

LINKED_SHARE = 0.3  # of a column's values, which the other table must hold
COMPARED_IDS = 20_000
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
        own = table.text(column).dropna().drop_duplicates().head(COMPARED_IDS)
        if own.empty or target.text(key).head(COMPARED_IDS).str.contains("@").any() != own.str.contains("@").any():
            return None
        theirs = self._ids(target, key)
        exact = own.isin(theirs).mean()
        share = exact if exact > 0.99 else own.str.lower().isin(theirs.str.lower()).mean()
        ours, wanted = names.entity(column, table.name), names.entity(key, target.name)
        agree = any(names.are_alike(ours, each) for each in (wanted, names.entity("", target.name)))
        if _is_counter(own) and _is_counter(theirs) and not agree:
            are_parties = all(names.fits(each, "party_table") for each in (ours, wanted))
            spans_alike = own.astype(float).max() >= 0.95 * theirs.astype(float).max() or len(own) == COMPARED_IDS
            if not (are_parties and spans_alike and share > 0.98):
                return None
        return Link(table, column, target, key, share, agree, share > exact + 0.01) if share >= LINKED_SHARE else None

    def links(self, table: Profile, target: Profile, keys: list[str]) -> Iterator[Link]:
        for column in dict.fromkeys([*table.named_customers(), *table.id_like()]):
            yield from filter(None, (self.link(table, column, target, key) for key in keys))

    def reach(self, table: Profile, column: str, profiles: list[Profile]) -> float | None:
        """The share of the other tables' customers that the column holds, if any other table names customers."""
        others = [(each, named[0]) for each in profiles if each is not table and (named := each.named_customers())]
        links = [[*self.links(other, table, [column, *own_keys(table, column)])] for other, _ in others]
        return max((link.share for found in links for link in found), default=0) if others else None

    def is_pointed_to(self, table: Profile, column: str, profiles: list[Profile]) -> bool:
        """Whether another table that names customers holds this very column's ids."""
        others = (each for each in profiles if each is not table and each.named_customers())
        return any(link.share > 0.9 for other in others for link in self.links(other, table, [column]))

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
                owners = [
                    name for name in other.named_customers() if name != key and names.rank(name, "customer") in range(4)
                ]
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
    rows = profile.sample.head(COMPARED_IDS)

    def is_key(name: str) -> bool:
        distinct = rows[name].nunique()
        return distinct >= 0.5 * max(len(rows[[name, customer]].dropna().drop_duplicates()), rows[customer].nunique())

    return [name for name in profile.id_like() if name != customer and is_key(name)]


def _all_ids(profile: Profile, name: str) -> pd.Series:
    [key] = [identifier(column.key) for column in profile.plain.columns if column.name == name]
    value = f"try_cast({key} as hugeint)" if profile.is_number(name) else key
    return profile.query(
        f"select distinct {value}::varchar as id from ({profile.plain.sql}) where {value} is not null"
    ).id


def _is_counter(ids: pd.Series) -> bool:
    """Whole numbers that lie close together, or are small."""
    if not ids.head(100).str.fullmatch(r"\d+").all() or (numbers := pd.to_numeric(ids, errors="coerce")).isna().any():
        return False
    return bool(numbers.max() < 100_000 or numbers.max() - numbers.min() < 100 * len(numbers))


def join_lookup(link: Link, why: str) -> None:
    table, other = link.table, link.target
    keys = {key: value for key, value in link.via.items() if key != "source"}
    written = {key: value for key, value in other.section.values.items() if key != "kind"}
    table.section.set("lookups", {other.name: written | keys}, why)
    table.joined[other.name] = other.reading_keys | keys
    table.read_sample()
