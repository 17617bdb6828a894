"""Predicting the active base, shard by shard: risk, value, offers and exclusions."""

from dataclasses import dataclass, fields, replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.allocation import Allocation, Options, Policy, Predictions, is_contender
from churn_pipeline.campaign.contacts import in_cooldown, last_contacts
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.response import Response
from churn_pipeline.campaign.rules import Rules
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.shards import Shard, all_shards
from churn_pipeline.model.model import Model
from churn_pipeline.model.reasons import reasons
from churn_pipeline.parallel import Executor
from churn_pipeline.revenue.outlook import Forecaster, Outlook
from churn_pipeline.scoring.fitting import Trained
from churn_pipeline.scoring.offers import ListedOffers
from churn_pipeline.scoring.scratch import Scratch

DRIFT_ROWS = 20_000
OPTIONS = tuple(each.name for each in fields(Options))  # each has a column for every offer
PER_CUSTOMER = ("revenue_curves", "renewals")  # of an outlook's tables


@dataclass(frozen=True)
class Predicted:
    customers: pa.Table  # columns of `risk_scores` as they are off the list, and of `Options` by offer
    tables: dict[str, pa.Table]  # the warehouse's other tables that have rows for every customer
    sample: pd.DataFrame  # the features of some customers
    outlooks: list[Outlook]
    shards: list[Shard]  # those that have customers, in the order of their rows


def predictions_of(rows: pd.DataFrame, policy: Policy | None) -> Predictions:
    """From some of `Predicted.customers`."""
    risk, value = rows.churn_probability.to_numpy(), rows.customer_value.to_numpy()
    predictions = Predictions(rows.customer_id, risk, value, rows.exclusion_reason.notna().to_numpy())
    if not policy:
        return predictions
    return replace(predictions, options=options_of(rows), owner=rows.owner)


def options_of(rows: pd.DataFrame) -> Options:
    return Options(*(rows.filter(regex=rf"^{name}_\d+$").to_numpy() for name in OPTIONS))


@dataclass(frozen=True)
class Predictor:
    """What a worker needs. Features wait in `scratch` until the list shows who needs reasons."""

    plan: FeaturePlan
    base_size: int
    model: Model
    forecaster: Forecaster | None
    response: Response
    policy: Policy | None
    is_live: bool
    exclusions: list[pd.Series]  # reasons, by customer id
    last_contacts: pd.Series
    scratch: Scratch

    @classmethod
    def of(cls, trained: Trained, ledger: Ledger, is_live: bool) -> "Predictor":
        inputs, model, response, policy = trained.inputs, trained.model, trained.response, trained.policy
        cutoff, forecaster = inputs.plan.cutoff, inputs.forecaster
        latest, exclusions = last_contacts(inputs.contacts, ledger, cutoff), []
        if is_live:
            exclusions += [ledger.still_opted_out(), inputs.sample.cohorts.definition.already_decided(cutoff)]
        if policy:
            recent = in_cooldown(latest, policy.campaign, cutoff)
            exclusions.append(recent.dt.strftime("cooldown: last contact %Y-%m-%d").astype("str"))
        models = (model, forecaster, response)
        return cls(inputs.plan, inputs.base.size, *models, policy, is_live, exclusions, latest, trained.scratch)

    def predict(self, executor: Executor) -> Predicted:
        shards = all_shards(self.plan.history.shards)
        results = {shard: each for shard, each in zip(shards, executor(self._predict, shards), strict=True) if each}
        samples, outlooks, names = zip(*results.values(), strict=True)
        tables = {name: self.scratch.read(name, *results) for name in names[0]}
        customers = _one_spelling(tables.pop("customers"))
        return Predicted(customers, tables, pd.concat(samples), [each for each in outlooks if each], list(results))

    def explain(self, job: tuple[Shard, pd.DataFrame]) -> pd.DataFrame:
        shard, rows = job
        features = self.scratch.read("features", shard).take(rows.position.to_numpy()).to_pandas().set_axis(rows.index)
        told = reasons(self.model, self.plan.everything, features, rows.bucket.to_numpy())
        return told.assign(segment=self.response.suited(rows.offer, features, rows.churn_probability.to_numpy()))

    def _predict(self, shard: Shard) -> tuple[pd.DataFrame, Outlook | None, list[str]] | None:
        """A sample of the features, the shard's totals of revenue, and the names of the tables that it wrote."""
        if (rows := self.scratch.read("base", shard).to_pandas()).empty:
            return None
        features = self.scratch.read("features", shard).to_pandas(split_blocks=True)
        rules = Rules(self.plan, self.policy.campaign, rows, features, self.is_live) if self.policy else None
        risk = self.model.risk(features, rows.bucket.to_numpy())
        customers = rows[["customer_key", "customer_id", "bucket"]].assign(
            churn_probability=risk,
            customer_value=rules.values() if rules else np.nan,
            position=np.arange(len(rows)),
            exclusion_reason=pd.Series(None, rows.index, "str"),
        )
        outlook, tables = None, {}
        if self.forecaster:
            outlook = self.forecaster.outlook(shard, rows, features, risk)
            is_given = rules and rules.campaign.customer_value is not None
            customers = customers.assign(**outlook.customers.drop(columns=["customer_value"] if is_given else []))
            tables = {name: outlook.tables.pop(name) for name in PER_CUSTOMER if name in outlook.tables}
            outlook = replace(outlook, customers=outlook.customers[:0])
        if rules:
            customers, by_offer = self._with_offers(customers, rules, features)
            tables |= by_offer
        tables["customers"] = self._with_exclusions(customers)
        for name, frame in tables.items():
            self.scratch.write(name, shard, frame)
        is_sampled = rows.customer_key // 4096 % 10**6 < DRIFT_ROWS / self.base_size * 10**6
        return features[is_sampled.to_numpy()], outlook, list(tables)

    def _with_offers(
        self, rows: pd.DataFrame, rules: Rules, features: pd.DataFrame
    ) -> tuple[pd.DataFrame, dict[str, pd.DataFrame]]:
        assert self.policy
        reduction = self.response.reduction(self.policy.offers, features, rows.churn_probability.to_numpy())
        options = Options(reduction, rules.costs("contact_cost"), rules.costs("offer_cost"), rules.is_eligible())
        rows.loc[~options.is_eligible.any(axis=1), "exclusion_reason"] = "eligible for no offer"
        rows.loc[rules.is_excluded(), "exclusion_reason"] = f"exclude_when: {rules.campaign.exclude_when}"
        predictions = replace(predictions_of(rows, None), options=options)
        offers = ListedOffers.of(predictions, self.policy, Allocation.of_nobody(len(rows)))
        columns = {f"{name}_{place}": own for name, each in vars(options).items() for place, own in enumerate(each.T)}
        columns |= offers.columns() | {"offer": offers.names(offers.best), "owner": rules.owners()}
        return rows.assign(**columns, is_contender=is_contender(predictions, self.policy)), offers.by_customer()

    def _with_exclusions(self, rows: pd.DataFrame) -> pd.DataFrame:
        for why in filter(len, self.exclusions):
            rows["exclusion_reason"] = rows.exclusion_reason.fillna(rows.customer_id.map(why))
        if len(self.last_contacts):
            rows["last_contacted_on"] = rows.customer_id.map(self.last_contacts)
        return rows.assign(expected_loss=rows.churn_probability * rows.customer_value)


def _one_spelling(table: pa.Table) -> pa.Table:
    """An owner whose name was typed in two letter cases is one person, with one limit."""
    if "owner" not in table.column_names:
        return table
    names = sorted(table["owner"].unique().drop_null().to_pylist(), reverse=True)
    first = {name.casefold(): name for name in names}
    if len(first) == len(names):
        return table
    spelt = pa.array([first[name.casefold()] for name in names]).take(pc.index_in(table["owner"], pa.array(names)))
    return table.drop_columns("owner").append_column("owner", spelt)
