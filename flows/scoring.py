"""The two flows. Each task calls one function of the library."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from churn_pipeline.dates import as_date
from churn_pipeline.errors import TooLittleHistory
from churn_pipeline.flows import tasks
from churn_pipeline.flows.cluster import executor_for
from churn_pipeline.flows.project_flow import Parameters, ProjectFlow
from churn_pipeline.flows.summary import show_in_prefect
from churn_pipeline.flows.unattended import current_run, is_unattended, report_failure, scheduled_time
from churn_pipeline.parallel import Result
from churn_pipeline.pipeline.due import months_owed
from churn_pipeline.pipeline.run import Kind, Run, begin
from churn_pipeline.project import Project
from churn_pipeline.warehouse.summary import Summary

if TYPE_CHECKING:
    from churn_pipeline.history.history import History
    from churn_pipeline.pipeline.month import Month


def project_flow(body: Callable[Parameters, Result]) -> ProjectFlow[Parameters, Result]:
    hooks: list[Any] = [report_failure]
    return ProjectFlow(body, persist_result=False, retries=0, on_failure=hooks, on_crashed=list(hooks))


@project_flow
def monthly_score(
    project: str | Path,
    cutoff: str | date | None = None,
    accept_weak: bool = False,
    scheduled_for: datetime | None = None,
) -> Summary | None:
    """Retrains, scores the active base and publishes the list.

    With no cutoff, a run by hand takes the latest month that the data cover. A deployment's run, or one
    given `scheduled_for`, takes the month in which it was due, after any that were missed. It returns
    None if that month is already published.
    """
    opened = Project.open(project)
    due = scheduled_for or scheduled_time(current_run())
    if due and not cutoff:
        return catch_up(opened, due, accept_weak)
    return score_and_publish(opened, as_date(cutoff) if cutoff else None, accept_weak)


@project_flow
def backfill(project: str | Path, start: str | date, end: str | date, replace: bool = False) -> Summary:
    """Scores each 1st of a month from `start` to `end` as it would have been scored at the time."""
    opened = Project.open(project)
    return announced(opened, backfill_and_publish(opened, as_date(start), as_date(end), replace))


def backfill_and_publish(project: Project, start: date, end: date, replace: bool) -> Summary:
    with journalled(project, "backfill") as run:
        history = tasks.load(run)
        plan = tasks.plan_backfill(run, history, start, end, replace)
        months, skipped = list(plan.staged), dict(plan.skipped)
        for cutoff in plan.todo:
            try:
                months.append(score_month(run, history, cutoff, accept_weak=False))
            except TooLittleHistory as fault:
                skipped[cutoff] = str(fault)
        summary = tasks.publish(run, history, months, skipped)
        tasks.mirror(run)
    return summary


def score_and_publish(project: Project, cutoff: date | None, accept_weak: bool) -> Summary:
    with journalled(project, "score") as run:
        history = tasks.load(run)
        month = score_month(run, history, tasks.choose_cutoff(run, history, cutoff), accept_weak)
        summary = tasks.publish(run, history, [month])
        tasks.mirror(run)
    return announced(project, summary)


def score_month(run: Run, history: "History", cutoff: date, accept_weak: bool) -> "Month":
    training = tasks.build_training(run, history, cutoff)
    model = tasks.train(run, history, training)
    return tasks.score(run, history, training, model, accept_weak=accept_weak)


def catch_up(project: Project, due: datetime, accept_weak: bool) -> Summary | None:
    """The warehouse says which months were missed, since Prefect plans only three ahead."""
    owed = months_owed(project, due)
    if not owed.cutoffs:
        tasks.say(owed.all_done)
        if owed.was_cut_short:
            finish_publishing(project)
        return None
    *missed, cutoff = owed.cutoffs
    # Nobody can call a missed month's list now. As a live one it would start cooldowns and count as a campaign.
    if missed and project.config.churn.definition != "labelled":
        try:
            announced(project, backfill_and_publish(project, missed[0], missed[-1], replace=False))
        except TooLittleHistory as fault:
            tasks.say(str(fault))
    return score_and_publish(project, cutoff, accept_weak)


def finish_publishing(project: Project) -> None:
    """A run that ended just after replacing the warehouse left the report or the database behind it."""
    with journalled(project, "measure") as run:
        tasks.measure(run, tasks.load(run))
        tasks.mirror(run)


@contextmanager
def journalled(project: Project, kind: Kind) -> Iterator[Run]:
    with executor_for(project) as executor, begin(project, kind, datetime.now(UTC), executor, tasks.say) as run:
        yield run


def announced(project: Project, summary: Summary) -> Summary:
    show_in_prefect(project, summary.lines)
    if is_unattended(current_run()):
        for line in summary.lines:
            tasks.say(line)
    return summary
