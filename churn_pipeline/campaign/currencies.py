"""A customer's value must be in one currency, or the list would rank 3,000 yen above 500 dollars."""

import re
from collections.abc import Iterable, Iterator
from datetime import date

from churn_pipeline.engine import connect
from churn_pipeline.history.history import History
from churn_pipeline.quoting import identifier, literal
from churn_pipeline.sources.source import Column, Source

CURRENCY = re.compile(r"(^|_)(currency(_code|_iso_code)?|ccy)$")
MONEY = re.compile(r"(^|_)(amount|price|(sub)?total|mrr|arr|revenue|sales|spend|fee|premium|value)($|_)")
CONVERTED = re.compile(r"(^|_)(usd|eur|gbp|chf|cad|aud|jpy|converted|base|home)($|_)")


def mixed_currencies(history: History, cutoff: date, used: list[str]) -> Iterator[str]:
    """`used` names the features in `customer_value`."""
    for source in history.sources.values():
        columns = [each for each in source.columns if is_used(source, each, used)]
        inputs = [each for each in source.columns if any(each == own or each.key in own.uses for own in columns)]
        for column in inputs:
            if len(column.currency_signs) > 1:
                yield (
                    f'campaign.customer_value uses "{column.name}" of `{source.name}`, which mixes '
                    f"{' and '.join(column.currency_signs)}. Export it in one currency, or as plain numbers beside "
                    "a currency column."
                )
        amounts = [each for each in inputs if each.kind == "number" and MONEY.search(each.key)]
        currency = next((each for each in source.columns if each.kind == "text" and CURRENCY.search(each.key)), None)
        if not amounts or not currency or currency in inputs or any(CONVERTED.search(each.key) for each in inputs):
            continue
        if len(codes := codes_before(history, source, currency, cutoff)) > 1:
            yield how_to_convert(source, amounts[0], currency, codes)


def is_used(source: Source, column: Column, features: Iterable[str]) -> bool:
    made_from_it = re.compile(rf"{source.key}_{column.key}(_(sum|mean)_[^_]+|_.+_share)?")
    return any(map(made_from_it.fullmatch, features))


def codes_before(history: History, source: Source, currency: Column, cutoff: date) -> list[str]:
    """The commonest first."""
    code, is_dated = f"lower({identifier(currency.key)})", source.name in history.coverage
    sql = f"select {code} from ({source.sql}) where {code} is not null{' and _time < $1' * is_dated}"
    with connect(history.project) as db:
        rows = db.execute(f"{sql} group by 1 order by count(*) desc, 1", [cutoff] * is_dated).fetchall()
    return [code for (code,) in rows]


def how_to_convert(source: Source, amount: Column, currency: Column, codes: list[str]) -> str:
    rates = " ".join(f"when {literal(code)} then {'RATE' if place else 1}" for place, code in enumerate(codes[:5]))
    converted = f"{identifier(amount.name)} * case lower({identifier(currency.name)}) {rates} end"
    static = "" if source.config.kind == "events" else ", list `converted` under `static`"
    return (
        f'campaign.customer_value uses "{amount.name}" of `{source.name}`, whose "{currency.name}" is one of '
        f"{', '.join(codes[:5])}. Under [sources.{source.name}], add derive.converted = '''{converted}''' with your "
        f"rates{static}, and write {source.key}_converted for {source.key}_{amount.key} in customer_value."
    )
