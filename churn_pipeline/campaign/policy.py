"""The money rules: what a contact is expected to earn, and how far down the list to go."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.config import Campaign


@dataclass(frozen=True)
class Policy:
    campaign: Campaign
    save_rate: float
    is_measured: bool = False

    def cost(self, risk: np.ndarray) -> np.ndarray:
        accepts = 1 - risk + risk * self.save_rate if self.campaign.offer_paid == "if_stays" else np.ones(len(risk))
        return self.campaign.contact_cost + self.campaign.offer_cost * accepts

    def profit(self, risk: np.ndarray, value: np.ndarray) -> np.ndarray:
        return risk * self.save_rate * value - self.cost(risk)

    def within_limits(self, risk: np.ndarray, contacts: np.ndarray) -> np.ndarray:
        """For rows in calling order, each standing for that many contacts: those before a limit is passed."""
        max_contacts, budget = (
            np.inf if limit is None else limit for limit in (self.campaign.max_contacts, self.campaign.budget)
        )
        spent = (contacts * self.cost(risk)).cumsum().round(6)
        return (contacts.cumsum().round(6) <= max_contacts) & (spent <= budget)

    def break_even_save_rate(self, risk: np.ndarray, value: np.ndarray) -> float | None:
        """Profit is a straight line in the save rate."""
        none_saved, all_saved = (Policy(self.campaign, rate).profit(risk, value).sum() for rate in (0.0, 1.0))
        return float(-none_saved / (all_saved - none_saved)) if all_saved > none_saved else None

    def contacts(self, rows: pd.DataFrame, risk: np.ndarray) -> np.ndarray:
        """The validation rows that would have been contacted, month by month."""
        profit, chosen = self.profit(risk, rows.value.to_numpy()), np.zeros(len(rows), bool)
        for month in rows.groupby("cutoff").indices.values():
            order = month[np.argsort(-profit[month], kind="stable")]
            chosen[order] = (profit[order] > 0) & self.within_limits(risk[order], rows.weight.to_numpy()[order])
        return chosen

    def earnings(self, rows: pd.DataFrame) -> np.ndarray:
        return self.profit(rows.churned.to_numpy(float), rows.value.fillna(0).to_numpy())
