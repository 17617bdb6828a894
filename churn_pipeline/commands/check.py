"""`churn check`: every problem at once, then how the active base moved month by month."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from churn_pipeline.campaign.rules import Rules, all_rules, mentioned, money_rules
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.config import Churn
from churn_pipeline.dates import month_start, monthly_cutoffs, months_before
from churn_pipeline.engine import Connection, connect, render
from churn_pipeline.errors import collecting
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history import gate
from churn_pipeline.history.cohort import ALL_DATA, Cohorts, choose_rows, total
from churn_pipeline.history.columns import find_column
from churn_pipeline.history.faults import find_faults
from churn_pipeline.history.history import History, load_sources, tally_history
from churn_pipeline.history.shards import Shard
from churn_pipeline.history.snapshots import undated_columns
from churn_pipeline.project import Project
from churn_pipeline.revenue.accounts import amount_problems
from churn_pipeline.scoring.yardsticks import own_rule
from churn_pipeline.sources.source import Source
from churn_pipeline.training import require_enough, screened_plan
from churn_pipeline.warehouse.read import records, require_whole
from churn_pipeline.warehouse.record import last_run, read_ledger

SHOWN_MONTHS = 36  # movements.sql has a bit for each, so at most 62
TRIED_ROWS = 1000
HASHES_AT_ONCE = 50_000_000


@dataclass
class Findings:
    problems: list[str]
    notes: list[str] = field(default_factory=list)
    title: str = ""
    table: list[dict[str, Any]] = field(default_factory=list)


def check_project(project: Project, today: date) -> Findings:
    sources, problems = load_sources(project)
    faults = find_faults(project, sources)
    findings = Findings(problems + faults.problems + _unknown_names(project, sources))
    history = tally_history(project, sources, faults.notes, today)
    findings.notes += history.notes
    if project.config.churn.source not in sources or not history.defining.rows:
        return findings
    cutoff = history.latest_cutoff()
    findings.notes += _source_notes(history)
    with collecting(findings.problems):
        verdict = _gate_verdict(history, cutoff)
        findings.problems += verdict.problems()
        findings.notes += verdict.notes

    sample = choose_rows(history, cutoff)
    with collecting(findings.problems):
        require_enough(history, cutoff, sample)
        plan = screened_plan(history, cutoff, sample)
        findings.notes += plan.left_out.values()
        findings.problems += _rule_problems(plan, sample.rows.head(TRIED_ROWS))
        for name, sql in project.config.model.rules.items():
            with collecting(findings.problems):
                own_rule(plan, sample.rows, sample.rows[[]], name, sql)
    if history.is_labelled:
        findings.title = "Labelled customers"
        rate = total(sample.counts, 1) / max(total(sample.counts, 0) + total(sample.counts, 1), 1)
        findings.table = [
            {"churned": total(sample.counts, 1), "stayed": total(sample.counts, 0), "churn rate": f"{rate:.1%}"}
        ]
    else:
        findings.title = (
            f"The active base up to {cutoff}: opening + new + returned - churned = closing.\n"
            f"`churn rate` is churned over opening. {_legend(project.config.churn)}"
        )
        findings.table = _movements(history, cutoff)
    return findings


def _gate_verdict(history: History, cutoff: date) -> gate.Verdict:
    """The one that `churn score` would get."""
    project = history.project
    ledger = read_ledger(project.record, datetime.now(UTC))
    require_whole(project.record)
    judge = gate.judge if ledger.is_live(project.config.churn, cutoff) else gate.judge_past
    return judge(history, cutoff, last_run(project.record, ledger))


def _unknown_names(project: Project, sources: dict[str, Source]) -> list[str]:
    """Of columns to export, estimators and metrics, which a run would meet late or not at all."""
    problems: list[str] = []
    wanted = [
        *project.config.export.columns,
        *project.config.report.columns,
        *(project.config.publish.columns if project.config.publish else []),
    ]
    for column in wanted if len(sources) == len(project.config.sources) else []:
        with collecting(problems):
            find_column(project, column, sources.__getitem__)
    if project.config.publish:
        from churn_pipeline.warehouse.mirror import publish_url

        with collecting(problems):
            publish_url(project, project.config.publish)
    if project.config.model.estimators or project.config.model.metrics:
        from churn_pipeline.model.user_code import user_estimators, user_metrics

        for find in (user_estimators, user_metrics):
            with collecting(problems):
                find(project)
    return problems


def _legend(churn: Churn) -> str:
    predicted = "The last column is what the model predicts: the share of the opening base"
    if churn.definition == "subscription":
        return f"{predicted} that left within {churn.window}."
    return (
        f"A customer drops out of the base only after {churn.active_within} of silence.\n"
        f"{predicted} with no activity in the next {churn.window}."
    )


def _rule_problems(plan: FeaturePlan, rows: pd.DataFrame) -> list[str]:
    campaign = plan.history.project.config.campaign
    for_money = mentioned(plan.everything, *money_rules(campaign)) if campaign else []
    problems = [*amount_problems(plan.history), *mixed_units(plan.history, plan.cutoff, for_money)]
    if not campaign:
        return problems
    features = plan.compute(rows, mentioned(plan.everything, *all_rules(campaign)))
    rules = Rules(plan, campaign, rows, features, is_live=True)
    costs = (partial(rules.costs, "contact_cost"), partial(rules.costs, "offer_cost"))
    for rule in (rules.values, *costs, rules.is_excluded, rules.is_eligible, rules.owners):
        with collecting(problems):
            rule()
    return problems


def _source_notes(history: History) -> list[str]:
    notes: list[str] = []
    with connect(history.project, keeps_order=False) as db:
        for name, source in history.sources.items():
            notes += _duplicates(db, source)
            if name not in (history.defining.name, history.project.config.churn.score):
                notes += _strangers(db, source, history.defining)
            if undated := undated_columns(history.project, source):
                notes.append(
                    f"Source `{name}`: {', '.join(column.name for column in undated)} may show today's values, so "
                    "they are recorded at each run and used later. List any that never change under `static`."
                )
    for name, coverage in history.coverage.items():
        if history.sources[name].config.kind != "contacts" and (gaps := coverage.gaps(date.max)):
            first, last = max(gaps, key=lambda gap: gap[1] - gap[0])
            notes.append(
                f"Source `{name}` has {len(gaps)} unusual gap(s) with no rows; the longest is {first} to {last}."
            )
        if future := {day: rows for day, rows in coverage.rows_by_day.items() if day > history.today}:
            notes.append(f"Source `{name}` has {sum(future.values()):,} rows dated after today, up to {max(future)}.")
    return notes


def _duplicates(db: Connection, source: Source) -> Iterator[str]:
    """Sorted hashes take 8 bytes a row, where grouping takes 70. A large source is gone through in several passes."""
    rows = f"select _customer, hash(own) as row_hash from (select * exclude (_row) from ({source.sql})) as own"
    passes, count, example = source.rows // HASHES_AT_ONCE + 1, 0, None
    for own_pass in range(passes):
        reader = db.sql(f"select row_hash from ({rows}) where row_hash % {passes} = {own_pass}").to_arrow_reader()
        hashes = np.frombuffer(_joined(batch["row_hash"].to_numpy() for batch in reader), np.uint64)
        hashes.sort()
        repeats = hashes[1:][hashes[1:] == hashes[:-1]]
        count, example = count + len(repeats), next(iter(repeats), example)
    if count:
        [(who,)] = db.execute(f"select min(_customer) from ({rows}) where row_hash = {example}").fetchall()
        yield (
            f"Source `{source.name}` has {count:,} exact duplicate rows, such as for customer {who}. "
            "Each counts, as a repeat order would."
        )


def _joined(arrays: Iterable[np.ndarray]) -> bytearray:
    """Unlike `np.concatenate`, it never holds them twice."""
    joined = bytearray()
    for array in arrays:
        joined += array.data
    return joined


def _strangers(db: Connection, source: Source, defining: Source) -> Iterator[str]:
    for found in records(db, render("commands/strangers", rows=source.sql, defining=defining.sql)):
        [(ids,)] = db.execute(f"select count(distinct hash(_customer)) from ({source.sql})").fetchall()
        yield (
            f"Source `{source.name}`: {found['stranger_count']:,} of {ids:,} ids match no customer in "
            f"`{defining.name}`, such as {found['stranger']}. Their rows are not used."
        )


def _movements(history: History, cutoff: date) -> list[dict[str, Any]]:
    first = max(month_start(history.coverage[history.defining.name].first_day), months_before(cutoff, SHOWN_MONTHS))
    windows = [history.project.config.churn.window_at(each) for each in monthly_cutoffs(first, cutoff)]
    if not windows:
        return []
    cohorts = Cohorts.of(history, windows, ALL_DATA)
    with connect(history.project) as db:
        cohorts.create_views(db, Shard())
        return records(db, render("commands/movements", defining=history.defining.sql))
