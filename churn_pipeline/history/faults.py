"""Faults that show only across a source's rows, and would make labels or features wrong."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path

from churn_pipeline.config import Churn
from churn_pipeline.engine import Connection, connect, render
from churn_pipeline.files import cached
from churn_pipeline.history.contradictions import find_contradictions
from churn_pipeline.project import Project
from churn_pipeline.quoting import literal
from churn_pipeline.sources.source import Source

TOLERATED_REVERSED_SHARE = 0.01  # a few are cancellations before the start; more are swapped columns


@dataclass
class Faults:
    problems: list[str] = field(default_factory=list)  # these stop a run
    notes: list[str] = field(default_factory=list)


def find_faults(project: Project, sources: dict[str, Source]) -> Faults:
    def write(target: Path) -> None:
        faults = Faults()
        with connect(project) as db:
            for source in sources.values():
                if source.name == project.config.churn.source and not source.rows:
                    faults.problems.append(f"{_title(source)} has no rows. Check the export and any `where`.")
                elif source.config.kind == "subscriptions":
                    _check_subscriptions(db, project, source, faults)
                elif source.config.kind == "attributes":
                    _check_attributes(db, project, source, faults)
        target.write_text(json.dumps(asdict(faults)))

    checked = [source for source in sources.values() if source.config.kind != "events" or not source.rows]
    inputs = [(source.name, source.config, [part.fingerprint for part in source.parts]) for source in checked]
    file = cached(project.cache / "faults", (project.config.churn, inputs), ".json", write)
    faults = Faults(**json.loads(file.read_text()))
    for contradiction in find_contradictions(project, sources):
        (faults.problems if contradiction.stops else faults.notes).append(str(contradiction))
    return faults


def _title(source: Source) -> str:
    return f"Source `{source.name}` ({source.config.path or source.parts[0].label})"


def _check_subscriptions(db: Connection, project: Project, source: Source, faults: Faults) -> None:
    config, grace_days = source.config, max(7, project.config.churn.grace.days)
    sql = render("history/subscription_faults", subscriptions=source.sql)
    [(reversed_count, example, renewals, next_day)] = db.execute(sql, {"grace_days": grace_days}).fetchall()
    if reversed_count:
        found = (
            f"{_title(source)}: in {reversed_count:,} of {source.rows:,} rows `{config.end}` is before "
            f"`{config.start}`, such as customer {example}."
        )
        if reversed_count > TOLERATED_REVERSED_SHARE * source.rows:
            faults.problems.append(f"{found} Correct the dates, or leave those rows out with `where`.")
        else:
            faults.notes.append(f"{found} They count as never started.")
    if config.end_inclusive is None and next_day > renewals / 2:
        faults.problems.append(
            f"{_title(source)}: {next_day:,} of {renewals:,} renewals start the day after `{config.end}`, so "
            "it looks like the last day served. If so, set end_inclusive = true; if not, set it to false."
        )


def _check_attributes(db: Connection, project: Project, source: Source, faults: Faults) -> None:
    churn = project.config.churn
    if source.config.is_history_table:
        return
    is_labelled = churn.definition == "labelled"
    compared = {
        each.key: each.name for each in source.columns if not each.is_ignored and (each.is_static or is_labelled)
    }
    if is_labelled and source.name == churn.source:
        compared["_label"] = str(churn.label)
        faults.problems += _label_problems(db, churn, source)
    sql = render("history/disagreements", rows=source.sql, columns=list(compared))
    for count, example, differs in db.execute(sql).fetchall() if compared else []:
        names = ", ".join(name for name, does in zip(compared.values(), differs, strict=True) if does)
        fix = "" if is_labelled else ", take those columns out of `static`, or name each row's date as `valid_from`"
        faults.problems.append(
            f"{_title(source)}: {count:,} ids in `{source.config.customer}` have duplicate rows that "
            f"disagree, such as {example} in {names}. Keep one row per customer{fix}."
        )


YES = ("1", "true", "yes", "y", "t", "churn", "churned")
NO = ("0", "false", "no", "n", "f")
MEANING = "lower(rtrim(_label, '.'))"


def _churned_spellings(churn: Churn) -> tuple[str, ...]:
    value = "true" if churn.churned is None else str(churn.churned).strip().lower().rstrip(".")
    return next((spellings for spellings in (YES, NO) if value in spellings), (value,))


def churned_sql(churn: Churn) -> str:
    return f"({MEANING} in ({', '.join(map(literal, _churned_spellings(churn)))}))::tinyint"


def _label_problems(db: Connection, churn: Churn, source: Source) -> list[str]:
    counts = db.execute(
        f"select {MEANING}, min(_label), count(*) from ({source.sql}) where _label is not null "
        "group by 1 order by 3 desc, 1"
    ).fetchall()
    listed = ", ".join(f'"{written}" ({count:,} rows)' for _, written, count in counts[:6])
    found = f"Column `{churn.label}` of source `{source.name}` holds {listed or 'no values'}"
    others = {meaning for meaning, _, _ in counts} - set(_churned_spellings(churn))
    if len(others) == len(counts) > 1:
        return [f"{found}. Set `churned` under [churn] to the value that means churn."]
    if len(others) > 1 and not others <= {*YES, *NO}:
        return [f"{found}. A label has two values: correct or blank the others, or drop them with `where`."]
    return []
