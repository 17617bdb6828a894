"""What a run says at its end, in a retention team's terms."""

from dataclasses import dataclass
from datetime import date
from pathlib import Path

from duckdb import DuckDBPyConnection

from churn_pipeline import layout
from churn_pipeline.quoting import literal
from churn_pipeline.warehouse.read import records

NEXT_TO_CLOSE = """
    select cutoff_date, window_closes - 1 as last_day from cutoffs anti join performance using (cutoff_date)
    where control_count > 0 and not backfilled and window_closes is not null order by cutoff_date limit 1
"""


@dataclass(frozen=True)
class Summary:
    cutoff: date
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    __repr__ = __str__


def describe_cutoff(db: DuckDBPyConnection, cutoff: date) -> list[str]:
    own = f"where cutoff_date = {literal(cutoff)}"  # a parameter would make DuckDB import pandas
    [month] = records(db, f"select *, window_ends - 1 as last_day from cutoffs join models using (cutoff_date) {own}")
    captures = [row["cumulative_capture"] for row in records(db, f"from lift {own} and decile <= 3 order by decile")]
    when = f" between {month['window_starts']} and {month['last_day']}" if month["window_starts"] else ""
    lines = [
        f"{cutoff}: {month['active_count']:,} customers are active, and about {month['expected_churners']:,.0f} "
        f"({month['expected_churners'] / month['active_count']:.1%}) are expected to leave{when}.",
        f"In validation the top 10% of the ranking reached {captures[0]:.0%} of the leavers, and the top "
        f"30% reached {captures[-1]:.0%} ({month['name']}, chosen by {month['selected_by']}; AUC {month['auc']:.3f}).",
    ]
    kind = "Backfilled list, for comparison only" if month["backfilled"] else "Call list"
    if month["expected_profit"] is None:
        lines.append(f"{kind}: the riskiest {month['contact_count']:,}. Add [campaign] to rank by profit.")
    elif not month["contact_count"]:
        lines.append(f"{kind}: empty, since no contact within the limits is expected to earn its cost.")
    else:
        controls = f" and {month['control_count']:,} held back as controls" if month["control_count"] else ""
        basis = "the measured" if month["save_rate_is_measured"] else "an assumed"
        lines.append(
            f"{kind}: {month['contact_count']:,} to contact{controls}. Forecast profit "
            f"{month['expected_profit']:,.0f}, at {basis} save rate of {month['save_rate']:.0%}."
        )
    return [*lines, *describe_results(db), *month["notes"]]


def describe_results(db: DuckDBPyConnection) -> list[str]:
    lines = []
    for pooled in records(db, "from campaign_results where is_pooled"):
        earnings = " Net earnings: {net_earnings:,.0f} ({net_earnings_low:,.0f} to {net_earnings_high:,.0f})."
        is_known = pooled["net_earnings"] is not None and not pooled["is_too_small"]
        lines.append(f"Measured on past lists: {pooled['verdict']}{earnings.format(**pooled) if is_known else ''}")
    for row in records(db, NEXT_TO_CLOSE):
        lines.append(
            "The list of {cutoff_date} can be measured with data up to {last_day}: `churn measure`.".format(**row)
        )
    return lines


def where_to_look(folder: Path, is_live: bool) -> list[str]:
    return [
        f"{'List: `call_list` and' if is_live else 'Scores:'} `risk_scores` in {folder / layout.WAREHOUSE}",
        f"Report: {folder / layout.REPORT}",
    ]
