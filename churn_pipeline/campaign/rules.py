"""Users' SQL in [campaign]: each customer's value, costs and owner, and who may have which offer."""

import difflib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Campaign
from churn_pipeline.engine import fetch, sealed
from churn_pipeline.errors import ChurnError, first_line
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import current_names, current_rows
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import Column, Source


def mentioned(names: Iterable[str], *expressions: object) -> list[str]:
    words = set(re.findall(r"\w+", " ".join(str(each).lower() for each in expressions)))
    return [name for name in names if name in words]


def evaluate(key: str, expression: str, sql_type: str, table: pd.DataFrame, names: Collection[str]) -> pd.Series:
    """`key` is its place in churn.toml, and `names` are all that the expression could have used."""
    try:
        with sealed({"customers": pa.Table.from_pandas(table, preserve_index=False)}) as db:
            answer = fetch(db, f"select ({expression}\n)::{sql_type} as answer from customers").answer
    except duckdb.Error as fault:
        raise ChurnError(f"{key} fails: {first_line(fault)} {_hint(str(fault), names)}".strip()) from None
    if len(answer) != len(table):
        raise ChurnError(f"{key} must give one value per customer, not a total.")
    return answer


def _hint(said: str, names: Collection[str]) -> str:
    if not (unknown := re.search(r'column "(.*?)" not found|column "(.*?)" was not found', said)):
        return ""
    written = snake_case(unknown[1] or unknown[2])
    close = [name for name in names if name.endswith(f"_{written}")] or difflib.get_close_matches(written, names)
    return f"Did you mean {' or '.join(close)}?" if close else f"It can use: {', '.join(names)}."


def money_rules(campaign: Campaign) -> list[object]:
    costs = [cost for offer in campaign.all_offers.values() for cost in (offer.contact_cost, offer.offer_cost)]
    return [campaign.customer_value, *costs]


def eligibility_rules(campaign: Campaign) -> list[object]:
    return [each.eligible_when for each in (campaign, *campaign.offers.values())]


def all_rules(campaign: Campaign) -> list[object]:
    return [*money_rules(campaign), campaign.exclude_when, campaign.owner, *eligibility_rules(campaign)]


@dataclass(frozen=True)
class Rules:
    """The campaign's SQL, over some customers."""

    plan: FeaturePlan
    campaign: Campaign
    rows: pd.DataFrame
    features: pd.DataFrame
    is_live: bool = False

    def values(self) -> np.ndarray:
        """NaN where unknown, and where [revenue] gives them."""
        return self._money("customer_value", self.campaign.customer_value)

    def costs(self, key: Literal["contact_cost", "offer_cost"]) -> np.ndarray:
        """By customer and offer."""
        columns = []
        for name, offer in self.campaign.all_offers.items():
            columns.append(self._money(self._key(name, key), getattr(offer, key)))
            if negative := (columns[-1] < 0).sum():
                raise ChurnError(f"campaign.{self._key(name, key)} is negative for {negative:,} customers.")
        return np.column_stack(columns)

    def is_excluded(self) -> np.ndarray:
        """An account may have several contacts, and one opt-out is enough. A backfill knows no undated values."""
        if not (rule := self.campaign.exclude_when):
            return np.zeros(len(self.rows), bool)
        answers = self._answers("exclude_when", rule, "boolean").eq(True)
        return self.rows.index.isin(answers.index[answers.to_numpy(bool)])

    def is_eligible(self) -> np.ndarray:
        """By customer and offer. Both the campaign's rule and the offer's must hold, for all of a customer's rows."""

        def holds(key: str, rule: str | None) -> np.ndarray:
            if not rule:
                return np.ones(len(self.rows), bool)
            answers = self._answers(key, rule, "boolean").astype("boolean")
            # A backfill knows no undated values, and takes what it cannot tell as eligible.
            is_unknown = not self.is_live and bool(self._wanted(rule))
            return ~self.rows.index.isin(answers.index[~answers.to_numpy(bool, na_value=is_unknown)])

        own = [holds(f"offers.{name}.eligible_when", each.eligible_when) for name, each in self.campaign.offers.items()]
        return holds("eligible_when", self.campaign.eligible_when)[:, None] & np.column_stack(own or [holds("", None)])

    def owners(self) -> pd.Series:
        if not self.campaign.owner:
            return pd.Series(None, self.rows.index, "str")
        answers = self._answers("owner", self.campaign.owner, "varchar", reads_undated=True).astype("str").str.strip()
        # A number that names an owner is read as a double.
        answers = answers.str.replace(r"^(\d+)\.0$", r"\1", regex=True).replace("", None).sort_values()
        return answers[~answers.index.duplicated()].reindex(self.rows.index)

    def _key(self, offer: str, key: str) -> str:
        own = self.campaign.offers.get(offer)
        return f"offers.{offer}.{key}" if own and key in own.model_fields_set else key

    def _money(self, key: str, amount: float | str | None) -> np.ndarray:
        if not isinstance(amount, str):
            return np.full(len(self.rows), amount, float)
        for name in mentioned(sorted(self._columns.keys() - self.plan.everything.keys()), amount):
            source, column = self._columns[name]
            if column in source.columns and source.config.kind != "events" and not column.is_ignored:
                raise ChurnError(
                    f'campaign.{key} uses {name}, but the past values of "{column.name}" are not known. If today\'s '
                    f'value can stand for them, add "{column.name}" to `static` under [sources.{source.name}].'
                )
        table = self.features[mentioned(self.features, amount)].assign(customer_id=self.rows.customer_id)
        values = evaluate(f"campaign.{key}", amount, "double", table, self.plan.everything).to_numpy(float)
        return np.where(np.isfinite(values), values, np.nan)

    @cached_property
    def _columns(self) -> dict[str, tuple[Source, Column]]:
        return current_names(self.plan.history.project.config, self.plan.history.sources.values())

    def _wanted(self, rule: str) -> dict[str, tuple[Source, Column]]:
        """What the rule reads from the sources. A live run takes today's value even of a feature."""
        names = mentioned(self._columns, rule)
        return {name: self._columns[name] for name in names if self.is_live or name not in self.features}

    def _answers(self, key: str, rule: str, sql_type: str, reads_undated: bool = False) -> pd.Series:
        """One for each of a customer's rows in the sources. A backfill reads at most those from before its cutoff."""
        ids, wanted = self.rows.customer_id, self._wanted(rule)
        asked, before = ids if self.is_live or reads_undated else ids[:0], None if self.is_live else self.plan.cutoff
        table = self.features[[name for name in mentioned(self.features, rule) if name not in wanted]]
        table = table.assign(customer_id=ids).join(
            current_rows(self.plan.history.project, asked, wanted, before=before)
        )
        names = dict.fromkeys([*self._columns, *self.plan.everything])
        return evaluate(f"campaign.{key}", rule, sql_type, table, names).set_axis(table.index)
