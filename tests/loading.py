"""Loading one source in tests."""

import pytest
from projects import INACTIVITY, SUBSCRIPTION, overlay, write_project

from churn_pipeline.engine import connect
from churn_pipeline.errors import ChurnError
from churn_pipeline.sources.load import load_source


class Loaded:
    """A source with its rows, in order, as a list for each column."""

    def __init__(self, project, name):
        self.project, self.source = project, load_source(project, name)
        with connect(project) as db:
            relation = db.sql(f"select * from ({self.source.sql}) order by _row")
            rows = relation.fetchall()
            self.values = {key: [row[place] for row in rows] for place, key in enumerate(relation.columns)}
        self.columns = {column.key: column for column in self.source.columns}
        assert self.source.rows == len(rows)

    def __getitem__(self, key):
        return self.values[key]


def load(folder, base, content, *, churn=None, timezone="UTC", **keys):
    """`content` is that of the source's file, or a dict of files."""
    name = base["churn"]["source"]
    files = content if isinstance(content, dict) else {keys.get("path") or f"{name}.csv": content}
    changed = overlay(base, {"churn": churn or {}, "sources": {name: keys}})
    return Loaded(write_project(folder, changed, files, timezone=timezone), name)


def events(folder, content, **keys):
    return load(folder, INACTIVITY, content, **keys)


def subscriptions(folder, content, **keys):
    return load(folder, SUBSCRIPTION, content, **keys)


def refusal(loader, *arguments, **keys):
    with pytest.raises(ChurnError) as caught:
        loader(*arguments, **keys)
    return str(caught.value)


def with_column(name, values, delimiter=","):
    """An events file with one more column."""
    rows = [("customer", "time", name), *(("A", "2024-01-01", f'"{value}"') for value in values)]
    return "".join(delimiter.join(row) + "\n" for row in rows)
