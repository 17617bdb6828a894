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
NOTABLE_SHARE = 0.2
HANDED_OVER = """
    select customer_id from assignments join runs using (run_id)
    where assignments.cutoff_date = $1 and action = 'contact' and started_at < $2::timestamp - interval 1 day
"""


def list_notes(run: Run, cutoff: date, scores: pd.DataFrame, policy: Policy | None) -> Iterator[str]:
    if policy and (unknown := scores.customer_value.isna().sum()):
        yield f"{unknown:,} customers have no customer_value, so they cannot be listed. Use coalesce() in it."
    contacts = scores[scores.action == "contact"]
    if run.is_live:
        yield from replaced_list(run, cutoff, set(contacts.customer_id))
    if run.is_live and policy and len(contacts):
        yield from cost_of_cooldown(scores, contacts)
        if run.project.config.churn.definition != "labelled":
            yield from wait_for_verdict(contacts, (scores.action == "control").sum(), policy.save_rate)


def replaced_list(run: Run, cutoff: date, listed: set[str]) -> Iterator[str]:
    earlier = stored(run.project.folder, HANDED_OVER, [cutoff, run.now.astimezone(UTC).replace(tzinfo=None)])
    handed_over = {row["customer_id"] for row in earlier}
    if handed_over and handed_over != listed:
        yield (
            f"This list replaces one that may have been called: {len(listed - handed_over):,} customers are new and "
            f"{len(handed_over - listed):,} are gone. Both lists count in the results."
        )


def cost_of_cooldown(scores: pd.DataFrame, contacts: pd.DataFrame) -> Iterator[str]:
    is_cooling = scores.exclusion_reason.str.startswith("cooldown", na=False)
    missed = scores.expected_profit[is_cooling & (scores.expected_profit > contacts.expected_profit.quantile(0.9))]
    if missed.sum() > NOTABLE_SHARE * contacts.expected_profit.sum():
        yield (
            f"The cooldown holds back {len(missed):,} customers who would be in the list's top tenth, with a "
            f"forecast profit of {missed.sum():,.0f}. `latest_risk_scores` has their `exclusion_reason`."
        )


def wait_for_verdict(contacts: pd.DataFrame, controls: int, save_rate: float) -> Iterator[str]:
    if controls and save_rate:
        needed = controls_needed(contacts.churn_probability.mean(), save_rate, controls / len(contacts))
        if (lists := math.ceil(needed / controls)) > PATIENCE_LISTS:
            yield (
                f"With {controls:,} controls a list, it can take {lists:,} lists to show a {save_rate:.0%} save "
                "rate. A larger control_share shows it sooner."
            )
