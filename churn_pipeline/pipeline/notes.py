"""What a run has to tell the team about its list."""

import math
from collections.abc import Iterator
from datetime import UTC, date

import pandas as pd

from churn_pipeline.campaign.effect import controls_needed
from churn_pipeline.campaign.policy import Policy
from churn_pipeline.pipeline.run import Run
from churn_pipeline.warehouse.read import stored

PATIENCE_LISTS = 6
HANDED_OVER = """
    select customer_id from assignments join runs using (run_id)
    where assignments.cutoff_date = $1 and action = 'contact' and started_at < $2::timestamp - interval 1 day
"""


def list_notes(run: Run, cutoff: date, scores: pd.DataFrame, policy: Policy | None) -> Iterator[str]:
    if policy and (unknown := scores.customer_value.isna().sum()):
        yield f"{unknown:,} customers have no customer_value, so they cannot be listed. Use coalesce() in it."
    if not run.is_live:
        return
    contacts, controls = (scores[scores.action == side] for side in ("contact", "control"))
    earlier = stored(run.project.folder, HANDED_OVER, [cutoff, run.now.astimezone(UTC).replace(tzinfo=None)])
    handed_over, listed = {row["customer_id"] for row in earlier}, set(contacts.customer_id)
    if handed_over and handed_over != listed:
        yield (
            f"This list replaces one that may have been called: {len(listed - handed_over):,} customers are new and "
            f"{len(handed_over - listed):,} are gone. Both lists count in the results."
        )
    if policy and policy.save_rate and len(controls) and run.project.config.churn.definition != "labelled":
        needed = controls_needed(contacts.churn_probability.mean(), policy.save_rate, len(controls) / len(contacts))
        if (lists := math.ceil(needed / len(controls))) > PATIENCE_LISTS:
            yield (
                f"With {len(controls):,} controls a list, it takes about {lists:,} lists to show a "
                f"{policy.save_rate:.0%} save rate. A larger control_share shows it sooner."
            )
