"""The save rate behind a cutoff's list: assumed, or measured on the lists that had closed by then."""

from datetime import date

import pandas as pd

from churn_pipeline.campaign.policy import Policy
from churn_pipeline.campaign.results import campaign_results
from churn_pipeline.engine import fetch, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.history import History
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.pipeline.outcomes import assigned_with_outcomes, observe
from churn_pipeline.warehouse.read import is_published, open_warehouse, stored


def policy_at(history: History, cutoff: date, executor: Executor = locally) -> Policy | None:
    project, campaign = history.project, history.project.config.campaign
    if not campaign:
        return None
    if campaign.save_rate != "measured":
        return Policy(campaign, float(campaign.save_rate))
    if (measured := measured_save_rate(history, cutoff, executor)) is not None:
        return Policy(campaign, measured, is_measured=True)
    earlier = stored(
        project.folder, "select save_rate from cutoffs where save_rate is not null order by cutoff_date desc"
    )
    for rate in [campaign.assumed_save_rate, *(row["save_rate"] for row in earlier)]:
        if rate is not None:
            return Policy(campaign, rate)
    raise ChurnError(
        'campaign.save_rate is "measured", but no campaign has been measured yet. Add the rate to use '
        "until then, such as assumed_save_rate = 0.3."
    )


def measured_save_rate(history: History, cutoff: date, executor: Executor) -> float | None:
    """Pooled over the lists that had closed by the cutoff, once they are enough to tell."""
    if history.is_labelled or not is_published(history.project.folder):
        return None
    with open_warehouse(history.project.folder) as db:
        months = dict(list(assigned_with_outcomes(db).groupby("cutoff_date")))
        unlisted = db.execute("select cutoff_date from cutoffs anti join lists using (cutoff_date)").fetchall()
        for day, observed in observe(history, db, cutoff, {*months, *(day for (day,) in unlisted)}, executor):
            assigned = fetch(
                db, f"from ({render('campaign/assigned')}) where cutoff_date = $1 order by customer_id", [day]
            )
            months[day] = assigned.merge(observed, on="customer_id")
    closed = [month[month.window_closes <= cutoff] for month in months.values()]
    results = campaign_results(pd.concat(closed)) if closed else pd.DataFrame()
    if results.empty or not results.is_pooled[0] or results.is_too_small[0] or pd.isna(results.save_rate[0]):
        return None
    return min(max(float(results.save_rate[0]), 0.0), 1.0)
