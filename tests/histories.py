"""Seeded random histories, dense enough that every edge of a window is hit."""

import numpy as np
import pandas as pd

ORIGIN = pd.Timestamp("2023-10-01")


def days(numbers):
    return ORIGIN + pd.to_timedelta(numbers, "D")


def subscriptions(seed, customers=400):
    random, rows = np.random.default_rng(seed), []
    for customer in range(customers):
        start = random.integers(0, 170)
        for _ in range(random.integers(1, 5)):
            end = start + random.integers(1, 70)
            is_open = random.random() < 0.12
            notice = days(max(start, end + random.integers(-20, 15))) if random.random() < 0.5 else pd.NaT
            reason = random.choice(["price", "deceased", None])
            ending = (pd.NaT, pd.NaT, None) if is_open else (days(end), notice, reason)
            rows.append((f"c{customer}", days(start), *ending, random.choice(["basic", "pro"])))
            start = max(start + 1, end + random.integers(-10, 12))
    return pd.DataFrame(rows, columns=["customer", "start", "end", "notice", "reason", "plan"])


def orders(seed, customers=400, rows=3000):
    random = np.random.default_rng(seed)
    times = days(random.integers(0, 240, rows)) + pd.to_timedelta(random.choice([0, 40_000, 86_399], rows), "s")
    return pd.DataFrame(
        {
            "customer": [f"c{number}" for number in random.integers(0, customers, rows)],
            "time": times,
            "loaded": times + pd.to_timedelta(random.choice([0, 0, 3, 45], rows), "D"),
            "shipped": times + pd.to_timedelta(random.choice([1, 20, np.nan], rows), "D"),
            "amount": random.normal(20, 20, rows).round(2),
            "channel": np.where(times > "2024-03-10", "app", random.choice(["web", "Web", "shop"], rows)),
        }
    )
