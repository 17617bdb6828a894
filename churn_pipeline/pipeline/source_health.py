"""Each source's size, reach and latest volumes at a cutoff."""

from datetime import date

import pandas as pd

from churn_pipeline.dates import months_before
from churn_pipeline.history.history import History


def source_health(history: History, cutoff: date) -> pd.DataFrame:
    rows = []
    for name, source in history.sources.items():
        row: dict[str, object] = {"source": name, "kind": source.config.kind, "row_count": source.rows}
        if name in history.coverage:
            past = {day: count for day, count in history.coverage[name].rows_by_day.items() if day < cutoff}
            starts = (months_before(cutoff, back) for back in (1, 2))
            last, last_two = (sum(count for day, count in past.items() if day >= start) for start in starts)
            row |= {
                "row_count": sum(past.values()),
                "first_day": min(past, default=None),
                "last_day": max(past, default=None),
            }
            row |= {"rows_last_month": last, "rows_month_before": last_two - last}
        rows.append(row)
    return pd.DataFrame(rows)
