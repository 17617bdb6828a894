"""What a campaign did: everyone assigned to contact against the controls, reached or not."""

import math

import numpy as np
import pandas as pd

Z_95, Z_POWER_80 = 1.959964, 0.841621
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
    effective_controls = weights.sum() ** 2 / np.square(weights).sum()
    contact_rate, control_rate = contact.churned.mean(), np.average(control.churned, weights=weights)
    contact_low, contact_high = wilson(contact_rate, len(contact))
    control_low, control_high = wilson(control_rate, effective_controls)
    # Newcombe's interval for a difference of rates holds up in small groups.
    below = math.hypot(control_rate - control_low, contact_high - contact_rate)
    above = math.hypot(control_high - control_rate, contact_rate - contact_low)
    saved = len(contact) * (control_rate - contact_rate + np.array([0, -below, above]))

    churners = np.array([contact_rate * len(contact), control_rate * effective_controls]) + 0.5
    sizes = np.array([len(contact), effective_controls]) + 0.5
    ratio, spread = np.divide(*(churners / sizes)), Z_95 * math.sqrt((1 / churners - 1 / sizes).sum())
    save_rate = 1 - contact_rate / control_rate if control_rate else np.nan
    save_rates = [save_rate, 1 - ratio * math.exp(spread), 1 - ratio * math.exp(-spread)]

    assumed = contact.save_rate.mean() if contact.save_rate.mean() > 0 else DEFAULT_EFFECT
    usual_rate = (control.churned.sum() + 10 * control.churn_probability.mean()) / (len(control) + 10)
    needed = controls_needed(usual_rate, assumed, len(control) / len(contact))
    is_too_small = len(control) < needed and saved[1] <= 0 <= saved[2]
    verdict = verdict_on(saved, len(contact), len(control), needed if is_too_small else None, assumed)
    return {
        **counts,
        "contact_churn_rate": contact_rate,
        "control_churn_rate": control_rate,
        **with_interval("customers_saved", saved),
        **with_interval("save_rate", save_rates),
        **with_interval("net_earnings", value_saved(contact, control, weights, saved) - cost),
        "is_too_small": is_too_small,
        "controls_needed": needed,
        "verdict": verdict,
    }


def value_saved(contact: pd.DataFrame, control: pd.DataFrame, weights: np.ndarray, saved: np.ndarray) -> np.ndarray:
    """Customers saved at the average value, plus what the leavers' own values add, with its own noise."""
    average = pd.concat([contact, control]).customer_value.mean()
    contact_extra, control_extra = (
        ((side.customer_value - average).fillna(0) * side.churned).to_numpy(float) for side in (contact, control)
    )
    estimate = average * saved[0] + weights @ control_extra - contact_extra.sum()
    variance = len(contact) * contact_extra.var() + np.square(weights).sum() * control_extra.var()
    reach = np.hypot(average * (saved[1:] - saved[0]), Z_95 * math.sqrt(variance))
    return np.array([estimate, estimate - reach[0], estimate + reach[1]])


def wilson(rate: float, size: float) -> tuple[float, float]:
    pull = Z_95**2 / size
    half_width = Z_95 * math.sqrt((rate * (1 - rate) + pull / 4) / size)
    return (rate + pull / 2 - half_width) / (1 + pull), (rate + pull / 2 + half_width) / (1 + pull)


def with_interval(name: str, values: np.ndarray | list[float]) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(float, values), strict=True))


def controls_needed(rate: float, save_rate: float, controls_per_contact: float) -> int:
    lower = rate * (1 - save_rate)
    variance = rate * (1 - rate) + controls_per_contact * lower * (1 - lower)
    return min(math.ceil((Z_95 + Z_POWER_80) ** 2 * variance / (rate - lower) ** 2), 10**9)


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
