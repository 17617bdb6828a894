"""Small projects for tests."""

import io
import sys
import tomllib
from contextlib import redirect_stderr, redirect_stdout
from datetime import UTC, date, datetime
from unittest import mock

import pytest
import tomli_w

from churn_pipeline import run, training_table
from churn_pipeline.cli import main
from churn_pipeline.dates import as_date
from churn_pipeline.demo.business import business_until
from churn_pipeline.project import Project
from churn_pipeline.runtime import Runtime

SUBSCRIPTION = {
    "churn": {"definition": "subscription", "source": "subs", "window": "1 month"},
    "sources": {
        "subs": {
            "kind": "subscriptions",
            "path": "subs.csv",
            "customer": "customer",
            "start": "start",
            "end": "end",
            "complete_through": "2024-06-01",
        }
    },
}
INACTIVITY = {
    "churn": {"definition": "inactivity", "source": "orders", "window": "1 month", "active_within": "2 months"},
    "sources": {
        "orders": {
            "kind": "events",
            "path": "orders.csv",
            "customer": "customer",
            "time": "time",
            "complete_through": "2024-06-01",
        }
    },
}


def overlay(base, changes):
    """`base` with `changes` laid over it; None removes a key."""
    merged = base | {
        key: overlay(base.get(key, {}), value) if isinstance(value, dict) else value for key, value in changes.items()
    }
    return {key: value for key, value in merged.items() if value is not None}


def write_project(folder, base, files=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "churn.toml").write_text(tomli_w.dumps(overlay(base, changes)), encoding="utf-8")
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Project.open(folder)


def write_business(folder, customers, seed, months=7):
    business = business_until(date(2025, 7, 1), customers, seed, months)
    business.write(folder)
    return business


def runtime(now=None, say=lambda line: None):
    return Runtime(say, clock=lambda: now or datetime.now(UTC))


def score(folder, cutoff=None, now=None, **options):
    return run.score(Project.open(folder), runtime(now), cutoff and as_date(cutoff), run.Options(**options))


def backfill(folder, start, end, replace=False):
    return run.backfill(Project.open(folder), runtime(), as_date(start), as_date(end), replace)


def edit_config(folder, **changes):
    return write_project(folder, tomllib.loads((folder / "churn.toml").read_text("utf-8")), **changes)


def table_of(folder, base, files, cutoff="2024-03-01", **changes):
    """The training table of a new project, by customer id. Frames among `files` are written as CSV."""
    texts = {name: rows if isinstance(rows, str) else rows.to_csv(index=False) for name, rows in files.items()}
    write_project(folder, base, texts, **changes)
    return training_table(cutoff, folder).set_index("customer_id")


def labels(table):
    return table.churned.astype(object).where(table.churned.notna(), None).to_dict()


def churn(*arguments, exits=0):
    """Runs the command in this process, which saves importing everything again. Returns all that it printed."""
    said = io.StringIO()
    with (
        mock.patch.multiple(sys, argv=["churn", *map(str, arguments)], unraisablehook=sys.unraisablehook),
        redirect_stdout(said),
        redirect_stderr(said),
        pytest.raises(SystemExit) as ended,
    ):
        main()
    assert ended.value.code == exits, said.getvalue()
    return said.getvalue()
