"""What a monthly schedule owes. Light to import, since a daily cron job mostly finds that it owes nothing."""

from dataclasses import dataclass
from datetime import date, datetime

from churn_pipeline.config import Schedule
from churn_pipeline.dates import DAY, cutoffs_due, latest_slot, local_date
from churn_pipeline.errors import ChurnError
from churn_pipeline.project import Project
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import is_published, stored


@dataclass(frozen=True)
class Owed:
    cutoffs: list[date]
    why_none: str
    needs_repair: bool  # what is made from the warehouse, such as the company's tables, may lag behind it


def months_owed(project: Project, due: datetime) -> Owed:
    zone, folder = project.config.timezone, project.record
    live = "from ledger where status in ('new', 'sent', 'replay')"
    current = f"select cutoff_date from current_cutoff semi join ({live}) using (cutoff_date)"
    published = next((row["cutoff_date"] for row in stored(folder, current)), None)
    cutoffs, why_none = cutoffs_due(due, zone, published), f"The list for {published} is already published."
    # Scoring it again unasked would send out the list that someone has just taken back.
    if cutoffs and stored(folder, f"from ledger where status = 'withdrawn' and cutoff_date = '{cutoffs[-1]}'"):
        cutoffs, why_none = [], f"The list for {cutoffs[-1]} was withdrawn. `churn score` makes a new one."
    was_cut_short = any(entry["status"] in ("running", "published") for entry in journal.entries(folder))
    return Owed(cutoffs, why_none, not cutoffs and is_published(folder) and (was_cut_short or _is_behind(project)))


def _is_behind(project: Project) -> bool:
    if not project.config.publish:
        return False
    from churn_pipeline.warehouse.mirror import is_behind  # SQLAlchemy is slow to import

    return is_behind(project)


def zone_of(project: Project, when: Schedule) -> str:
    return when.timezone or project.config.timezone


def last_due(project: Project, when: Schedule, now: datetime) -> datetime:
    """Refuses a time that, in any season, falls in another month of the project's zone."""
    zone = zone_of(project, when)
    year = [latest_slot(now - days * DAY, when.day, when.hour, zone) for days in range(0, 366, 28)]
    if any(local_date(slot, project.config.timezone).month != slot.month for slot in year):
        raise ChurnError(
            f"Day {when.day} at {when.hour:02}:00 in {zone} falls in another month in the project's time "
            f"zone, {project.config.timezone}, so it would score the wrong cutoff. Choose another time."
        )
    return year[0]
