"""What lists earn in simulated worlds whose effects are known.

python benchmarks/offers.py peers   # one past test, against uplift libraries
python benchmarks/offers.py loop    # a year in which the product runs its own tests
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import tomlkit
from scipy.special import expit

import churn_pipeline
from churn_pipeline.campaign.allocation import control_draws

HERE = Path(__file__).resolve().parent
PEERS = HERE / ".work" / "uplift"
COST, ASSUMED = 10, 0.3


def customers(random, size, prefix=""):
    people = pd.DataFrame(
        {
            "channel": random.choice(["web", "store", "partner"], size, p=[0.5, 0.3, 0.2]),
            "on_promotion": random.binomial(1, 0.3, size),
            "complaints": random.poisson(0.4, size),
            "worth": random.lognormal(5.8, 0.4, size),
            **{name: random.normal(size=size) for name in ("engagement", "price_gap", "age", "income", "distance")},
        },
        pd.Index([f"{prefix}{number}" for number in range(size)], name="id"),
    ).round(3)
    signs = 0.5 * people.complaints + 0.7 * people.on_promotion - 0.8 * people.engagement + 0.3 * people.price_gap.abs()
    return people, expit(signs - 2.9)


def constant(people, risk):
    return {"call": ASSUMED * risk}


def half_as_hoped(people, risk):
    return {"call": ASSUMED / 2 * risk}


def sleeping_dogs(people, risk):
    """Those who have complained can be won back. Contact reminds a partner's customers that they could leave."""
    reduction = risk * np.where(people.complaints > 0, 0.55, 0.2)
    return {"call": reduction.mask(people.channel == "partner", -0.3 * risk - 0.02)}


def two_offers(people, risk):
    return {"discount": risk * 0.6 * expit(2 * people.price_gap), "call": risk * (0.5 - 0.45 * people.on_promotion)}


def write_config(folder, churn, sources, offers, **campaign):
    terms = {"save_rate": "measured", "assumed_save_rate": ASSUMED, "offer_cost": COST}
    terms |= {"offers": {offer: {} for offer in offers}} | campaign
    (folder / "churn.toml").write_text(tomlkit.dumps({"churn": churn, "sources": sources, "campaign": terms}))


def scored(folder, cutoff=None):
    churn_pipeline.score(project=folder, cutoff=cutoff)
    return churn_pipeline.query("from latest_risk_scores", folder).set_index("customer_id")


def earned(gains, offers):
    return gains.stack().reindex(list(offers.items())).sum()


def one_test(folder, world, size, seed):
    """The share of the best possible profit that each method's list earns. 20,000 more rows were in no test."""
    random = np.random.default_rng([seed, size])
    known, risk = customers(random, size + 20_000, "k")
    reductions = pd.DataFrame({"control": 0 * risk, **world(known, risk)})
    arms = random.integers(reductions.shape[1], size=len(known)) * (np.arange(len(known)) < size)
    churned = random.random(len(known)) < risk - reductions.to_numpy()[np.arange(len(known)), arms]
    known = known.assign(arm=np.where(np.arange(len(known)) < size, reductions.columns[arms], ""), churned=1 * churned)
    unseen, risk = customers(random, 10_000, "u")
    gains = pd.DataFrame(world(unseen, risk)).mul(unseen.worth, axis=0) - COST
    known.to_csv(folder / "known.csv")
    unseen.to_csv(folder / "unseen.csv")
    table = {"kind": "attributes", "customer": "id"}
    sources = {
        "known": table | {"path": "known.csv", "offer": "arm", "control": "control"},
        "unseen": table | {"path": "unseen.csv"},
    }
    churn = {"definition": "labelled", "source": "known", "label": "churned", "score": "unseen"}
    write_config(folder, churn, sources, gains, customer_value="known_worth")
    scores = scored(folder)
    profits = {
        "churn-pipeline": earned(gains, scores.offer[scores.action == "contact"]),
        "risk x assumed rate": gains.loc[scores.index[ASSUMED * scores.expected_loss > COST]].sum().max(),
    }
    subprocess.run([PEERS / "bin/python", HERE / "uplift_peers.py", folder], check=True, capture_output=True)
    for peer, rows in pd.read_csv(folder / "peers.csv").groupby("peer"):
        hoped = rows.pivot(index="id", columns="offer", values="reduction").mul(unseen.worth, axis=0) - COST
        profits[peer] = earned(gains, hoped.idxmax(axis=1)[hoped.max(axis=1) > 0])
    return pd.Series(profits) / gains.max(axis=1).clip(0).sum()


def peers():
    if not PEERS.exists():
        subprocess.run([sys.executable, "-m", "venv", PEERS], check=True)
        subprocess.run([PEERS / "bin/pip", "install", "-qr", HERE / "uplift_peers.txt"], check=True)
    cases = [(constant, 2000, 3), (half_as_hoped, 10_000, 2), (sleeping_dogs, 10_000, 2), (two_offers, 10_000, 2)]
    table = {}
    for world, size, seeds in [*cases, (sleeping_dogs, 50_000, 1), (two_offers, 50_000, 1)]:
        shares = []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                shares.append(one_test(Path(folder), world, size, seed))
        table[f"{world.__name__} {size}"] = sum(shares) / seeds
    print(pd.DataFrame(table).to_string(float_format="{:.0%}".format))


def one_year(folder, world, seed, size=60_000, room=1500):
    """Expected profit over twelve lists. Then that of the same risks at the assumed rate, with and without controls."""
    random, months = np.random.default_rng(seed), pd.date_range("2024-01-01", periods=18, freq="MS")
    people, risk = customers(random, size)
    reductions = pd.DataFrame(world(people, risk))
    gains = reductions.mul(people.worth, axis=0) - COST
    start = pd.Series(months[random.integers(0, len(months), size)] - pd.Timedelta(days=10), people.index)
    end, totals = pd.Series(pd.NaT, people.index, "datetime64[us]"), []
    source = {"kind": "subscriptions", "path": "subs.csv", "customer": "id", "start": "start", "end": "end"}
    churn = {"definition": "subscription", "source": "subs", "window": "1 month", "grace": "0 days"}
    for month in months:
        lowered = 0 * risk
        if month >= months[-12]:
            people.assign(start=start, end=end)[start < month].to_csv(folder / "subs.csv")
            known = {"static": list(people), "complete_through": (month - pd.Timedelta(days=1)).date()}
            terms = {"customer_value": "subs_worth", "max_contacts": room, "control_share": 0.1}
            write_config(folder, churn, {"subs": source | known}, gains, **terms)
            scores = scored(folder, month.date())
            offers = scores.offer[scores.action == "contact"]
            plain = scores.expected_loss[ASSUMED * scores.expected_loss > COST]
            tested = plain[control_draws(plain.index.to_series(), month.date()) >= terms["control_share"]]
            yardsticks = (gains.loc[each.nlargest(room).index].sum().max() for each in (tested, plain))
            totals.append((earned(gains, offers), *yardsticks))
            lowered[offers.index] = reductions.stack()[list(offers.items())].to_numpy()
        leaves = (start < month) & end.isna() & (random.random(size) < risk - lowered)
        end[leaves] = month + pd.to_timedelta(random.integers(1, 28, leaves.sum()), "D")
    return np.sum(totals, axis=0)


def loop():
    for world in (constant, sleeping_dogs, two_offers):
        with tempfile.TemporaryDirectory() as folder:
            own, *plain = one_year(Path(folder), world, seed=0)
        print(world.__name__, f"{own:,.0f}", *(f"{own / each:.1%}" for each in plain), flush=True)


if __name__ == "__main__":
    {"peers": peers, "loop": loop}[sys.argv[1]]()
