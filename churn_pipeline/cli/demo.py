"""`churn demo`: the whole loop on a simulated business."""

from datetime import date
from pathlib import Path
from typing import Annotated

import typer

from churn_pipeline.cli.common import say
from churn_pipeline.errors import ChurnError

CUSTOMERS = 20_000
LIVE_MONTHS = 4


def demo(
    folder: Annotated[Path | None, typer.Argument(metavar="[DIR]", help="Default: churn-demo.")] = None,
    project: Annotated[Path | None, typer.Option("--project", metavar="DIR", help="The same as DIR.")] = None,
) -> None:
    """Make a sample business, run it live for some months, and measure what the calls earned."""
    from churn_pipeline.cli.runs import running_flows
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
