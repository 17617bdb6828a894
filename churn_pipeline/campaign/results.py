"""What a campaign did: everyone assigned to contact against the controls, reached or not."""

import numpy as np
import pandas as pd

from churn_pipeline.campaign.effect import Side, controls_needed, estimate_effect

FEW_CONTROLS = 30  # with fewer, a clear-looking result is as likely a lucky draw
DEFAULT_EFFECT = 0.2  # to size a test where no save rate was assumed


def campaign_results(assigned: pd.DataFrame) -> pd.DataFrame:
    """`assigned` holds the rows of sql/campaign/assigned.sql in closed windows, with `churned`."""
    rows, all_tested = [], []
    for cutoff, month in assigned.groupby("cutoff_date"):
        # Only customers who had the same chance of being a control can be compared.
        tested = [draw for _, draw in month.groupby("control_share") if all(len(side) for side in sides(draw))]
        rows.append({"cutoff_date": cutoff, "is_pooled": False} | measure(tested or [month[month.action == "contact"]]))
        all_tested += tested
    if all_tested:
        rows.append({"cutoff_date": None, "is_pooled": True} | measure(all_tested))
    return pd.DataFrame(rows[::-1])


def sides(month: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    counted = month[month.churned.notna()]
    return counted[counted.action == "contact"], counted[counted.action == "control"]


def measure(months: list[pd.DataFrame]) -> dict[str, object]:
    """Each month is compared within itself, since risk and the control share change between months."""
    pairs = [sides(month) for month in months]
    contact, control = (pd.concat(side) for side in zip(*pairs, strict=True))
    listed = pd.concat(months).query("action == 'contact'")
    pays = (listed.offer_paid == "on_contact") | (listed.churned == 0)
    cost = (listed.contact_times * (listed.contact_cost + listed.offer_cost * pays)).sum(min_count=1)
    counts = {"contact_count": len(contact), "control_count": len(control), "cost": cost}
    if not len(control) or not len(contact):
        verdict = "Nothing to compare: set control_share, so that each list has new contacts and controls."
        return counts | {"contact_churn_rate": contact.churned.mean(), "is_too_small": True, "verdict": verdict}

    # Each control stands for as many contacts as its month has per control.
    weights = np.concatenate([np.full(len(held), len(called) / len(held)) for called, held in pairs])
    called, held = Side(contact, np.ones(len(contact))), Side(control, weights)
    effect = estimate_effect(called, held)
    saved = effect.customers_saved

    assumed = contact.save_rate.mean() if contact.save_rate.mean() > 0 else DEFAULT_EFFECT
    usual_rate = (control.churned.sum() + 10 * contact.churn_probability.mean()) / (len(control) + 10)
    needed = max(controls_needed(usual_rate, assumed, len(control) / len(contact)), FEW_CONTROLS)
    is_too_small = len(control) < (needed if saved[1] <= 0 <= saved[2] else FEW_CONTROLS)
    return {
        **counts,
        "contact_churn_rate": called.mean("churned"),
        "control_churn_rate": held.mean("churned"),
        "contact_predicted_rate": called.mean("churn_probability"),
        "control_predicted_rate": held.mean("churn_probability"),
        **with_interval("customers_saved", saved),
        **with_interval("save_rate", effect.save_rate),
        **with_interval("net_earnings", effect.value_saved - cost),
        "is_too_small": is_too_small,
        "controls_needed": needed,
        "verdict": verdict_on(saved, len(contact), len(control), needed if is_too_small else None, assumed),
    }


def with_interval(name: str, values: np.ndarray) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(float, values), strict=True))


def verdict_on(saved: np.ndarray, contacts: int, controls: int, needed: int | None, assumed: float) -> str:
    interval = f"95% interval {saved[1]:,.0f} to {saved[2]:,.0f}"
    if needed:
        return (
            f"Too small to tell, with {controls:,} controls: to see a {assumed:.0%} save rate takes about "
            f"{needed:,} controls beside {needed * contacts / controls:,.0f} contacts."
        )
    if saved[1] > 0:
        return f"Contact saved about {saved[0]:,.0f} of {contacts:,} customers ({interval})."
    if saved[2] < 0:
        return f"Contact did harm: about {-saved[0]:,.0f} more customers left (saved: {interval})."
    return f"No clear effect, in a test large enough to show a {assumed:.0%} save rate (saved: {interval})."
