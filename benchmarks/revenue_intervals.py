"""How often the 90% intervals of `revenue_forecast` hold what then happened, over simulated businesses.

    uv run python benchmarks/revenue_intervals.py [BUSINESSES_OF_EACH_KIND] [FIRST_SEED]

It exits with 1 if fewer than 85% of the months of subscription businesses whose churn drifts are inside.
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomli_w

import churn_pipeline

sys.path.append(str(Path(__file__).parent.parent / "tests"))
import simulations

FLOOR = 0.85
DRIFTING = ("random walk", "trend", "seasons", "jump")
SHOPS = ("shop", YOUNG_SHOP := "shop after its first Christmas")


def forecast(kind: str, seed: int) -> pd.DataFrame:
    """With `true`, from the simulation itself. Sizes, ages and pricing differ from seed to seed."""
    random = np.random.default_rng([seed, *kind.encode()])
    age, customers, seed = random.integers(15, 49), random.choice([1500, 5000, 15_000]), random.integers(2**32)
    age = random.integers(12, 15) if kind == YOUNG_SHOP else age
    cutoff, months = simulations.START + pd.DateOffset(months=age), age + 14
    changes = {
        "random walk": {"drift": random.uniform(0.03, 0.12), "swing": 0.08},
        "trend": {"drift": 0.02, "swing": 0.08, "trend": random.normal(0, 0.015)},
        "seasons": {"drift": 0.05, "swing": 0.15, "season": 0.3},
        # In any month, so that some jumps come after the forecast.
        "jump": {"drift": 0.03, "swing": 0.08, "jump": (random.integers(6, months), random.choice([0.6, 1.7]))},
    }
    if kind in SHOPS:
        config, rows = simulations.SHOP, simulations.shop(customers, months / 12, seed, drift=random.uniform(0, 0.08))
        if kind == YOUNG_SHOP:
            usual = random.uniform(0.4, 0.8)
            shares = rows.time.dt.month.map({11: random.uniform(usual, 1), 12: 1}).fillna(usual)
            rows = rows[random.random(len(rows)) < shares]
    else:
        levels = simulations.churn_levels(months, seed, **changes.get(kind, {}))
        terms = {"annual_share": [0, 0.3, 0.7], "growth": [0, 0.005], "loyal_size": [0, 0.7]}
        chosen = {name: random.choice(options) for name, options in terms.items()}
        config, rows = simulations.SUBSCRIPTIONS, simulations.subscriptions(customers, levels, seed + 1, **chosen)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "churn.toml").write_text(tomli_w.dumps(config))
        rows.to_parquet(Path(folder, next(iter(config["sources"].values()))["path"]))
        churn_pipeline.backfill(folder, cutoff.date(), cutoff.date())
        table = churn_pipeline.query("from revenue_forecast order by month", folder)
        base = churn_pipeline.query("select customer_id from risk_scores", folder).customer_id
    truth = simulations.spend if kind in SHOPS else simulations.recurring_revenue
    table = table.assign(kind=kind, true=truth(rows, base, pd.to_datetime(table.month)))
    return table if kind in SHOPS else table[1:]  # a subscription's first month is all but known


def main(count: int = 8, first_seed: int = 0) -> int:
    seeds = range(first_seed, first_seed + count)
    months = pd.concat(forecast(kind, seed) for kind in (*DRIFTING, "steady", *SHOPS) for seed in seeds)
    figures = pd.DataFrame(
        {
            "inside": months.true.between(months.revenue_low, months.revenue_high),
            "half width": (months.revenue_high - months.revenue_low) / 2 / months.revenue,
            "miss": (months.revenue / months.true - 1).abs(),
            "bias": months.revenue / months.true - 1,
        }
    )
    table = figures.groupby(months.kind.to_numpy(), sort=False).mean()
    table.loc["all that drift"] = figures[months.kind.isin(DRIFTING).to_numpy()].mean()
    print(table.to_string(float_format="{:.1%}".format))
    return int(table.inside["all that drift"] < FLOOR)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
