"""What the lists did: everyone assigned to contact against the controls, reached or not."""

import numpy as np
import pandas as pd

from churn_pipeline.campaign.effect import Z_95, Contrast, always_valid_z, controls_needed
from churn_pipeline.training import CONTROL

FEW_CONTROLS = 30  # with fewer, a clear-looking result is as likely a lucky draw
DEFAULT_EFFECT = 0.2  # to size a test where no save rate was assumed


def campaign_results(assigned: pd.DataFrame) -> pd.DataFrame:
    """`assigned` holds the rows of sql/warehouse/assigned.sql."""
    # A list's offers share one chance of being a control, so an offer with no controls of its own still counts.
    assigned = assigned.assign(stratum=assigned.groupby(["run_id", "control_share"], dropna=False).ngroup())
    tested, rows = assigned[assigned.stratum.isin(Contrast.of(assigned).rows.stratum.unique())], []
    for cutoff, month in assigned.groupby("cutoff_date"):
        own = tested[tested.cutoff_date == cutoff]
        rows.append({"cutoff_date": cutoff, "is_pooled": False} | measure(own if len(own) else month, is_pooled=False))
    if len(tested):
        rows.append({"cutoff_date": None, "is_pooled": True} | measure(tested))
    return pd.DataFrame(rows[::-1])


def offer_results(assigned: pd.DataFrame) -> pd.DataFrame:
    """Each named offer, pooled over its lists. Their intervals hold all at once."""
    is_tested = assigned.stratum.isin(Contrast.of(assigned).rows.stratum.unique())
    offers, results = assigned[is_tested].groupby("offer"), []
    for offer, own in offers:
        result = measure(own, alpha=0.05 / len(offers))
        if untested := (~is_tested & (assigned.arm == offer)).sum():
            result["verdict"] = f"{result['verdict']} It leaves out {untested:,} contact(s) that had no controls."
        results.append({"offer": offer} | result)
    rows = pd.DataFrame(results)
    return rows.filter(regex="^(offer|cost|verdict|is_too_small)$|_count$|^(customers_saved|save_rate|net_earnings)")


def measure(rows: pd.DataFrame, is_pooled: bool = True, alpha: float = 0.05) -> dict[str, object]:
    """One list is looked at once. The pool is looked at every month, so only it gives a verdict, on wider intervals."""
    listed, contrast = rows[rows.arm != CONTROL], Contrast.of(rows)
    cost = (listed.cost + listed.cost_if_stays * (listed.churned == 0)).sum(min_count=1)
    missing = int(rows.is_missing.sum())
    contacts, controls = int(listed.churned.count()), int(contrast.is_control.sum())
    counts = {"contact_count": contacts, "control_count": controls, "missing_count": missing, "cost": cost}
    if not controls:
        verdict = "Nothing to compare: set control_share, so that each list has new contacts and controls."
        return counts | {"contact_churn_rate": listed.churned.mean(), "is_too_small": True, "verdict": verdict}

    z = always_valid_z(contrast.planned_error, alpha) if is_pooled else Z_95
    saved, value_saved = _bounded(rows, contrast, z)
    would_leave = contrast.would_leave()
    # An interval from "doubles churn" to "saves all" says nothing.
    is_known = would_leave > 0 and (saved[1] > -would_leave or saved[2] < would_leave)
    rate = (saved / would_leave).clip(max=1) if is_known else np.full(3, np.nan)
    assumed = listed.save_rate.mean() if listed.save_rate.mean() > 0.01 else DEFAULT_EFFECT
    usual_rate = (contrast.rows.churned[contrast.is_control].sum() + 10 * listed.risk.mean()) / (controls + 10)
    needed = max(controls_needed(usual_rate, assumed, controls / contacts), FEW_CONTROLS)
    is_too_small = controls < (needed if saved[1] <= 0 <= saved[2] else FEW_CONTROLS)
    if is_too_small:
        verdict = (
            f"Too small to tell, with {controls:,} controls: to see a {assumed:.0%} save rate takes about "
            f"{needed:,} controls beside {needed * contacts / controls:,.0f} contacts."
        )
    else:
        verdict = _verdict(saved, contacts, assumed, is_pooled)
    if early := int(contrast.rows.left_early.sum()):
        verdict = f"{verdict[:-1]}; the {early:,} who left during the lead count as leavers."
    if missing:
        verdict = (
            f"{verdict[:-1]}; {missing:,} assigned customers have vanished from the source or were forgotten, "
            "and the intervals allow for any outcome of theirs."
        )
    return {
        **counts,
        "contact_churn_rate": contrast.mean("churned", of_controls=False),
        "control_churn_rate": contrast.mean("churned", of_controls=True),
        "contact_predicted_rate": contrast.mean("risk", of_controls=False),
        "control_predicted_rate": contrast.mean("risk", of_controls=True),
        **_with_interval("customers_saved", saved),
        **_with_interval("save_rate", rate),
        **_with_interval("net_earnings", value_saved - cost),
        "is_too_small": is_too_small,
        "controls_needed": needed,
        "verdict": verdict,
    }


def _bounded(rows: pd.DataFrame, observed: Contrast, z: float) -> np.ndarray:
    """Customers and value saved. The intervals span the worst and best case for missing outcomes (Manski bounds)."""

    def intervals(contrast: Contrast) -> np.ndarray:
        values = contrast.rows.value.fillna(rows.value.mean()).to_numpy(float)
        return np.array([contrast.saved().interval(z), contrast.saved(values).interval(z)])

    result = intervals(observed)
    if rows.is_missing.any():
        outcomes = (rows.churned.mask(rows.is_missing, 1.0 * ((rows.arm == CONTROL) == side)) for side in (0, 1))
        worst, best = (Contrast.of(rows.assign(churned=each)) for each in outcomes)
        result[:, 1] = np.minimum(result[:, 1], intervals(worst)[:, 1])
        result[:, 2] = np.maximum(result[:, 2], intervals(best)[:, 2])
    return result


def _with_interval(name: str, values: np.ndarray) -> dict[str, float]:
    return dict(zip((name, f"{name}_low", f"{name}_high"), map(float, values), strict=True))


def _verdict(saved: np.ndarray, contacts: int, assumed: float, is_pooled: bool) -> str:
    interval = f"95% interval {saved[1]:z,.0f} to {saved[2]:z,.0f}"
    if not is_pooled:
        return f"This list alone puts the number saved at {saved[0]:z,.0f} of {contacts:,} ({interval})."
    if saved[1] > 0:
        return f"Contact saved about {saved[0]:,.0f} of {contacts:,} customers ({interval})."
    if saved[2] < 0:
        return f"Contact did harm: about {-saved[0]:,.0f} more customers left (saved: {interval})."
    return f"No clear effect, in a test large enough to show a {assumed:.0%} save rate (saved: {interval})."
