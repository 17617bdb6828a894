"""Ids and rows that stand for no real customer, or for none of the customers."""

import re
from collections.abc import Iterator

from churn_pipeline.engine import render
from churn_pipeline.history.contradictions.inspection import FEW, SAMPLED_ROWS, Contradiction, Inspection, Remedy
from churn_pipeline.quoting import identifier, is_among, literal
from churn_pipeline.sources.source import Column
from churn_pipeline.sources.vocabulary import meaning_any

NOBODY = re.compile(
    r"(?i)-\d+|0+|9{3,}|.*(guest|gast|walk.?in|anon|unknown|cash|default|dummy|no.?(e?mail|reply|ne)).*"
)


TEST_FLAG = re.compile(r"(is_)?(test|sandbox|demo|dummy|internal)(_(mode|flag|data|account|customer|user))?")
LIVE_FLAG = re.compile(r"(is_)?live_?mode")
ENVIRONMENT = re.compile(r"env(ironment)?|mode")
DELETED = re.compile(r"(?P<loader>fivetran_|sdc_|ab_cdc_|hevo_marked_)?(is_?)?deleted(_flag|_at)?")
SPREADSHEET_DIGITS = 15


class Ids(Inspection):
    def findings(self) -> Iterator[Contradiction]:
        is_defining = self.source is self.defining
        yield from self._rounded_ids()
        if not is_defining and self.source.name != self.project.config.churn.score:
            yield from self._strangers()
        if self.describes_customers:
            yield from self._unreal_rows()
            yield from self._shared_emails()
        if is_defining and self.source.config.kind == "events":
            yield from self._shared_id()

    def _rounded_ids(self) -> Iterator[Contradiction]:
        """A spreadsheet keeps 15 digits of a number and writes zeros for the rest, so neighbours become one."""
        column = self.source.config.customer
        if not column or self._is_confirmed(column) or self.source.rows < FEW:
            return
        ids = {each or "" for (each,) in self._rows(f"select _customer from ({self.source.parts[-1].sql}) limit 1000")}
        long = [each for each in ids if len(each) > SPREADSHEET_DIGITS and each.isdigit() and each[0] != "0"]
        rounded = [each for each in long if not each[SPREADSHEET_DIGITS:].strip("0")]
        if len(rounded) >= max(FEW, 0.9 * len(long)):
            emails = self._columns("text", "email") if self.source is self.defining else []
            yield self._found(
                f"the ids in `{column}`, such as {min(rounded)}, have only zeros after their 15th digit, as ids do "
                "that a spreadsheet has rounded. Several customers then share one: export the data again, with this "
                "column as text.",
                *(Remedy(f"each {each.name} is one customer", _as_customer(each)) for each in emails),
                Remedy("the ids were issued with those zeros", {"confirmed": [column]}),
            )

    def _strangers(self) -> Iterator[Contradiction]:
        def matches(known: str, rows: str) -> bool:
            return bool(self._rows(f"select 1 from ({known}) semi join ({rows}) using (_customer) limit 1"))

        if (
            self.source.rows >= FEW
            and not matches(self._sample_of(self.defining), f"from ({self.source.sql}) limit 1000")
            and not matches(self.defining.sql, self.source.sql)
        ):
            [(theirs,)], [(ours,)] = (
                self._rows(f"select min(_customer) from ({each.sql})") for each in (self.source, self.defining)
            )
            yield self._found(
                f"its ids, such as {theirs}, match none of the customers in `{self.defining.name}`, such as {ours}. "
                "Name the column that holds those ids as `customer`, reach them with `via`, or remove the source."
            )

    def _unreal_rows(self) -> Iterator[Contradiction]:
        """Test data, and rows that were deleted where they came from."""
        for column in self.source.columns:
            deleted = DELETED.fullmatch(column.key)
            is_mark = deleted or any(each.fullmatch(column.key) for each in (TEST_FLAG, LIVE_FLAG, ENVIRONMENT))
            if not is_mark or self._is_confirmed(column.name) or not (holds := self._unreal_when(column)):
                continue
            real = "true" if self.source is self.defining else self._is_open()
            marked = holds.replace("{column}", identifier(column.key))
            [(rows, total)] = self._rows(
                f"select count(*) filter ({marked} and {real}), count(*) from ({self.source.sql})"
            )
            if not 0 < rows < total:
                continue
            found = f"{rows:,} row(s) are marked as {'deleted' if deleted else 'tests'} by `{column.name}`."
            confirm = Remedy("they count", {"confirmed": [column.name]})
            if self.source is self.defining:
                left_out = Remedy(
                    "they are not real", {"where": f"not {holds.replace('{column}', identifier(column.name))}"}
                )
                yield self._found(found, left_out, confirm, is_settled=not deleted or bool(deleted["loader"]))
            elif not self._is_excluded(column):
                advice = f"To leave them out, join it to `{self.defining.name}` under `lookups` and use `where`."
                yield self._found(f"{found} {advice}", confirm)

    def _is_open(self) -> str:
        is_open = "coalesce(_end > max(_time) over (), true)" if self.defining.config.kind == "subscriptions" else ""
        return f"_customer in (select _customer from ({self.defining.sql}){is_open and f' qualify {is_open}'})"

    def _unreal_when(self, column: Column) -> str | None:
        """SQL over {column}."""
        if column.kind == "time":  # a plain `deleted_at` may be the end, which `Dates` looks into
            return "({column} is not null)" if not column.key.startswith("deleted") else None
        found = self._rows(f"select distinct {identifier(column.key)}::varchar from ({self.source.sql}) limit {FEW}")
        values = [value for (value,) in found if value]
        if ENVIRONMENT.fullmatch(column.key):
            unreal = sorted(value for value in values if TEST_FLAG.fullmatch(value.lower()))
        else:
            unreal = meaning_any(values, "no" if LIVE_FLAG.fullmatch(column.key) else "yes")
        return f"({is_among('{column}::varchar', unreal)})" if unreal else None

    def _shared_id(self) -> Iterator[Contradiction]:
        """Tills and web shops book every guest under one id."""
        one_in = self.source.rows // (10 * SAMPLED_ROWS) + 1
        some = f"from ({self.source.sql}) where hash(_customer, _time) % {one_in} = 0"
        counts = f"select _customer, count(*), count(*) over (), sum(count(*)) over () {some} group by 1"
        leaders = self._rows(f"{counts} order by 2 desc, 1 limit {FEW}")
        if not leaders or leaders[0][2] < 2.5 * FEW or self.source.config.via:
            return
        for customer, rows, _, total in leaders:
            share, is_nobody = rows / total, bool(NOBODY.fullmatch(customer))
            stands_out = rows >= 3 * leaders[-1][1] if is_nobody else share >= 0.01 and rows >= 5 * leaders[3][1]
            if (stands_out or share >= 0.15) and not self._is_confirmed(customer):
                column = identifier(str(self.source.config.customer))
                yield self._found(
                    f"the id {customer} has {share:.0%} of all rows.",
                    Remedy("it stands for guests", {"where": f"{column} <> {literal(customer)}"}),
                    Remedy("it is one customer", {"confirmed": [customer]}),
                    is_settled=is_nobody,
                )

    def _shared_emails(self) -> Iterator[Contradiction]:
        """Some shops give a guest a new id with each order, so that everyone seems to buy once."""
        for column in self._columns("text", "email"):
            sql = render("history/shared_emails", rows=self.source.sql, email=column.key)
            [(ids, sharing, address, most)] = self._rows(sql)
            if not sharing:
                continue
            own = _as_customer(column) if self.source is self.defining else {}
            yield self._found(
                f"{sharing:,} of {ids:,} ids share their email in `{column.name}`: {address} has {most}."
                + (
                    ""
                    if own
                    else " If each is one customer, make it this source's `customer`, and reach it with `via`."
                ),
                *([Remedy("each address is one customer", own)] if own else []),
                Remedy("each id is one customer", {"confirmed": [column.name]}),
                stops=sharing >= max(FEW, ids / 20),
            )


def _as_customer(email: Column) -> dict[str, object]:
    return {"customer": email.name, "lowercase_ids": True}
