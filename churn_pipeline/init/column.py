"""A column of a table's sample: what its name suggests, and what its values show."""

from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations

import pandas as pd

from churn_pipeline.init import names
from churn_pipeline.quoting import identifier, is_among
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import is_identifier

REPEATED = 1.02  # rows for each value; up to this many are stray duplicates
FEWEST_IDS = 100
MAX_OUTCOMES = 8  # values of a column that could say how an event went
MAX_PAIRED = 4  # values or conditions of which each pair is offered as an answer
# In any language, and whether or not it can be read: 20240214, 14/fev/2024, 2024.02.14.
LIKE_A_DATE = r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])|(\d\d?|\d{4})[-/. ]+(\d\d?|[^\W\d]+)[-/. ]+\d{2,4}"
MONTH = pd.Timedelta(days=32)


@dataclass(eq=False)
class Column:
    name: str
    table: str
    values: pd.Series = field(repr=False)
    has_dates: bool  # also where words such as "active" stand among them

    def __str__(self) -> str:
        return self.name

    @property
    def sql(self) -> str:
        return identifier(self.name)

    @property
    def entity(self) -> str:
        return names.entity(self.name, self.table)

    def fits(self, *roles: str) -> bool:
        return any(names.fits(self.name, role) for role in roles)

    @cached_property
    def is_number(self) -> bool:
        return pd.api.types.is_float_dtype(self.values)

    @cached_property
    def is_time(self) -> bool:
        return pd.api.types.is_datetime64_any_dtype(self.values)

    @cached_property
    def is_flag(self) -> bool:
        return pd.api.types.infer_dtype(self.values) == "boolean"

    @cached_property
    def text(self) -> pd.Series:
        """As SQL's cast to varchar would spell the values, less a float's `.0`."""
        spelt = self.values.astype("str").where(self.values.notna())
        if self.is_number:
            return spelt.str.removesuffix(".0")
        return spelt.str.lower() if self.is_flag else spelt

    @cached_property
    def dates(self) -> pd.Series:
        """NaT for words, and for dates that stand for "never"."""
        dates = self.values
        if not self.is_time:
            dates = pd.to_datetime(dates.where(dates.str.contains(r"\d")), errors="coerce", format="mixed", utc=True)
            dates = dates.dt.tz_localize(None)
        return dates.where(dates.dt.year.between(1901, 2997) & (dates.dt.normalize() != "1970-01-01"))

    @cached_property
    def days(self) -> pd.Series:
        return self.dates.dt.normalize()

    def since(self, other: "Column") -> pd.Series:
        """The time from the other date to this one, in the rows that have both."""
        return (self.dates - other.dates).dropna()

    @cached_property
    def filled(self) -> float:
        """The share of rows with a value."""
        return self.values.notna().mean()

    @cached_property
    def distinct(self) -> pd.Series:
        return self.text.dropna().drop_duplicates()

    @cached_property
    def cardinality(self) -> int:
        return self.values.nunique()

    @property
    def rows_per_value(self) -> float:
        return self.values.count() / max(self.cardinality, 1)

    @property
    def repeats(self) -> bool:
        return self.rows_per_value > REPEATED

    def varies_within(self, groups: pd.Series) -> float:
        """The share of the groups in which it has several values. At 0, it is functionally dependent on them."""
        return ((self.days if self.is_time else self.values).groupby(groups).nunique() > 1).mean()

    @cached_property
    def could_be_ids(self) -> bool:
        if self.is_number:
            is_small = self.values.max() < FEWEST_IDS and not is_identifier(self.name)  # such as an age
            is_possible = not (is_small or self.fits("figure")) and (self.values.dropna() % 1 == 0).all()
        else:
            is_possible = not self.has_dates and not self.text.dropna().head(100).str.match(r"\d\d?:\d\d").all()
        if not is_possible or self.cardinality < max(3, min(50, len(self.values) / 4)):
            return False
        some = self.values.dropna().head(2000).drop_duplicates().astype("str").str.removesuffix(".0")
        return is_identifier(self.name) or some.str.fullmatch(LIKE_A_DATE).mean() < 0.9

    @property
    def is_wording(self) -> bool:
        """Such as people's names, which two customers can share."""
        return self.distinct.head(200).str.fullmatch(r"\D+ \D+").mean() > 0.9

    def having(self, *values: str) -> "Mark":
        return Mark(self, list(values))

    def meaning(self, *meanings: str) -> "Mark":
        """Its values that `vocabulary.toml` gives one of these meanings."""
        return Mark(self, vocabulary.meaning_any(self.distinct, *meanings))

    @cached_property
    def gone(self) -> "Mark":
        """The values of a status or a flag that say that the customer has left."""
        if vocabulary.suggests(self.name, "has_left"):
            return self.meaning("ended", "yes")
        return self.meaning("ended", "no") if vocabulary.suggests(self.name, "has_stayed") else self.meaning("ended")

    @property
    def trials(self) -> "Mark":
        return self.meaning("trial", "yes") if self.fits("is_trial") else self.meaning("trial")


@dataclass(frozen=True)
class Mark:
    """The rows in which a column has one of some values. It is false if there are no such values."""

    column: Column
    values: list[str]  # as `Column.text` spells them, and "" for a blank

    def __bool__(self) -> bool:
        return bool(self.values)

    def __str__(self) -> str:
        return f"{self.column} {' or '.join(value or 'blank' for value in self.values)}"

    @property
    def rows(self) -> pd.Series:
        return self.column.text.fillna("").isin(self.values)

    @property
    def sql(self) -> str:
        column = self.column
        if self.values == [""]:
            return f"{column.sql} is null"
        if column.is_number:
            listed = ", ".join(filter(None, self.values))
            return f"coalesce({column.sql} in ({listed}), {'true' if '' in self.values else 'false'})"
        return is_among(f"{column.sql}::varchar" if column.is_flag else column.sql, self.values)

    def singly(self) -> list["Mark"]:
        return [self.column.having(value) for value in self.values]

    def parts(self) -> list["Mark"]:
        """Each of its values, and each pair if they are few."""
        pairs = combinations(self.values, 2) if len(self.values) <= MAX_PAIRED else ()
        return [*self.singly(), *(self.column.having(*pair) for pair in pairs)]
