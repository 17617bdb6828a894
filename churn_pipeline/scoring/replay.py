"""Replaying the past: the lists that a config or a rule would have made, and what they would have earned.

Each contender keeps its own cooldowns, and holds nobody back as a control. In a campaign a leaver earns once, at
their first contact, while every contact costs. With no campaign there is no cooldown, so each list counts by itself.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from churn_pipeline.campaign.allocation import Policy, Predictions, in_order, make_list
from churn_pipeline.campaign.contacts import in_cooldown
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.config import Campaign
from churn_pipeline.files import cached
from churn_pipeline.history.cohort import ALL_DATA, active_base
from churn_pipeline.history.history import History
from churn_pipeline.model.validation import Evaluator
from churn_pipeline.parallel import locally
from churn_pipeline.scoring.fitting import train
from churn_pipeline.scoring.inputs import Inputs, build_training
from churn_pipeline.scoring.month import inputs_digest
from churn_pipeline.scoring.predictions import OPTIONS, Predictor, options_of
from churn_pipeline.scoring.scratch import new_scratch
from churn_pipeline.scoring.yardsticks import BEST_COLUMN, clustered_error, plain_rules, table_for
from churn_pipeline.training import Base, slice_of

FOLDS = 3
RULE = "rule: "


def scored_month(history: History, ledger: Ledger, cutoff: date, say: Callable[[str], None]) -> pd.DataFrame:
    """By customer id, what a run would have known, each rule's merit, and `churned`. `attrs` describe the rules."""

    def write(target: Path) -> None:
        say(f"{cutoff}: training and scoring")
        inputs = build_training(history, ledger, cutoff)
        parts = [_scored(each, ledger) for each in ([inputs] if inputs.sample.windows else _by_fold(inputs))]
        rows = pd.concat(parts)
        rows.attrs = {"conditions": [name for part in parts for name in part.attrs["conditions"]]}
        rows.attrs["best_column"] = parts[-1].attrs["best_column"]
        rows.to_parquet(target)

    path = cached(history.project.cache / "replays", inputs_digest(history, ledger, cutoff), ".parquet", write)
    rows, outcomes = pd.read_parquet(path), active_base(history, cutoff, ALL_DATA).rows()
    return rows.assign(churned=outcomes.set_index("customer_id").churned.astype(float))


def _by_fold(inputs: Inputs) -> list[Inputs]:
    """Cross-fitting for a labelled table: each part of it is scored by models and rules that never saw it."""

    def fold_of(rows: pd.DataFrame) -> np.ndarray:
        return slice_of(rows.bucket.to_numpy() * 7 % 1, FOLDS)  # apart from the slices that validation uses

    everyone = inputs.sample.cohorts.rows("churned is not null")

    def base(rows: pd.DataFrame) -> Base:
        return Base(
            lambda shard: rows[rows.customer_key % shard.count == shard.index].reset_index(drop=True), len(rows)
        )

    return [
        replace(
            inputs,
            training=inputs.training.take(np.flatnonzero(fold_of(inputs.training.rows) != fold)),
            base=base(everyone[fold_of(everyone) == fold]),
        )
        for fold in range(FOLDS)
    ]


def _scored(inputs: Inputs, ledger: Ledger) -> pd.DataFrame:
    with new_scratch(inputs.plan.history.project) as scratch:
        trained = train(inputs, ledger, scratch)
        scores = Predictor.of(trained, Ledger(), False).predict(locally).customers.to_pandas()
    why, scores = scores.exclusion_reason, scores.sort_values("customer_id")
    rows = scores.filter(regex=f"^customer_id$|^({'|'.join(OPTIONS)})_").assign(
        risk=scores.churn_probability,
        value=scores.customer_value,
        owner=scores.get("owner"),
        is_excluded=why.notna() & ~why.str.startswith("cooldown", na=False),
    )
    rows = rows.set_index("customer_id")

    training, base, backtest = inputs.training, inputs.base.rows, trained.backtest
    size = len(base) * (1 if training.windows else FOLDS)  # the limits are for the whole table
    rules = plain_rules(inputs.plan, training, Evaluator(backtest, size, {}, 1), backtest)
    table = table_for(rules, inputs.plan, base, base.customer_id.map(rows.value), base[[]])
    names = [BEST_COLUMN if rule.name.startswith(f"{BEST_COLUMN}: ") else rule.name for rule in rules]
    for name, rule in zip(names, rules, strict=True):
        merit = pd.Series(rule.merit(table, base.bucket.to_numpy()), base.customer_id)
        rows[RULE + name] = merit.rank(pct=True)  # so that the folds of a table can be ranked together
    rows.attrs = {
        "conditions": [RULE + name for name, rule in zip(names, rules, strict=True) if rule.is_condition],
        "best_column": next((rule.name for name, rule in zip(names, rules, strict=True) if name == BEST_COLUMN), None),
    }
    return rows


@dataclass
class Contender:
    """A config's model, or one of its rules, as it goes through the months."""

    campaign: Campaign | None
    last_contacts: pd.Series  # by customer id
    rule: str | None = None  # its column in a scored month
    contacts: list[pd.DataFrame] = field(default_factory=list)
    aucs: list[tuple[float, pd.Series]] = field(default_factory=list)  # by month

    def play(self, cutoff: date, rows: pd.DataFrame, truth: pd.DataFrame, model_size: int | None = None) -> int:
        """Makes the month's list, and returns its size. `truth` has the outcome, value and save rates to judge by."""
        if self.rule and self.rule not in rows:
            return 0
        worth = rows.risk if self.campaign else rows.risk * rows.value.fillna(1)
        rows = rows.iloc[np.lexsort((rows.index, -worth))]
        predictions, truth = self._predictions(cutoff, rows), truth.reindex(rows.index)
        policy = Policy(self.campaign.model_copy(update={"control_share": 0}), []) if self.campaign else None
        if self.rule:
            merit = rows[self.rule].to_numpy(float)
            offers = in_order(predictions, policy, merit)
            listed = np.flatnonzero(offers >= 0)
            if self.rule not in rows.attrs["conditions"]:
                listed = listed[np.argsort(-merit[listed], kind="stable")[:model_size]]
        else:
            made = make_list(predictions, policy, cutoff, Ledger().assignments.set_index("customer_id"))
            listed, offers = made.contacts, made.offer
        self.contacts.append(self._earnings(predictions, policy, truth, listed, offers[listed]))
        if truth.churned.nunique() == 2:
            self.aucs.append(_auc(rows[self.rule or "risk"], truth.churned))
        called = pd.Series(pd.Timestamp(cutoff), rows.index[listed])
        self.last_contacts = pd.concat([self.last_contacts.drop(called.index, errors="ignore"), called])
        return len(listed)

    def _predictions(self, cutoff: date, rows: pd.DataFrame) -> Predictions:
        is_excluded, options = rows.is_excluded.to_numpy(bool), None
        if self.campaign:
            options = options_of(rows)
            is_excluded = is_excluded | rows.index.isin(in_cooldown(self.last_contacts, self.campaign, cutoff).index)
        ids = rows.index.to_series(index=range(len(rows)))
        return Predictions(ids, rows.risk.to_numpy(), rows.value.to_numpy(), is_excluded, options, rows.owner)

    def _earnings(
        self,
        predictions: Predictions,
        policy: Policy | None,
        truth: pd.DataFrame,
        listed: np.ndarray,
        offers: np.ndarray,
    ) -> pd.DataFrame:
        """A row for each contact. `stake` is what it brings if the customer is a leaver."""
        ids, left = truth.index[listed], truth.churned.eq(1).to_numpy()
        counted = [each for month in self.contacts for each in month.index[month.is_leaver]] if policy else []
        is_new = left & ~truth.index.isin(counted)
        stake, cost = truth.value.fillna(0 if truth.value.notna().any() else 1).to_numpy()[listed], 0 * listed
        if policy and predictions.options:
            rates = truth.filter(regex=r"^save_rate_\d+$").to_numpy()
            # An offer that is paid if they stay is paid to stayers, and to the share of new leavers whom it keeps.
            kept = replace(predictions.options, reduction=rates * is_new[:, None])
            stake, cost = stake * rates[listed, offers], policy.cost(1.0 * left, kept)[listed, offers]
        columns = {"is_leaver": is_new[listed], "stake": stake, "cost": cost, "risk": truth.risk.to_numpy()[listed]}
        return pd.DataFrame(columns, ids).assign(profit=stake * is_new[listed] - cost)

    def by_customer(self, everyone: pd.Index) -> pd.DataFrame:
        how = {"contacts": "sum", "is_leaver": "sum", "cost": "sum", "profit": "sum", "stake": "first", "risk": "max"}
        rows = pd.concat(self.contacts).assign(contacts=1)
        return rows.groupby(level=0).agg(how).reindex(everyone, fill_value=0)

    def auc(self) -> tuple[float, pd.Series]:
        """The mean over the months, and by customer id each one's influence on it."""
        if not self.aucs:
            return np.nan, pd.Series(dtype=float)
        values, influences = zip(*self.aucs, strict=True)
        return float(np.mean(values)), pd.concat(influences).groupby(level=0).sum() / len(values)


def _auc(scores: pd.Series, churned: pd.Series) -> tuple[float, pd.Series]:
    """With each row's influence, from its placement among the other outcome's rows (DeLong). NaN ranks lowest."""
    scores, churned = scores[churned.notna()].fillna(-np.inf), churned.dropna()
    sizes = churned.groupby(churned).transform("size")
    beaten = (scores.rank() - scores.groupby(churned).rank()) / (len(churned) - sizes)
    placements = beaten.where(churned == 1, 1 - beaten)
    auc = float(placements[churned == 1].mean())
    return auc, (placements - auc) / sizes


def auc_difference(own: Contender, other: Contender) -> tuple[float, float]:
    """With its standard error, paired by customer."""
    (first, influence), (second, others) = own.auc(), other.auc()
    return first - second, float(np.sqrt((influence.sub(others, fill_value=0) ** 2).sum()))


def difference(own: pd.DataFrame, other: pd.DataFrame) -> tuple[float, float]:
    """In profit, with its standard error, paired by customer. Both come from `Contender.by_customer`."""
    gaps, risk = own.profit - other.profit, np.maximum(own.risk, other.risk)
    # Lists that differ in a few customers, who all happen to stay, would seem to differ for certain.
    expected = np.sqrt(((own.stake - other.stake) ** 2 * risk * (1 - risk)).sum())
    return float(gaps.sum()), max(clustered_error(gaps.to_numpy(), gaps.index.to_series()), float(expected))
