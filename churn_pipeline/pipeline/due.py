"""What a monthly schedule owes. Light to import, since a daily cron job mostly finds that it owes nothing."""

from dataclasses import dataclass
from datetime import date, datetime

from churn_pipeline.config import Schedule
from churn_pipeline.dates import DAY, cutoffs_due, latest_slot, local_date
from churn_pipeline.errors import ChurnError
from churn_pipeline.project import Project
from churn_pipeline.warehouse import journal
from churn_pipeline.warehouse.read import latest_live_cutoff


@dataclass(frozen=True)
class Owed:
    cutoffs: list[date]
    published: date | None  # the latest live cutoff
    was_cut_short: bool  # a run may have ended between the warehouse and what is made from it

    @property
    def all_done(self) -> str:
        return f"The list for {self.published} is already published."


def months_owed(project: Project, due: datetime) -> Owed:
    published = latest_live_cutoff(project.folder)
    was_cut_short = any(entry["status"] in ("running", "published") for entry in journal.entries(project.folder))
    return Owed(cutoffs_due(due, project.config.timezone, published), published, was_cut_short)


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
