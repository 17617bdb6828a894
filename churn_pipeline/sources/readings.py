"""Deciding how each column is read, from the forms of all its values. A doubt is never settled by a guess."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from churn_pipeline.errors import ChurnError
from churn_pipeline.quoting import inline_toml, literal
from churn_pipeline.sources import names
from churn_pipeline.sources.inputs import Input
from churn_pipeline.sources.names import fold
from churn_pipeline.sources.source import Kind
from churn_pipeline.sources.spec import Spec
from churn_pipeline.sources.survey import Form

NO_VALUE = {"blank", "gap", "not_found"}


@dataclass(frozen=True)
class Evidence:
    name: str  # as the first file that has the column writes it
    sightings: list[tuple[Input, str, Form]]  # an input, a form's name, and its values there

    @property
    def forms(self) -> set[str]:
        """Less those that hold no value."""
        return {name for _, name, _ in self.sightings} - NO_VALUE

    @property
    def currency_signs(self) -> tuple[str, ...]:
        return tuple(sorted({sign for _, _, form in self.sightings for sign in form.currency_signs}))

    def rows(self, forms: Collection[str]) -> int:
        return sum(form.rows for _, form in self._found(forms))

    def example(self, forms: Collection[str]) -> str:
        return repr(self._found(forms)[0][1].example)

    def date_fields(self, forms: Collection[str]) -> list[list[str]]:
        return [re.split(r"\D", written) for _, form in self._found(forms) for written in form.dates]

    def describe(self, forms: Collection[str], fault: str) -> str:
        """Names the files, the column, the number of rows and an example."""
        labels = [input.labels[place] for input, form in self._found(forms) for place in form.files]
        place = f'{names.first_of(labels)}, column "{self.name}"'
        return f"{place}: {self.rows(forms):,} row(s) {fault}, such as {self.example(forms)}."

    def _found(self, forms: Collection[str]) -> list[tuple[Input, Form]]:
        return [(input, form) for input, name, form in self.sightings if name in forms]


def gather_evidence(inputs: Sequence[Input]) -> dict[str, Evidence]:
    """By folded name, in an order that does not depend on the order of the columns."""
    columns: dict[str, Evidence] = {}
    for input in inputs:
        for column in input.survey.columns:
            evidence = columns.setdefault(fold(column.name), Evidence(column.name, []))
            by_first_file = sorted(column.forms.items(), key=lambda named: named[1].files[0])
            evidence.sightings.extend((input, name, form) for name, form in by_first_file)
    return dict(sorted(columns.items()))


WHOLE = {"small_integer", "integer", "code", "counted_time", "zero", "stored_integer"}
BY_MARK = {".": "point", ",": "comma"}
EITHER_MARK = {"point_or_thousands", "comma_or_thousands"}
NUMBERS = WHOLE | EITHER_MARK | {"point", "comma", "stored_number"}
ORDERS = ("day_first", "month_first")
EITHER_ORDER = {"either_order", "first_if_day_first", "first_if_month_first"}
TIMES = {"time", "time_with_offset", "stored_time", *ORDERS, *EITHER_ORDER}
# Whole numbers in a column that is named like a time. Zero is how programs write "never".
COUNTED = {"counted_time", "zero"}
FLAGS = {"flag", "stored_flag"}
# Up to this share of other values are taken for mistakes. More of them make the column text.
MISTAKE_SHARE = 0.2


class Undecided(ChurnError):
    """Values that can be read in several ways, between which a key must choose."""

    key: str
    answers: tuple[object, ...]


@dataclass(frozen=True)
class Reading:
    kind: Kind
    parse: str = "read_text({})"  # SQL around the column's tidied text
    note: str | None = None
    currency_signs: tuple[str, ...] = ()
    is_utc: bool = False  # its header says so, and the project is in another zone


@dataclass(frozen=True)
class ColumnReader:
    spec: Spec
    columns: dict[str, Evidence]
    delimiters: Collection[str | None]

    def reading(self, column: Evidence) -> Reading:
        """Raises a ChurnError where the values cannot be read for certain."""
        folded = names.fold(column.name)
        expected = self.spec.expectations.get(folded)
        if expected == "id":
            return self.as_id(column)
        if expected == "text":
            is_label = folded == names.fold(self.spec.role_columns.get("label", ""))
            return Reading("text", "read_id({})" if is_label else "read_text({})")
        if expected:
            return self.as_number(column) if expected == "any" else self.as_time(column)
        try:
            return self.infer(column)
        except ChurnError:
            if folded in map(names.fold, self.spec.config.ignore) or names.is_unnamed(column.name):
                return Reading("text")
            raise

    def infer(self, column: Evidence) -> Reading:
        forms = column.forms
        if not forms:
            return Reading("text")
        if forms <= FLAGS:
            return Reading("flag", "case lower({}) when 'true' then true when 'false' then false end")
        if forms <= TIMES | COUNTED and forms != {"zero"}:
            return self.as_time(column)
        if names.is_identifier(column.name) or _are_codes(column):
            return Reading("text", "read_id({})")
        if _is_nearly_all(column, TIMES):
            return self.as_time(column)
        if _is_nearly_all(column, NUMBERS) and not _is_scale(column):
            return self.as_number(column)
        for kind, readable in (("numbers", NUMBERS), ("dates", TIMES)):
            if column.rows(readable) > column.rows(forms - readable) and not _is_scale(column):
                doubt = column.describe(forms - readable, f"are not {kind} as the others are")
                return Reading("text", note=f"{doubt} The column is read as text.")
        return Reading("text")

    def as_id(self, column: Evidence) -> Reading:
        if "rounded" in column.forms:
            raise ChurnError(
                column.describe({"rounded"}, "hold ids that were rounded as numbers")
                + " Their last digits are lost: export the data again, with this column as text."
            )
        if "error" in column.forms:
            raise ChurnError(f"{column.describe({'error'}, 'hold an error of a spreadsheet, and no id')} Correct them.")
        value = "read_id({})"
        if column.rows({"gap"}) and "text" not in column.forms:
            value = f"nullif(nullif({value}, 'NA'), 'None')"
        return Reading("text", value)

    def as_number(self, column: Evidence) -> Reading:
        if unreadable := column.forms - NUMBERS:
            raise ChurnError(f"{column.describe(unreadable, 'are not numbers')} {self.ways_out(column)}")
        mark = self.decimal_mark(column)
        if clashing := column.forms & (set(BY_MARK.values()) - {BY_MARK[mark]}):
            raise ChurnError(
                column.describe(clashing, f'are not numbers with "{mark}" as the decimal mark')
                + f" Correct them, or set {self.spec.key('decimal')}."
            )
        return Reading("number", f"read_number({{}}, {literal(mark)})", currency_signs=column.currency_signs)

    def decimal_mark(self, column: Evidence) -> str:
        if self.spec.config.decimal:
            return self.spec.config.decimal
        if column.forms & set(BY_MARK.values()) or not column.forms & EITHER_MARK:
            return max(BY_MARK, key=lambda mark: column.rows({BY_MARK[mark]}))
        numeric = [other for other in self.columns.values() if other.forms <= NUMBERS]
        marks = {mark for mark in BY_MARK if any(BY_MARK[mark] in other.forms for other in numeric)}
        # Workbooks, JSON and databases write their own numbers with a point, whatever their text does.
        has_own_points = None in self.delimiters and "point_or_thousands" in column.forms
        if marks == {","} and not has_own_points:
            return ","
        is_english = set(self.delimiters) == {","} or re.search("[$£]", column.example(EITHER_MARK))
        if "," not in marks and (marks or has_own_points or is_english):
            return "."
        raise self.undecided(column.describe(EITHER_MARK, "could hold decimals or thousands"), "decimal", ".", ",")

    def as_time(self, column: Evidence) -> Reading:
        set_format = f"set {self.spec.key('date_format')}"
        if "error" in column.forms:
            raise ChurnError(
                column.describe({"error"}, "hold an error of a spreadsheet, and no date")
                + " Each may stand for a date that was lost, so correct them."
            )
        if unreadable := column.forms - TIMES - COUNTED:
            raise ChurnError(f"{column.describe(unreadable, 'are not dates')} {self.ways_out(column, set_format)}")
        if column.rows({"not_found"}) and column.rows({"blank"}):
            # Alone, #N/A is a lookup that found no end. Beside blanks, it means something else.
            raise ChurnError(f"{column.describe({'not_found'}, 'are neither dates nor blank')} {self.ways_out(column)}")
        if _may_start_with_year(column):
            doubt = column.describe({"day_first"}, "could start or end with the year")
            raise self.undecided_format(column, doubt, {"day_first"}, "ymd", "dmy")
        order = self.date_order(column)
        if clashing := column.forms & ({"day_first", "month_first"} - {order}):
            raise ChurnError(
                column.describe(clashing, f"are not dates with the {order.replace('_', ' ')}")
                + f" Correct them, or {set_format}."
            )
        is_end = self.spec.expectations.get(names.fold(column.name)) == "end"
        text = "unless_no_end({})" if is_end else "{}"
        is_utc = names.says_utc(column.name) and self.spec.project.config.timezone != "UTC"
        arguments = f"{text}, {order == 'day_first'}, {self.spec.format_of(column.name)}"
        return Reading("time", f"read_time{'_in_utc' if is_utc else ''}({arguments})", is_utc=is_utc)

    def date_order(self, column: Evidence) -> str:
        if leading := re.match(r"%-?([dm])", self.spec.config.date_format_of(column.name) or ""):
            return ORDERS[leading[1] == "m"]
        doubtful = column.forms & EITHER_ORDER
        if column.forms & set(ORDERS) or not doubtful:
            return max(ORDERS, key=lambda order: column.rows({order}))
        # 02-01-2019, 03-01-2019, ... are months' 1sts, or else days of January, which do not recur year by year.
        monthly = next((order for order in ORDERS if doubtful == {f"first_if_{order}"}), None)
        if monthly and len({year for *_, year in column.date_fields(doubtful)}) > 1:
            return monthly
        dated = [other for other in self.columns.values() if other.forms <= TIMES]
        shown = [order for order in ORDERS if any(order in other.forms for other in dated)]
        if len(shown) == 1 and monthly in (None, shown[0]):
            return shown[0]
        doubt = column.describe(doubtful, "could have the day or the month first")
        raise self.undecided_format(column, doubt, doubtful, "dmY", "mdY")

    def undecided_format(self, column: Evidence, doubt: str, forms: set[str], *orders: str) -> Undecided:
        formats = _formats_like(column.example(forms), *orders)
        has_own_order = any(other.forms & set(ORDERS) for other in self.columns.values())
        if has_own_order or isinstance(self.spec.config.date_format, dict):
            return self.undecided(doubt, "date_format", *({column.name: format} for format in formats))
        return self.undecided(doubt, "date_format", *formats)

    def undecided(self, doubt: str, key: str, *answers: object) -> Undecided:
        choices = " or ".join(map(inline_toml, answers))
        fault = Undecided(f"{doubt} To say which, set {self.spec.key(key)} to {choices}.")
        fault.key, fault.answers = key, answers
        return fault

    def ways_out(self, column: Evidence, *others: str) -> str:
        folded = names.fold(column.name)
        ways = ["Correct them", *others]
        if self.spec.expectations.get(folded) == "end":
            ways.append(f"list those that mean no end yet under {self.spec.key('no_end')}")
        elif folded not in map(names.fold, self.spec.role_columns.values()):
            ways.append(f'read the column as text with {self.spec.key("types")} = {{ "{column.name}" = "text" }}')
        return ", or ".join(ways) + "."


def _is_nearly_all(column: Evidence, readable: set[str]) -> bool:
    good, bad = column.rows(readable), column.rows(column.forms - readable)
    return bad <= MISTAKE_SHARE * (good + bad) or bad == 1 <= good


def _may_start_with_year(column: Evidence) -> bool:
    """24/02/14 is taken to end with its year, unless that field varies as days do."""
    short = [fields for fields in column.date_fields({"day_first"}) if all(len(each) == 2 for each in fields)]
    firsts, lasts = ([int(fields[place]) for fields in short] for place in (0, 2))
    return bool(short) and max(lasts) <= 31 and max(lasts) - min(lasts) > max(firsts) - min(firsts)


def _are_codes(column: Evidence) -> bool:
    """Such as 007. A stray 05 among thousands of counts is just a five."""
    forms = column.forms
    is_usual = column.rows({"code"}) >= column.rows(forms) / 100
    return "code" in forms and forms <= WHOLE | {"text"} and (is_usual or "text" in forms)


def _is_scale(column: Evidence) -> bool:
    """Categories of which some are numbers, such as 1, 2 and 3+, or 1, 2 and "many"."""
    forms = column.forms
    if "band" in forms:
        return forms <= WHOLE | {"band", "text"} and column.rows({"band"}) >= column.rows({"text"})
    words = column.rows({"text"})
    return forms - {"zero"} == {"small_integer", "text"} and words >= max(3, column.rows(forms) / 100)


def _formats_like(example: str, *orders: str) -> list[str]:
    """A strptime format for each order of fields, with the example's separator."""
    separator = next((letter for letter in example if letter in "-./"), "/")
    return [separator.join(f"%{field}" for field in order) for order in orders]
