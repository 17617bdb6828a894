"""A first look at a table, before its roles are known, and picking its columns by name."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from churn_pipeline.config import Churn, Config, SourceConfig
from churn_pipeline.engine import connect, fetch
from churn_pipeline.errors import ChurnError
from churn_pipeline.init.proposal import Section
from churn_pipeline.init.tables import Table
from churn_pipeline.parallel import locally
from churn_pipeline.project import Project
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.inputs import read_inputs
from churn_pipeline.sources.load import load_source
from churn_pipeline.sources.names import is_unnamed, snake_case
from churn_pipeline.sources.readings import TIMES, ColumnReader, Evidence, Undecided, gather_evidence
from churn_pipeline.sources.source import Source
from churn_pipeline.sources.spec import Spec

SAMPLE_ROWS = 200_000


@dataclass(frozen=True)
class Trial(Project):
    """A project that leaves nothing in its folder."""

    scratch: Path

    @property
    def cache(self) -> Path:
        return self.scratch


@dataclass
class Profile:
    table: Table
    folder: Path
    scratch: Path
    section: Section
    assumed: dict[str, str] = field(default_factory=dict)  # answers to open questions, for trials only
    unreadable: dict[str, str] = field(default_factory=dict)  # columns, and what is wrong with them
    evidence: dict[str, Evidence] = field(default_factory=dict)
    sample: pd.DataFrame = field(default_factory=pd.DataFrame)  # the first rows, under their written names
    rows: int = 0
    files: int = 0

    def project(self, **keys: Any) -> Project:
        """A project of this table alone, in which nothing defines churn."""
        source = SourceConfig.model_validate(self.table.readable | self.assumed | keys)
        nothing = Churn.model_construct(definition="labelled", source="")
        config = Config.model_construct(churn=nothing, sources={self.table.name: source})
        return Trial(self.folder, config, self.scratch)

    def load_plain(self) -> Source:
        project = self.project(kind="attributes", ignore=list(self.unreadable))
        return load_source(project, self.table.name)

    def load(self) -> Source:
        """The table as the section so far would read it."""
        keys = {key: value for key, value in self.section.values.items() if key not in self.table.written}
        return load_source(self.project(**{"ignore": list(self.unreadable)} | keys), self.table.name)

    def query(self, sql: str, values: object = None) -> pd.DataFrame:
        with connect(self.project(kind="attributes")) as db:
            return fetch(db, sql, values)

    @property
    def names(self) -> list[str]:
        return list(self.sample.columns)

    @property
    def times(self) -> list[str]:
        """The columns with dates, also where words such as "active" stand among them."""
        return [name for name in self.names if self.is_time(name) or self.share_of_dates(name) > 0.02]

    def is_time(self, name: str) -> bool:
        return pd.api.types.is_datetime64_any_dtype(self.sample[name])

    def is_number(self, name: str) -> bool:
        return pd.api.types.is_float_dtype(self.sample[name])

    def share_of_dates(self, name: str) -> float:
        column = self.evidence[name]
        return column.rows(TIMES) / max(column.rows(column.forms), 1)

    def repeats(self, name: str) -> float:
        """Rows per distinct value."""
        return self.sample[name].count() / max(self.sample[name].nunique(), 1)

    def others(self) -> list[str]:
        """The columns that fill no role."""
        taken = [value for key, value in self.section.values.items() if key != "kind" and key not in self.table.written]
        return [name for name in self.names if name not in taken]

    def numbers(self) -> list[str]:
        return [name for name in self.others() if self.is_number(name)]


def profile_table(table: Table, folder: Path, scratch: Path) -> Profile:
    profile = Profile(table, folder, scratch, Section(f"sources.{table.name}"))
    inputs = read_inputs(Spec(profile.project(kind="attributes"), table.name), locally)
    evidence = gather_evidence(inputs)
    profile.evidence = {column.name: column for column in evidence.values()}
    for column in evidence.values():
        spec = Spec(profile.project(kind="attributes"), table.name)
        try:
            ColumnReader(spec, evidence, {input.survey.delimiter for input in inputs}).reading(column)
        except Undecided as doubt:
            profile.assumed[doubt.key] = doubt.answers[0]
            profile.section.questions.append(str(doubt))
        except ChurnError as fault:
            profile.unreadable[column.name] = str(fault)
    source = profile.load_plain()
    in_file_order = [column.name for input in inputs for column in input.survey.columns]
    columns = sorted(source.columns, key=lambda column: in_file_order.index(column.name))
    listed = ", ".join(
        f"{identifier(each.key)} as {identifier(each.name)}" for each in columns if not is_unnamed(each.name)
    )
    if not source.rows or not listed:
        raise ChurnError(f"{source.parts[0].label} has no table: it needs a header with rows below it.")
    profile.sample = profile.query(f"select {listed} from ({source.sql}) limit {SAMPLE_ROWS}")
    profile.rows, profile.files = source.rows, len(inputs)
    return profile


def matching(names: Iterable[str], pattern: str) -> list[str]:
    """The names that have the pattern in their snake_case."""
    return [name for name in names if re.search(pattern, snake_case(name))]


def best_named(names: Collection[str], patterns: Iterable[str]) -> str | None:
    """The first name that fits the earliest pattern."""
    return next((name for pattern in patterns for name in matching(names, pattern)), None)


def words(*alternatives: str) -> str:
    """A pattern for any of these as whole words of a snake_case name."""
    return rf"(^|_)({'|'.join(alternatives)})($|_)"


def listing(names: list[str], most: int = 6) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if names[most:] else "")
