"""The commands that publish."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated, Any

import typer

from churn_pipeline.cli.common import CutoffOption, ProjectOption, date_option, progress, say
from churn_pipeline.errors import ChurnError

CUSTOMERS, LIVE_MONTHS = 14_000, 4  # of the demo


def _flag(name: str, help: str) -> Any:
    return typer.Option(name, help=help)


AcceptChanges = Annotated[bool, _flag("--accept-changes", "Let through a change in the sources that is real, once.")]


def score(
    project: ProjectOption = Path(),
    cutoff: CutoffOption = None,
    dry_run: Annotated[bool, _flag("--dry-run", "Show how the list would differ, and publish nothing.")] = False,
    force: Annotated[bool, _flag("--force", "Allow a cutoff that is not a 1st, or is in the future.")] = False,
    accept_weak: Annotated[bool, _flag("--accept-weak", "Publish a model that ranks no better than chance.")] = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Retrain, score the active base and publish the call list."""
    with _running(project) as show:
        from churn_pipeline.commands import runs

        summary = runs.score(
            project, cutoff, show, accept_weak=accept_weak, force=force, dry_run=dry_run, accept_changes=accept_changes
        )
    say(*summary.lines)


def backfill(
    start: Annotated[date, date_option("--from", help="The first cutoff.")],
    end: Annotated[date, date_option("--to", help="The last cutoff.")],
    project: ProjectOption = Path(),
    replace: Annotated[
        bool, _flag("--replace", "Also score again past months that were live or are unchanged.")
    ] = False,
    accept_changes: AcceptChanges = False,
) -> None:
    """Score past months as they would have been scored at the time."""
    with _running(project) as show:
        from churn_pipeline.commands import runs

        summary = runs.backfill(project, start, end, replace, show, accept_changes)
    say(*summary.lines)


def measure(project: ProjectOption = Path(), accept_changes: AcceptChanges = False) -> None:
    """Add the outcomes of windows that have closed, and what their lists earned. No list changes."""
    _run_directly("measure", project, accept_changes)


def withdraw(run_id: str, project: ProjectOption = Path()) -> None:
    """Take back a list that was never acted on, or a backfill. The list before it is current again."""
    _run_directly("withdraw", project, run_id.strip())


def forget(
    customer_ids: Annotated[list[str], typer.Argument(metavar="CUSTOMER_ID...")], project: ProjectOption = Path()
) -> None:
    """Remove customers from the record and the company's database, and never score them again. Past totals stay."""
    _run_directly("forget", project, customer_ids)


def schedule(
    project: ProjectOption = Path(),
    day: Annotated[int | None, typer.Option(min=1, max=28, help="Default: schedule.day, or 1.")] = None,
    hour: Annotated[int | None, typer.Option(min=0, max=23, help="Default: schedule.hour, or 6.")] = None,
    timezone: Annotated[
        str | None, typer.Option(metavar="ZONE", help="Default: schedule.timezone, or the project's.")
    ] = None,
    port: Annotated[
        int, typer.Option(min=0, max=65535, show_default=False, help="For the local server. Default: any free one.")
    ] = 0,
    once: Annotated[bool, typer.Option("--once", help="Score the months that are due and exit, for cron.")] = False,
) -> None:
    """Score every month, catching up on any that were missed."""
    from churn_pipeline.config import known_zone
    from churn_pipeline.project import Project
    from churn_pipeline.schedule import last_due, months_owed

    opened = Project.open(project)
    try:
        options = {"day": day, "hour": hour, "timezone": known_zone(timezone) if timezone else None}
    except ValueError as fault:
        raise ChurnError(f"--timezone: {fault}") from None
    when = opened.config.schedule.model_copy(update={key: value for key, value in options.items() if value is not None})
    due = last_due(opened, when, datetime.now(UTC))
    if once and not (owed := months_owed(opened, due)).cutoffs and not owed.needs_repair:
        say(owed.why_none)
        return

    from churn_pipeline.flows.schedule import run_what_is_due, serve_monthly

    if once:
        run_what_is_due(opened, due, port)
    else:
        serve_monthly(opened, when, due, port)


def _run_directly(name: str, project: Path, *arguments: object) -> None:
    with _running(project) as show:
        from churn_pipeline import run
        from churn_pipeline.project import Project
        from churn_pipeline.runtime import Runtime

        summary = getattr(run, name)(Project.open(project), Runtime(show), *arguments)
    say(*summary.lines)


@contextmanager
def _running(project: Path) -> Iterator[Callable[[str], None]]:
    """Checks the config before the slow imports, and shows progress."""
    from churn_pipeline.project import Project

    Project.open(project)
    # Imports make millions of lasting objects, which the default threshold would search again and again.
    gc.set_threshold(100_000)
    with progress() as show:
        yield show


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: churn-demo.")] = None,
    project: Annotated[Path | None, typer.Option("--project", metavar="DIR", help="The same as DIR.")] = None,
) -> None:
    """Make a sample business, run it live for some months, and measure what the calls earned."""
    from churn_pipeline.dates import month_start, months_before
    from churn_pipeline.demo.tester import Tester
    from churn_pipeline.warehouse.read import stored

    folder = folder or project or Path("churn-demo")
    if folder.exists() and any(folder.iterdir()):
        raise ChurnError(f"{folder} is not empty, and the demo overwrites nothing. Name a new folder: churn demo DIR")
    business = Tester.until(months_before(month_start(date.today()), LIVE_MONTHS - 1), CUSTOMERS, LIVE_MONTHS)
    business.write(folder)
    with _running(folder) as show:
        from churn_pipeline.commands import runs

        for month in range(LIVE_MONTHS):
            summary = runs.score(folder, business.today, show)
            offers = {row["customer_id"]: row["offer"] for row in stored(folder, "from call_list")}
            if month < LIVE_MONTHS - 1:
                business.advance(offers)
                business.write(folder)

    scores = stored(folder, "select customer_id, churn_probability, action from latest_risk_scores")
    closed = [row["cutoff_date"] for row in stored(folder, "from campaign_results where not is_pooled")]
    truth = business.true_risk().to_dict()
    gap = sum(abs(row["churn_probability"] - truth[row["customer_id"]]) for row in scores) / len(scores)
    share, by_risk = business.shares_of_best(offers, scores)
    say(
        f"Simulated {CUSTOMERS:,} customers, a past test of two offers, and {LIVE_MONTHS} live months of calls.",
        "In truth a discount keeps customers on the starter plan, a review keeps the others, and any contact puts off "
        f"those who pay automatically. The lists measured so far saved "
        f"{sum(len(business.saved[each]) - business.put_off[each] for each in closed):,}.",
        f"This month's list earns {share:.0%} of the best possible profit; ranking by risk and value would earn "
        f"{by_risk:.0%}. The scores lie {100 * gap:.1f} points from the true risks on average.",
        "",
        *summary.lines,
        "",
        f'Next: churn query "from call_list limit 10" --project {folder}',
    )


def sample(project: ProjectOption = Path()) -> None:
    """Write the tutorial's exports to data/. Run it again to let a month pass."""
    from churn_pipeline.demo.sample import write_sample

    say(write_sample(project))
