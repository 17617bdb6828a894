"""Simulated businesses whose whole future is known. They run day by day, and share no assumption with the models."""

import numpy as np
import pandas as pd

START = pd.Timestamp("2018-01-01")
MONTH_DAYS = 365.25 / 12


def moment(days):
    return (START + pd.to_timedelta(days, unit="D")).floor("s")


def shop(customers, years, seed, yearly_share=0.4, drift=0.0, is_placebo=False):
    """Orders. Some buy all year at a pace that wanders, some around one date a year, and all quit in the end.

    In a placebo, everybody buys at one pace for ever.
    """
    random, weeks = np.random.default_rng(seed), int(years * 52.18) + 1
    joined = random.integers(0, weeks, customers)
    is_yearly = random.random(customers) < yearly_share
    own_day = np.where(random.random(customers) < 0.5, 340, random.uniform(0, 365, customers))
    joined = np.where(is_yearly, (joined // 52.18 * 365.25 + own_day) // 7, joined)
    pace, loyalty = random.gamma(0.9, 3.0, customers), random.beta(2, 2, customers)
    quits = joined + 52 * random.weibull(0.8, customers) * np.where(is_yearly, 9, 2.5)
    basket, mood = random.lognormal(3.6, 0.7, customers), random.normal(0, 0.5, customers)
    market, orders = np.cumsum(random.normal(0, drift / 2.08, weeks)), []
    for week in range(weeks):
        mood = 0.985 * mood + random.normal(0, 0.087, customers)
        off_days = (7 * week - own_day + 182) % 365.25 - 182
        in_season = 0.3 * loyalty * np.exp(-((off_days / 16) ** 2) / 2) + 0.001
        rate = np.where(is_yearly, in_season, pace / 52 * np.exp(mood)) * (week < quits)
        rate = np.full(customers, 0.05) if is_placebo else rate
        counts = random.poisson(rate * np.exp(market[week])) * (week > joined) + (week == joined)
        who = np.repeat(np.arange(customers), counts)
        amounts = (40 if is_placebo else basket[who]) * random.lognormal(-0.15, 0.55, len(who))
        orders.append(pd.DataFrame({"customer": who, "time": 7 * (week + random.random(len(who))), "amount": amounts}))
    rows = pd.concat(orders, ignore_index=True)
    return rows.assign(
        customer="c" + rows.customer.astype(str), time=moment(rows.time.to_numpy()), amount=rows.amount.round(2)
    )


def churn_levels(months, seed, drift=0.0, swing=0.0, season=0.0, trend=0.0, jump=(0, 1.0)):
    """What multiplies each month's churn. The first four are sizes in logs, and `jump` a month and a lasting factor."""
    random, month = np.random.default_rng(seed), np.arange(months + 1)
    walk = np.cumsum(random.normal(trend, drift, months + 1))
    wave = season * np.sin(2 * np.pi * (month / 12 + random.random()))
    levels = np.exp(walk - walk.mean() + wave + random.normal(0, swing, months + 1))
    return levels * np.where(month >= jump[0], jump[1], 1)


def subscriptions(customers, levels, seed, annual_share=0.3, growth=0.0, loyal_size=0.0, lock_in=0, is_placebo=False):
    """A row for each price that a customer paid, with `known`, when its end became known.

    Monthly plans end on any day after `lock_in` months: some after notice, and some are recorded late. A tenth come
    back. Annual plans are prepaid, and most renew, up to five days late. Larger customers stay longer by `loyal_size`.
    In a placebo, all customers are alike and nothing warns of an ending.
    """
    random, months, rows = np.random.default_rng(seed), len(levels) - 1, []
    days, pressure = months * MONTH_DAYS, np.append(0, levels.cumsum())  # the time that passes for churn, by month
    for number in range(customers):
        start, plan, size = random.uniform(0, days), random.integers(3), random.normal()
        price = round((15, 40, 90)[plan] * np.exp(0.6 * size), 2)
        frailty = 1.0 if is_placebo else random.gamma(2, 0.5) * (1.6, 1.0, 0.5)[plan] * np.exp(-loyal_size * size)
        is_annual = random.random() < annual_share
        while is_annual and start < days:
            end = start + 365.25
            rows.append((number, start, end, start, plan, "year", price))
            if random.random() > np.exp(-0.19 * frailty * levels[min(int(end / MONTH_DAYS), months)]):
                break
            start, price = end + random.uniform(0, 5) * (random.random() < 0.3), round(price * (1 + 12 * growth), 2)
        while not is_annual and start < days:
            free = np.interp(start / MONTH_DAYS + lock_in, range(months + 2), pressure)
            leaves = free + random.exponential(1 / (0.03 * frailty))
            end = MONTH_DAYS * np.interp(leaves, pressure, range(months + 2), right=np.inf)
            while growth and (change := start + random.exponential(8 * MONTH_DAYS)) < min(end, days):
                rows.append((number, start, change, change, plan, "month", price))
                start, price = change, round(price * random.lognormal(8 * growth - 0.02, 0.2), 2)
            warning = random.choice([random.uniform(0, 45), 0, -random.uniform(0, 6)], p=[0.4, 0.5, 0.1])
            known = end if is_placebo or end - warning <= start else end - warning
            rows.append((number, start, end, known, plan, "month", price))
            start = end + random.uniform(20, 200) if random.random() < 0.1 and not is_placebo else np.inf
    table = pd.DataFrame(rows, columns=["customer", "start", "end", "known", "plan", "term", "price"])
    times = {name: moment(table[name].replace(np.inf, np.nan).to_numpy()) for name in ("start", "end", "known")}
    return table.assign(customer="c" + table.customer.astype(str), plan="plan " + table.plan.astype(str), **times)


def recurring_revenue(rows, customers, months):
    """What those customers' subscriptions brought in at each month's start."""
    own = rows[rows.customer.isin(customers)]
    return np.array([own.price[(own.start < month) & ~(own.end < month)].sum() for month in months])


def spend(rows, customers, months):
    own = rows[rows.customer.isin(customers)]
    return own.amount.groupby(own.time.dt.to_period("M").dt.start_time).sum().reindex(months, fill_value=0).to_numpy()


SHOP = {
    "churn": {"definition": "inactivity", "source": "orders", "window": "3 months", "active_within": "12 months"},
    "sources": {"orders": {"kind": "events", "path": "orders.parquet", "customer": "customer", "time": "time"}},
    "revenue": {"amount": "amount"},
}
SUBSCRIPTIONS = {
    "churn": {"definition": "subscription", "source": "subs", "window": "1 month"},
    "sources": {
        "subs": {
            "kind": "subscriptions",
            "path": "subs.parquet",
            "customer": "customer",
            "start": "start",
            "end": "end",
            "end_known_at": "known",
            "static": ["plan", "term"],
        }
    },
    "revenue": {"amount": "price"},
}
