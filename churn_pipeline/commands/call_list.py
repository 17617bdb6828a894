"""The current call list, with columns such as name and phone as the sources show them today."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from churn_pipeline.dates import local_date
from churn_pipeline.engine import fetch
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.columns import todays_columns
from churn_pipeline.project import Project
from churn_pipeline.sources.names import numbered, snake_case
from churn_pipeline.sources.objects import as_url
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.export import writer_for
from churn_pipeline.warehouse.read import open_warehouse, records, require_published, stored

COLUMNS = """
    contact_rank, customer_id, round(churn_probability, 4) as churn_probability,
    round(customer_value, 2) as customer_value, round(expected_profit, 2) as expected_profit,
    reason_1, reason_2, reason_3, cutoff_date
"""
OPTIONAL = ["offer", "offer_reason", "owner", "last_contacted_on"]  # shown once any customer has one
ENDED = "select cutoff_date, window_ends - 1 as last_day from current_cutoff where window_ends <= $1"


def export_list(
    project: Project, out: Path, columns: list[str] | None, split_by: str | None, say: Callable[[str], None]
) -> list[str]:
    """Writes the list, and records that it went out. Returns what to tell the user."""
    writer_for(project, out / "calls.csv" if split_by and not out.suffix else out)
    require_published(project.record)
    with journal.locked(project.record, say):  # or a run could take the list for a draft meanwhile
        table = call_list(project, project.config.export.columns if columns is None else columns)
        files = _split(project, table, split_by, out) if split_by else {out: table}
        made_by = stored(project.record, "select distinct run_id from call_list")
        for write, rows in [(writer_for(project, file), rows) for file, rows in files.items()]:
            write(rows)
            for row in made_by:  # one file is enough, even if the next fails
                journal.note_sent(project.record, row["run_id"], "export")
    lines = [f"Wrote {len(rows):,} customers to {as_url(file) or file}." for file, rows in files.items()]
    blanks = table.loc[:, "customer_id":"churn_probability"].select_dtypes(exclude="datetime").isna().sum()
    lines += [f"{count:,} of them have no {column}." for column, count in blanks.items() if count]
    for row in stored(project.record, ENDED, [local_date(datetime.now(UTC), project.config.timezone)]):
        lines.append(
            "Warning: this is the list of {cutoff_date}, whose window ended on {last_day}. "
            "`churn score` makes a new one.".format(**row)
        )
    if split_by and not as_url(out):
        pattern = _file_for(out, "*")
        others = sorted(set(pattern.parent.glob(pattern.name)) - set(files))
        lines += [f"Warning: {file} is not from this export. Remove it if it holds an old list." for file in others]
    return lines


def call_list(project: Project, columns: list[str]) -> pd.DataFrame:
    with open_warehouse(project.record) as db:
        if records(db, "from current_cutoff where backfilled"):
            raise ChurnError(
                "The current scores are backfilled: their list has no recorded controls and ignores today's "
                "exclusions. Run `churn score` for a list to call."
            )
        [counts] = records(db, f"select count(columns({OPTIONAL})) from latest_risk_scores")
        table = fetch(db, f"select {', '.join([COLUMNS, *filter(counts.get, OPTIONAL)])} from call_list")
    added = todays_columns(project, table.customer_id, filter(None, map(str.strip, columns)))
    for position, (column, (name, values)) in enumerate(added.items(), 2):
        table.insert(position, name if column in table else column, values)
    return table


def _split(project: Project, table: pd.DataFrame, column: str, out: Path) -> dict[Path, pd.DataFrame]:
    """A file for each value. An owner with no calls gets an empty one, so that last month's does not linger."""
    if column not in table:
        raise ChurnError(f"The list has no column `{column}`. Set it under [campaign], or add it with --columns.")
    values = table[column].astype("str").fillna("")
    everyone = stored(project.record, f"select distinct {column} from latest_risk_scores") if column in OPTIONAL else []
    found = sorted({*values, *(str(row[column]) for row in everyone if row[column] is not None)})
    names = numbered([re.sub(r"[^\w@-]+", "_", value)[:80] or f"no_{snake_case(column)}" for value in found], "{}_{}")
    return {_file_for(out, name): table[values == value] for name, value in zip(names, found, strict=True)}


def _file_for(out: Path, name: str) -> Path:
    return out.with_stem(f"{out.stem}-{name}") if out.suffix else out / f"{name}.csv"
