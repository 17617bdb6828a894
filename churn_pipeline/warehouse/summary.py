"""What a run says at its end, in a retention team's terms."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection

from churn_pipeline import layout
from churn_pipeline.money import whole_amount
from churn_pipeline.quoting import literal
from churn_pipeline.warehouse.read import PSEUDONYM, current_cutoff, open_warehouse, records, stored
from churn_pipeline.warehouse.uncertainty import Validation

NEXT_TO_CLOSE = """
    select cutoff_date, window_closes - 1 as last_day
    from ledger anti join list_outcomes using (run_id) semi join (from lists where action = 'control') using (run_id)
    where status in ('new', 'sent') and definition <> 'labelled' order by cutoff_date limit 1
"""
CURRENCY = "select config ->> 'currency' as currency from runs where status = 'published' order by run_id desc limit 1"
CALLS = "select customer_id from call_list"
CURRENT_LIST = """
    select cutoff_date, run_id, status, (select count(*) from call_list) as contact_count
    from current_cutoff join ledger using (cutoff_date, run_id) where not backfilled
"""
ON_LIST = """
    select
        count(*) filter (action = 'control' and is_carried_over) as carried_controls,
        count(*) filter (action = 'contact' and starts_with(customer_id, {})) as forgotten_contacts
    from lists where run_id = {}
"""


@dataclass(frozen=True)
class Summary:
    cutoff: date | None
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    __repr__ = __str__


def of_cutoff(folder: Path, cutoff: date, first: Sequence[str] = ()) -> Summary:
    with open_warehouse(folder) as db:
        is_live = bool(records(db, f"from cutoffs where cutoff_date = {literal(cutoff)} and not backfilled"))
        tables = f"{'List: `call_list` and' if is_live else 'Scores:'} `risk_scores` in {folder / layout.WAREHOUSE}"
        return Summary(cutoff, [*first, *describe_cutoff(db, cutoff), tables, f"Report: {folder / layout.REPORT}"])


def of_dry_run(folder: Path, trial: Path, cutoff: date | None) -> Summary:
    assert cutoff
    now, then = ({row["customer_id"] for row in stored(each, CALLS)} for each in (folder, trial))
    change = f"would gain {len(then - now):,} customers, lose {len(now - then):,} and keep {len(now & then):,}"
    with open_warehouse(trial) as db:
        return Summary(cutoff, [*describe_cutoff(db, cutoff), f"Dry run: nothing was published. `call_list` {change}."])


def of_results(folder: Path) -> Summary:
    with open_warehouse(folder) as db:
        lines = _describe_results(db) or ["Outcomes are up to date. No list has had controls."]
        return Summary(current_cutoff(db), [*lines, f"Report: {folder / layout.REPORT}"])


def of_withdrawal(folder: Path, run_id: str, backfilled: Sequence[date]) -> Summary:
    with open_warehouse(folder) as db:
        if backfilled:
            removed = f"The backfilled scores of {', '.join(map(str, backfilled))} are removed."
            return Summary(current_cutoff(db), [removed])
        lines = [f"The list of run {run_id} now counts nowhere."]
        for row in records(db, CURRENT_LIST):
            lines.append(f"The current list is that of {row['cutoff_date']}, with {row['contact_count']:,} to contact.")
            if row["status"] == "sent" and row["run_id"] < run_id:
                lines.append(
                    "Warning: that list has gone out before, so its customers may have been called already. "
                    "`churn score` makes a new one; a schedule does not."
                )
        if len(lines) == 1:
            lines.append("No list is current. `churn score` makes a new one.")
        return Summary(current_cutoff(db), [*lines, *_describe_results(db)])


def of_erasure(customer_ids: Sequence[str], known: Collection[str]) -> Summary:
    lines = [f"Erased {len(known):,} customer(s), who are never scored again."] if known else []
    if unknown := [each for each in customer_ids if each not in known]:
        lines.append(
            f"No table held {', '.join(unknown)}. Any rows of theirs in the sources are left out from now on. "
            "If that is a surprise, check the id: 007 is not 7."
        )
    return Summary(None, lines)


def rate_basis(month: dict[str, Any]) -> str:
    """Where a row of `cutoffs` got its save rate."""
    if month["save_rate_is_measured"]:
        return "the measured"
    return "an assumed" if month["assumed_save_rate"] in (None, month["save_rate"]) else "a partly measured"


def describe_cutoff(db: DuckDBPyConnection, cutoff: date) -> list[str]:
    own = f"where cutoff_date = {literal(cutoff)}"  # a parameter would make DuckDB import pandas
    [month] = records(db, f"select *, window_ends - 1 as last_day from cutoffs join models using (cutoff_date) {own}")
    money = _money(db)
    when = f" between {month['window_starts']} and {month['last_day']}" if month["window_starts"] else ""
    lines = [
        f"{cutoff}: {month['active_count']:,} customers are active, and about {month['expected_churners']:,.0f} "
        f"({month['expected_churners'] / month['active_count']:.1%}) are expected to leave{when}.",
        _describe_validation(month, records(db, f"from lift {own} order by decile")),
    ]
    if month["expected_revenue"] is not None:
        [horizon] = records(db, f"select count(*) as months from revenue_forecast {own}")
        lines.append(
            f"Over {horizon['months']} month(s) they are forecast to bring in {money(month['expected_revenue'])} "
            f"(90% interval: {money(month['expected_revenue_low'])} to {money(month['expected_revenue_high'])})."
        )
    [listed] = records(db, ON_LIST.format(literal(PSEUDONYM), literal(month["run_id"])))
    kind = "Backfilled list, for comparison only" if month["backfilled"] else "Call list"
    if month["expected_profit"] is None:
        chosen = "the {:,} with the most revenue at risk" if month["revenue_amount"] else "the riskiest {:,}"
        lines.append(f"{kind}: {chosen.format(month['contact_count'])}. Add [campaign] to rank by profit.")
    elif not month["contact_count"]:
        lines.append(f"{kind}: empty, since no contact within the limits is expected to earn its cost.")
    else:
        controls = f" and {month['control_count']:,} held back as controls" if month["control_count"] else ""
        if carried := listed["carried_controls"]:
            controls += f" ({carried:,} of them by an earlier list)"
        lines.append(
            f"{kind}: {month['contact_count']:,} to contact{controls}. Forecast profit "
            f"{money(month['expected_profit'])}, at {rate_basis(month)} save rate of {month['save_rate']:.0%}."
        )
    if forgotten := listed["forgotten_contacts"]:
        lines.append(f"{forgotten:,} of those to contact have since been forgotten, and are off the list.")
    if len(offers := records(db, f"from offers {own} and contact_count > 0 order by contact_count desc, offer")) > 1:
        parts = ["{offer} {contact_count:,} (saves {save_rate:.0%})".format(**row) for row in offers]
        lines.append(f"By offer: {', '.join(parts)}.")
    if month["backfilled"]:
        lines.append(f"`churn withdraw {month['run_id']}` removes that run's scores again.")
    if records(db, f"from ledger where status = 'replay' and run_id = {literal(month['run_id'])}"):
        lines.append("The data already cover this list's window, so it is a replay and counts as no campaign.")
    return [*lines, *_describe_results(db), *month["notes"]]


def _money(db: DuckDBPyConnection) -> Callable[[float], str]:
    currency = next((row["currency"] for row in records(db, CURRENCY)), None)
    return lambda value: whole_amount(value, currency)


def _describe_validation(model: dict[str, Any], lift: list[dict[str, Any]]) -> str:
    validation, chosen = Validation.of(model, lift), f"{model['name']}, chosen by {model['selected_by']}"
    if validation.is_too_small:
        return f"{validation.leavers:.0f} held-out customers left: too few to say how well the model ranks ({chosen})."
    captures = [row["cumulative_capture"] for row in lift if row["decile"] <= 3]
    first, third = ("{:.0%} to {:.0%}".format(*validation.share_of_leavers(captures[place])) for place in (0, -1))
    low, high = validation.auc(model["auc"])
    return (
        f"In validation the top 10% of the ranking reached {captures[0]:.0%} of the leavers (95% interval {first}), "
        f"and the top 30% reached {captures[-1]:.0%} ({third}). The AUC is {model['auc']:.3f} ({low:.2f} to "
        f"{high:.2f}; {chosen})."
    )


def _describe_results(db: DuckDBPyConnection) -> list[str]:
    lines = []
    for pooled in records(db, "from campaign_results where is_pooled"):
        earnings = ""
        low, high = pooled["net_earnings_low"], pooled["net_earnings_high"]
        if low is not None and (low <= 0 <= high or not pooled["is_too_small"]):  # few controls can look decisive
            amounts = map(_money(db), (pooled[f"net_earnings{end}"] for end in ("", "_low", "_high")))
            earnings = " Net earnings: {} ({} to {}).".format(*amounts)
        lines.append(f"Measured on past lists: {pooled['verdict']}{earnings}")
    for row in records(db, NEXT_TO_CLOSE):
        lines.append(
            "The list of {cutoff_date} can be measured with data up to {last_day}: `churn measure`.".format(**row)
        )
    return lines
