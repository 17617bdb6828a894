"""Values must share a unit, or the list would rank 3,000 yen above 500 dollars, and a year's fee above a month's."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import date

from churn_pipeline.config import Config
from churn_pipeline.engine import connect
from churn_pipeline.history.history import History
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.names import snake_case
from churn_pipeline.sources.source import AMOUNT, Column, Source

MONEY = re.compile(r"(^|_)((amount|price|mrr|arr|revenue|sales|spen[dt]|fee|premium|value)($|_)|(sub)?total$)")
MONTHS_BY_PERIOD = {"month": 1, "monthly": 1, "quarter": 3, "quarterly": 3, "year": 12, "yearly": 12, "annual": 12}


@dataclass(frozen=True)
class Unit:
    column: re.Pattern[str]  # names a column that gives each row's unit
    settled: re.Pattern[str]  # names an amount that is in one unit already
    least_ratio: float  # between the typical amounts, for them to be in different units

    def is_mixed(self, typical: dict[str, float]) -> bool:
        return len(typical) > 1 and max(typical.values()) >= self.least_ratio * min(typical.values())


CURRENCY = Unit(
    re.compile(r"(^|_)(currency(_code|_iso_code)?|ccy)$"),
    re.compile(r"(^|_)(usd|eur|gbp|chf|cad|aud|jpy|converted|base|home)($|_)"),
    least_ratio=0,
)
PERIOD = Unit(
    re.compile(r"^(plan_|billing_)?interval$|^billing_(period|cycle|frequency)$"),
    re.compile(r"month|annual|year|(^|_)(mrr|arr)($|_)"),
    least_ratio=2.5,
)


def mixed_units(history: History, cutoff: date, used: list[str]) -> Iterator[str]:
    """Of revenue.amount, and of the features in `customer_value`, which `used` names."""
    for source in history.sources.values():
        for column in source.columns:
            if column.name == AMOUNT:
                if not any(each.is_trusted for each in source.columns if each.key in column.uses):
                    yield from _unit_problems(history, source, column, cutoff, [])
            elif _is_used(source, column, used) and column.kind == "number" and not column.is_trusted:
                yield from _unit_problems(history, source, column, cutoff, used)


def _unit_problems(history: History, source: Source, amount: Column, cutoff: date, used: list[str]) -> Iterator[str]:
    inputs = [amount, *(each for each in source.columns if each.key in amount.uses)]
    key, named = "campaign.customer_value", amount
    if amount.name == AMOUNT:
        inputs = inputs[1:]
        key, named = AMOUNT, next((each for each in inputs if MONEY.search(each.key)), inputs[0] if inputs else amount)
    found = f'{key} uses "{named.name}" of `{source.name}`'
    way_out = f'If it is in one unit already, list "{named.name}" under `trust`.'
    signs = sorted({sign for each in inputs for sign in each.currency_signs})
    if len(signs) > 1 and not _stating(source, CURRENCY):
        fix = "Export it in one currency, or with a currency column."
        yield f"{found}, which mixes {' and '.join(signs)}. {fix} {way_out}"
    factors = {}
    for unit in (CURRENCY,) if source.config.kind == "events" else (CURRENCY, PERIOD):
        stated = _stating(source, unit)
        if not stated or stated in inputs or _is_used(source, stated, used):
            continue
        keys = [each.key for each in inputs]
        if any(map(MONEY.search, keys)) and not any(map(unit.settled.search, keys)):
            typical = _typical_amounts(history, source, amount, stated, cutoff)
            if unit.is_mixed(typical):
                factors[stated.name] = _factor(unit, stated.name, list(typical), [each.name for each in source.columns])
    if factors:
        varies = " and ".join(f'"{name}"' for name in factors)
        fix = _how_to_convert(history.project.config, source, amount, factors.values())
        yield f"{found}, whose unit varies with {varies}. {fix} {way_out}"


def _stating(source: Source, unit: Unit) -> Column | None:
    return next((column for column in source.columns if unit.column.search(column.key)), None)


def _is_used(source: Source, column: Column, features: list[str]) -> bool:
    made_from_it = re.compile(rf"{source.key}_{column.key}(_(sum|mean)_[^_]+)?")
    return any(map(made_from_it.fullmatch, features))


def _typical_amounts(history: History, source: Source, amount: Column, unit: Column, cutoff: date) -> dict[str, float]:
    """The median in each unit before the cutoff, the commonest unit first."""
    name, value = f"lower({identifier(unit.key)}::varchar)", identifier(amount.key)
    cutoffs = [cutoff] if source.name in history.coverage else []
    rows = f"from ({source.sql}) where {name} is not null and {value} > 0{' and _time < $1' * len(cutoffs)}"
    with connect(history.project) as db:
        sql = f"select {name}, median({value}) {rows} group by 1 order by count(*) desc, 1"
        return dict(db.execute(sql, cutoffs).fetchall())


def _factor(unit: Unit, column: str, values: list[str], others: list[str]) -> str:
    """SQL that converts an amount to the first of the values' currency, or to a month. A blank counts as that value."""
    if unit is CURRENCY:
        operator, numbers = "*", ["1", *["RATE"] * len(values[1:])]
    else:
        operator, numbers = "/", [str(MONTHS_BY_PERIOD.get(value, "MONTHS")) for value in values]
    cases = " ".join(f"when {literal(value)} then {number}" for value, number in zip(values, numbers, strict=True))
    stated, unknown = f"coalesce(lower({identifier(column)}), {literal(values[0])})", literal(f"a new {column}")
    counts = [name for name in others if unit is PERIOD and snake_case(name).endswith("interval_count")]
    divisors = "".join(f" / coalesce({identifier(name)}, 1)" for name in counts[:1])
    return f"{operator} case {stated} {cases} else error({unknown}) end{divisors}"


def _how_to_convert(config: Config, source: Source, amount: Column, factors: Iterable[str]) -> str:
    revenue = config.revenue if amount.name == AMOUNT else None
    derived = revenue.amount if revenue else source.config.derive.get(amount.name)
    sql = " ".join([f"({derived})" if derived else identifier(amount.name), *factors])
    fix = f"Under [sources.{source.name}], set derive.{amount.name if derived else 'converted'} = '''{sql}'''"
    if revenue:
        fix = f"Under [revenue], set amount = '''{sql}'''"
    elif not derived:
        static = "" if source.config.kind == "events" else ', add "converted" to `static`'
        fix += f"{static}, and write {source.key}_converted for {source.key}_{amount.key} in customer_value"
    return f"{fix}.{' Put your own figures in place of the capitals.' * bool(re.search('then [A-Z]', sql))}"
