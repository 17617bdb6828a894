"""The commands that publish."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from pathlib import Path
from typing import Annotated

import typer

from churn_pipeline.cli.common import CutoffOption, ProjectOption, date_option, progress, say
from churn_pipeline.errors import ChurnError

AcceptWeakOption = Annotated[
    bool, typer.Option("--accept-weak", help="Publish even if the model ranks no better than chance.")
]


def score(project: ProjectOption = Path(), cutoff: CutoffOption = None, accept_weak: AcceptWeakOption = False) -> None:
    """Retrain, score the active base and publish the call list."""
    with running_flows(project):
        from churn_pipeline.flows import monthly_score

        summary = monthly_score(project, cutoff, accept_weak)
    assert summary  # only a scheduled run can have nothing to do
    say(*summary.lines)


def backfill(
    start: Annotated[date, date_option("--from", help="The first cutoff.")],
    end: Annotated[date, date_option("--to", help="The last cutoff.")],
    project: ProjectOption = Path(),
    replace: Annotated[
        bool, typer.Option("--replace", help="Also score again months that were live or are unchanged.")
    ] = False,
) -> None:
    """Score past months as they would have been scored at the time."""
    with running_flows(project):
        from churn_pipeline import flows

        summary = flows.backfill(project, start, end, replace)
    say(*summary.lines)


def measure(project: ProjectOption = Path()) -> None:
    """Add the outcomes of windows that have closed, and what their lists earned. No list changes."""
    from churn_pipeline.pipeline import steps
    from churn_pipeline.pipeline.run import begin
    from churn_pipeline.project import Project
    from churn_pipeline.warehouse.read import require_published

    opened = Project.open(project)
    require_published(opened.folder)
    with progress() as show, begin(opened, "measure", datetime.now(UTC), say=show) as run:
        summary = steps.measure(run, steps.load(run))
        steps.mirror(run)
    say(*summary.lines)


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
    from churn_pipeline.errors import ChurnError
    from churn_pipeline.pipeline.due import last_due, months_owed
    from churn_pipeline.project import Project

    opened = Project.open(project)
    try:
        options = {"day": day, "hour": hour, "timezone": known_zone(timezone) if timezone else None}
    except ValueError as fault:
        raise ChurnError(f"--timezone: {fault}") from None
    when = opened.config.schedule.model_copy(update={key: value for key, value in options.items() if value is not None})
    due = last_due(opened, when, datetime.now(UTC))
    if once and not (owed := months_owed(opened, due)).cutoffs and not owed.was_cut_short:
        say(owed.all_done)
        return

    from churn_pipeline.flows.schedule import run_what_is_due, serve_monthly

    (run_what_is_due if once else serve_monthly)(opened, when, due, port)


@contextmanager
def running_flows(project: Path) -> Iterator[None]:
    """Checks the config, gives the temporary server a head start and shows the flows' progress."""
    from churn_pipeline.flows.local_server import temporary_server
    from churn_pipeline.flows.progress import reporting_to
    from churn_pipeline.project import Project

    folder = Project.open(project).folder
    if not os.environ.get("PREFECT_API_URL"):
        temporary_server()
    # Imports make millions of lasting objects, which the default threshold would search again and again.
    gc.set_threshold(100_000)
    with progress("Loading the sources") as show, reporting_to(show):
        from churn_pipeline.pipeline.preload import import_meanwhile, warm_up

        prefect = import_meanwhile("churn_pipeline.flows.scoring")
        warm_up(folder)
        prefect.join()
        yield


CUSTOMERS = 20_000
LIVE_MONTHS = 4


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: churn-demo.")] = None,
    project: Annotated[Path | None, typer.Option("--project", metavar="DIR", help="The same as DIR.")] = None,
) -> None:
    """Make a sample business, run it live for some months, and measure what the calls earned."""
    from churn_pipeline.dates import month_start, months_before
    from churn_pipeline.demo.business import TRUE_SAVE_RATE, business_until
    from churn_pipeline.warehouse.read import stored

    folder = folder or project or Path("churn-demo")
    if folder.exists() and any(folder.iterdir()):
        raise ChurnError(f"{folder} is not empty, and the demo overwrites nothing. Name a new folder: churn demo DIR")
    first = months_before(month_start(date.today()), LIVE_MONTHS - 1)
    business = business_until(first, CUSTOMERS, seed=1, months=10, months_ahead=LIVE_MONTHS)
    business.write(folder)
    with running_flows(folder):
        from churn_pipeline.flows import monthly_score

        summary = monthly_score(folder, business.today)
        for _ in range(LIVE_MONTHS - 1):
            business.advance([row["customer_id"] for row in stored(folder, "select customer_id from call_list")])
            business.write(folder)
            summary = monthly_score(folder, business.today)

    assert summary
    scores = stored(folder, "select customer_id, churn_probability from latest_risk_scores")
    truth = business.true_risk().to_dict()
    distance = sum(abs(row["churn_probability"] - truth[row["customer_id"]]) for row in scores) / len(scores)
    say(
        f"Simulated {CUSTOMERS:,} customers and {LIVE_MONTHS} live months, in which each list was called.",
        f"In truth a call saves {TRUE_SAVE_RATE:.0%} of leavers, and the scores lie {100 * distance:.1f} points "
        "from the true risks on average.",
        "",
        *summary.lines,
        "",
        f'Next: churn query "from call_list limit 10" --project {folder}',
    )
