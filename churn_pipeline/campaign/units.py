"""Values must share a unit, or the list would rank 3,000 yen above 500 dollars, and a year's fee above a month's."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date

from churn_pipeline.engine import connect
from churn_pipeline.history.history import History
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.source import Column, Source

MONEY = re.compile(r"(^|_)(amount|price|(sub)?total|mrr|arr|revenue|sales|spend|fee|premium|value)($|_)")
MONTHS_BY_PERIOD = {"month": 1, "monthly": 1, "quarter": 3, "quarterly": 3, "year": 12, "yearly": 12, "annual": 12}


@dataclass(frozen=True)
class Unit:
    column: re.Pattern[str]  # names a column that gives each row's unit
    settled: re.Pattern[str]  # names an amount that is in one unit already
    least_ratio: float  # between the typical amounts, for them to be in different units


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
    """`used` names the features in `customer_value`."""
    for source in history.sources.values():
        named = [column for column in source.columns if is_used(source, column, used)]
        inputs = [each for each in source.columns if any(each == own or each.key in own.uses for own in named)]
        for column in inputs:
            if len(column.currency_signs) > 1:
                yield (
                    f'campaign.customer_value uses "{column.name}" of `{source.name}`, which mixes '
                    f"{' and '.join(column.currency_signs)}. Export it in one currency, or as plain numbers beside "
                    "a currency column."
                )
        amounts = [each for each in inputs if each.kind == "number" and MONEY.search(each.key)]
        # A derived amount is judged as it comes out.
        if not (amount := next((each for each in amounts if each in named), next(iter(amounts), None))):
            continue
        factors = {}
        for unit in (CURRENCY, PERIOD) if source.config.kind != "events" else (CURRENCY,):
            stated = next((each for each in source.columns if unit.column.search(each.key)), None)
            if not stated or stated in inputs or any(unit.settled.search(each.key) for each in inputs):
                continue
            typical = typical_amounts(history, source, amount, stated, cutoff)
            if len(typical) > 1 and max(typical.values()) >= unit.least_ratio * min(typical.values()):
                factors[stated.name] = (currency_factor if unit is CURRENCY else period_factor)(stated.name, [*typical])
        if factors:
            yield how_to_convert(source, amount, factors)


def is_used(source: Source, column: Column, features: list[str]) -> bool:
    made_from_it = re.compile(rf"{source.key}_{column.key}(_(sum|mean)_[^_]+|_.+_share)?")
    return any(map(made_from_it.fullmatch, features))


def typical_amounts(history: History, source: Source, amount: Column, unit: Column, cutoff: date) -> dict[str, float]:
    """The median in each unit before the cutoff, the commonest unit first."""
    name, value = f"lower({identifier(unit.key)}::varchar)", identifier(amount.key)
    cutoffs = [cutoff] if source.name in history.coverage else []
    rows = f"from ({source.sql}) where {name} is not null and {value} > 0{' and _time < $1' * len(cutoffs)}"
    with connect(history.project) as db:
        sql = f"select {name}, median({value}) {rows} group by 1 order by count(*) desc, 1 limit 8"
        return dict(db.execute(sql, cutoffs).fetchall())


def currency_factor(column: str, codes: list[str]) -> str:
    rates = " ".join(f"when {literal(code)} then {'RATE' if place else 1}" for place, code in enumerate(codes))
    return f"* case lower({identifier(column)}) {rates} end"


def period_factor(column: str, periods: list[str]) -> str:
    months = " ".join(f"when {literal(each)} then {MONTHS_BY_PERIOD.get(each, 'MONTHS')}" for each in periods)
    return f"/ case lower({identifier(column)}) {months} end"


def how_to_convert(source: Source, amount: Column, factors: dict[str, str]) -> str:
    found = f'campaign.customer_value uses "{amount.name}" of `{source.name}`, whose unit varies with '
    found += " and ".join(f'"{name}"' for name in factors)
    section, conversion = f"Under [sources.{source.name}]", " ".join(factors.values())
    figures = " Put your own figures in place of the capitals." * ("RATE" in conversion or "MONTHS" in conversion)
    if amount.uses:
        return f"{found}. {section}, end derive.{amount.name} with: {conversion}{figures}"
    static = "" if source.config.kind == "events" else ', add "converted" to `static`'
    return (
        f"{found}. {section}, add derive.converted = '''{identifier(amount.name)} {conversion}'''{static}, and write "
        f"{source.key}_converted for {source.key}_{amount.key} in customer_value.{figures}"
    )
