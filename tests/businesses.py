"""Small businesses whose true labels are known, for tests to export in many shapes."""

import numpy as np
import pandas as pd

DAY = pd.Timedelta(days=1)
OPENED, CUTOFF, WINDOW_ENDS, EXPORTED = pd.to_datetime(["2022-01-01", "2024-03-01", "2024-04-01", "2024-06-01"])


def members(size=500, seed=0):
    """`customer`, `start` and `end`. Lifetimes are whole 28-day periods, drawn at random."""
    random = np.random.default_rng(seed)
    start = pd.Series(OPENED + random.integers(0, (EXPORTED - OPENED).days, size) * DAY)
    end = start + random.geometric(0.08, size) * 28 * DAY
    return pd.DataFrame(
        {"customer": [f"m{n:03}" for n in range(size)], "start": start, "end": end.where(end < EXPORTED)}
    )


def members_labels(rows):
    active = rows[(rows.start < CUTOFF) & (rows.end.fillna(EXPORTED) >= CUTOFF)]
    return dict(zip(active.customer, (active.end < WINDOW_ENDS).astype(int), strict=True))


def purchases(customers=150, size=2500, seed=0):
    """`customer`, `time` and `amount`."""
    random = np.random.default_rng(seed)
    time = EXPORTED - random.integers(1, 500, size) * DAY
    return pd.DataFrame({"customer": random.integers(1, customers + 1, size), "time": time, "amount": 12.5})


def purchases_labels(rows):
    """With a window of one month, for those active within two."""
    recent, returned = (
        set(rows.customer[rows.time.between(first, last, inclusive="left")].astype(str))
        for first, last in (("2024-01-01", CUTOFF), (CUTOFF, WINDOW_ENDS))
    )
    return {who: int(who not in returned) for who in recent}
