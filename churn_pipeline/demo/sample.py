"""The tutorial's business, as raw exports that move on a month at a time."""

from datetime import date
from pathlib import Path

from churn_pipeline.demo.business import business_until
from churn_pipeline.errors import ChurnError
from churn_pipeline.warehouse.read import is_published, stored

FIRST_CUTOFF, CUSTOMERS, PAST_MONTHS, MONTHS_AHEAD = date(2025, 3, 1), 12_000, 10, 12
MARK = ".sample"  # holds the months that have passed


def write_sample(folder: Path) -> str:
    """The first call writes the exports. Each later one lets a month pass, in which that month's list is called."""
    data = folder / "data"
    if data.exists() and not (data / MARK).exists():
        raise ChurnError(f"{data} holds other data, and the sample overwrites nothing. Run it in a new folder.")
    months = int((data / MARK).read_text()) + 1 if data.exists() else 0
    business, called = business_until(FIRST_CUTOFF, CUSTOMERS, 2, PAST_MONTHS, MONTHS_AHEAD), []
    listed = stored(folder, "from assignments where action = 'contact'") if is_published(folder) else []
    for _ in range(months):
        called = [row["customer_id"] for row in listed if row["cutoff_date"] == business.today]
        business.advance(called)
    business.export(data)
    (data / MARK).write_text(str(months))
    wrote = f"The exports in data/ now reach up to {business.today}."
    if not months:
        return wrote
    saved = len(business.saved[max(business.saved)])
    return f"A month has passed. The team called its list of {len(called):,}, which in truth saved {saved:,}. {wrote}"
