"""A connection for reading a source's text. It opens at first use, as most loads are cached."""

from functools import cached_property

import duckdb

from churn_pipeline.engine import Connection, connect, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.quoting import literal
from churn_pipeline.sources.spec import Spec


class Reader:
    def __init__(self, spec: Spec) -> None:
        self.spec = spec
        self.macros: set[str] = set()

    @cached_property
    def db(self) -> Connection:
        return connect(self.spec.project)

    def run(self, sql: str) -> Connection:
        """Runs SQL that may call the macros in `sql/sources/`. They are slow to define, so only if needed."""
        for kind in ("text", "number", "time"):
            if kind not in self.macros and (kind == "text" or f"read_{kind}" in sql):
                if kind == "time":
                    self.check_date_format()
                self.db.execute(render(f"sources/{kind}_macros", **self.spec.macro_values))
                self.macros.add(kind)
        return self.db.execute(sql)

    def check_date_format(self) -> None:
        written = self.spec.config.date_format
        try:
            self.db.execute(f"select try_strptime('', {literal(written or '%Y')})")
            is_valid = not written or any(f"%{year}" in written for year in "YyGcx")
        except duckdb.Error:
            is_valid = False
        if not is_valid:
            raise ChurnError(
                f'{self.spec.key("date_format")} = "{written}" is not a strptime format with a year. '
                'Write one such as "%d/%m/%Y".'
            )
