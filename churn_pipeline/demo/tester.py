"""The demo's business: it has two offers, has tested them at random, and has customers whom contact puts off."""

from collections.abc import Collection, Mapping
from datetime import date
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from churn_pipeline.dates import months_before
from churn_pipeline.demo.business import CALLING_DAYS, PLANS, Business

COSTS = {"discount": 12, "review": 30}
SAVE_RATES = {"discount": np.array([0.7, 0.15, 0.1]), "review": np.array([0.1, 0.65, 0.65])}  # by plan
PUT_OFF = 0.08  # of those who pay automatically, and would have stayed
PAST_MONTHS, TESTED_SHARE = 10, 0.7


class Tester(Business):
    def __init__(self, customers: int, seed: int, opens: date, months: int) -> None:
        super().__init__(customers, seed, opens, months)
        self.drawing = np.random.default_rng([seed, 2])
        self.crm["pays_automatically"] = self.drawing.random(customers) < 0.25
        self.draws: list[pd.DataFrame] = []

    @classmethod
    def until(cls, today: date, customers: int, months_ahead: int, seed: int = 1) -> "Tester":
        business = cls(customers, seed, months_before(today, PAST_MONTHS), PAST_MONTHS + months_ahead)
        for _ in range(PAST_MONTHS):
            ids = business.true_risk().index
            ids = ids[business.drawing.random(len(ids)) < TESTED_SHARE]
            arms = pd.Series(business.drawing.choice([*COSTS, "holdout"], len(ids)), ids)
            business.draws.append(pd.DataFrame({"customer_id": ids, "drawn_on": business.today, "arm": arms}))
            business.advance(arms[arms != "holdout"].to_dict())
        business.calls = [business.calls[0][:0]]  # the test has its own log
        return business

    def responses(self, contacted: Collection[str]) -> tuple[np.ndarray, np.ndarray]:
        offers = pd.Series(contacted if isinstance(contacted, Mapping) else {}, dtype="str").reindex(self.ids)
        saves = np.select([offers == name for name in COSTS], [each[self.plan] for each in SAVE_RATES.values()])
        is_touchy = self.crm.pays_automatically.to_numpy()
        return saves * ~is_touchy, PUT_OFF * is_touchy

    def true_profits(self) -> pd.DataFrame:
        """By active customer and offer."""
        risk, value = self.true_risk().reindex(self.ids), 12 * np.array(list(PLANS.values()))[self.plan]
        in_time, profits = 1 - CALLING_DAYS / 2 / 30.4, {}
        for name, cost in COSTS.items():
            saves, puts_off = self.responses(dict.fromkeys(self.ids, name))
            profits[name] = in_time * (risk * saves - (1 - risk) * puts_off) * value - cost
        return pd.DataFrame(profits).dropna()

    def shares_of_best(self, offers: dict[str, str], scores: list[dict[str, Any]]) -> tuple[float, float]:
        """What a list earns, and what the same number earn by expected loss with the better offer, over the most."""
        rows = pd.DataFrame(scores).set_index("customer_id").query("action in ('contact', 'none')")
        profits = self.true_profits().loc[rows.index]
        prices = pd.Series(np.array(list(PLANS.values()))[self.plan], self.ids)
        by_risk = profits.loc[(rows.churn_probability * prices).nlargest(len(offers)).index].sum().max()
        best = profits.max(axis=1).clip(0).nlargest(len(self.ids) // 20).sum()
        return sum(profits.at[pair] for pair in offers.items()) / best, by_risk / best

    def write(self, folder: Path) -> None:
        super().write(folder)
        pd.concat(self.draws).to_csv(folder / "data" / "tests.csv", index=False)

    def configure(self, config: Any) -> None:
        super().configure(config)
        config["sources"]["crm"]["static"].append("pays_automatically")
        log = {"kind": "contacts", "path": "data/tests.csv", "customer": "customer_id", "time": "drawn_on"}
        config["sources"]["tests"] = log | {"offer": "arm", "control": "holdout"}
        campaign = config["campaign"]
        del campaign["offer_cost"], campaign["contact_cost"]
        campaign.update(save_rate="measured", assumed_save_rate=0.3)
        campaign["offers"] = {
            "discount": {"offer_cost": COSTS["discount"]},
            "review": {"contact_cost": COSTS["review"]},
        }
