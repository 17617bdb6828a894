"""Scoring the active base shard by shard, making the list, and giving its reasons."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from churn_pipeline.campaign.allocation import Allocation, Options, Predictions, make_list
from churn_pipeline.campaign.contacts import in_cooldown, last_contacts
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.response import Response
from churn_pipeline.campaign.rules import Rules, all_rules, mentioned
from churn_pipeline.features.feature import REASON_FACTS
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.files import replacing
from churn_pipeline.history.shards import Shard, split_by_shard
from churn_pipeline.model.model import Model
from churn_pipeline.model.reasons import NO_SIGN, REASONS, reasons
from churn_pipeline.parallel import Executor
from churn_pipeline.revenue.forecast import Forecast, Forecaster, Outlook
from churn_pipeline.scoring.fitting import Trained
from churn_pipeline.scoring.offers import ListedOffers

DRIFT_ROWS = 20_000


@dataclass(frozen=True)
class Scores:
    rows: pd.DataFrame  # of `risk_scores`
    allocation: Allocation
    held: pd.DataFrame  # by customer id, the earlier assignments that fixed an arm
    sample: pd.DataFrame  # the features of some of the rows
    revenue: Forecast
    offers: ListedOffers | None


def scoring_plan(plan: FeaturePlan, model: Model, more: Sequence[str] = ()) -> tuple[FeaturePlan, list[str]]:
    """The plan for the customers to score, and the features that the model, reasons and rules need."""
    config = plan.history.project.config
    rules = all_rules(config.campaign) if config.campaign else []
    names = list(dict.fromkeys([*model.encoder.names, REASON_FACTS, *more, *mentioned(plan.everything, *rules)]))
    return plan.reading(config.churn.score, names) if config.churn.score else plan, names


@dataclass(frozen=True)
class _Scored:
    rows: pd.DataFrame
    sample: pd.DataFrame
    outlook: Outlook | None
    options: Options | None


@dataclass(frozen=True)
class _Scorer:
    """What a worker needs. Features wait in `scratch` until the list shows who needs reasons."""

    plan: FeaturePlan
    names: list[str]
    model: Model
    is_live: bool
    scratch: Path
    drift_share: float
    forecaster: Forecaster | None
    response: Response

    def score(self, job: tuple[Shard, pd.DataFrame]) -> _Scored:
        (shard, rows), campaign = job, self.plan.history.project.config.campaign
        features = self.plan.compute_shard(self.names, job)
        with replacing(self.scratch / f"{shard.index}.arrow") as unfinished:
            feather.write_feather(pa.Table.from_pandas(features, preserve_index=False), unfinished, "uncompressed")
        rules = Rules(self.plan, campaign, rows, features, self.is_live) if campaign else None
        scores = rows[["customer_key", "customer_id", "bucket"]].assign(
            churn_probability=self.model.risk(features, rows.bucket.to_numpy()),
            customer_value=rules.values() if rules else np.nan,
            position=np.arange(len(rows)),
            exclusion_reason=pd.Series(None, rows.index, "str"),
        )
        outlook = None
        if self.forecaster:
            outlook = self.forecaster.outlook(shard, rows, features, scores.churn_probability.to_numpy())
            is_given = campaign and campaign.customer_value is not None
            scores = scores.assign(**outlook.customers.drop(columns=["customer_value"] if is_given else []))
        sample = features[(rows.customer_key // 4096 % 10**6 < self.drift_share * 10**6).to_numpy()]
        if not rules:
            return _Scored(scores, sample, outlook, None)
        reduction = self.response.reduction(
            list(rules.campaign.all_offers), features, scores.churn_probability.to_numpy()
        )
        options = Options(reduction, rules.costs("contact_cost"), rules.costs("offer_cost"), rules.is_eligible())
        scores.loc[~options.is_eligible.any(axis=1), "exclusion_reason"] = "eligible for no offer"
        scores.loc[rules.is_excluded(), "exclusion_reason"] = f"exclude_when: {rules.campaign.exclude_when}"
        return _Scored(scores.assign(owner=rules.owners()), sample, outlook, options)

    def explain(self, job: tuple[Shard, pd.DataFrame]) -> pd.DataFrame:
        shard, rows = job
        table = feather.read_table(self.scratch / f"{shard.index}.arrow", memory_map=True)
        features = table.take(rows.position.to_numpy()).to_pandas().set_axis(rows.index)
        told = reasons(self.model, self.plan.everything, features, rows.bucket.to_numpy())
        return told.assign(segment=self.response.suited(rows.offer, features, rows.churn_probability.to_numpy()))


def score_base(trained: Trained, ledger: Ledger, is_live: bool, executor: Executor) -> Scores:
    """A backfill knows neither today's exclusions nor the recorded lists, so each of its lists is a first one."""
    plan, base = trained.inputs.plan, trained.inputs.base
    policy, response = trained.policy, trained.response
    history, project, ledger = plan.history, plan.history.project, ledger if is_live else Ledger()
    with tempfile.TemporaryDirectory(dir=project.cache / "spill") as scratch:
        Path(scratch).chmod(project.cache.stat().st_mode)  # workers write here too
        drift_share, forecaster = DRIFT_ROWS / base.size, trained.inputs.forecaster
        needed = scoring_plan(plan, trained.model, [*(forecaster.names if forecaster else ()), *response.features])
        scorer = _Scorer(*needed, trained.model, is_live, Path(scratch), drift_share, forecaster, response)
        scored = executor(scorer.score, split_by_shard(base.rows, history.shards))
        rows = pd.concat([each.rows for each in scored]).assign(origin=range(base.size))
        rows = _ranked(_with_exclusions(rows, trained, ledger, is_live))
        if forecaster and not policy:  # the list is the first tenth
            rows = rows.iloc[np.argsort(-(rows.churn_probability * rows.customer_value).to_numpy(), kind="stable")]

        risk, value = rows.churn_probability.to_numpy(), rows.customer_value.to_numpy()
        predictions = Predictions(rows.customer_id, risk, value, rows.exclusion_reason.notna().to_numpy())
        if policy:
            options = Options.joined([each.options for each in scored if each.options], rows.origin.to_numpy())
            predictions = replace(predictions, options=options, owner=_one_spelling(rows.owner))
        held = ledger.holds(project.config.churn.window_at(plan.cutoff))
        allocation = make_list(predictions, policy, plan.cutoff, held)
        offers = ListedOffers.of(predictions, policy, allocation) if policy else None
        rows = rows.assign(**_actions(predictions, allocation), expected_loss=risk * value, offer=None)
        if offers:
            rows = rows.assign(**offers.columns(), owner=predictions.owner)

        is_listed = rows.action.isin(["contact", "control"])
        wanted = ["customer_key", "position", "bucket", "offer", "churn_probability"]
        explained = rows.loc[(rows.risk_decile == 1) | is_listed, wanted]
        told = pd.concat(executor(scorer.explain, split_by_shard(explained, history.shards)))
    rows[REASONS] = told[REASONS]
    if policy or forecaster:
        _name_value_as_reason(rows, is_listed)
    if offers:
        rows = rows.assign(offer=offers.names(offers.chosen), offer_reason=offers.reasons(told.segment))
    revenue = forecaster.forecast([each.outlook for each in scored if each.outlook]) if forecaster else Forecast()
    rows = rows.drop(columns=["customer_key", "position", "bucket", "origin"]).sort_index()
    return Scores(rows, allocation, held, pd.concat([each.sample for each in scored]), revenue, offers)


def _with_exclusions(rows: pd.DataFrame, trained: Trained, ledger: Ledger, is_live: bool) -> pd.DataFrame:
    inputs, cutoff = trained.inputs, trained.inputs.plan.cutoff
    latest, exclusions = last_contacts(inputs.contacts, ledger, cutoff), []
    if is_live:
        exclusions += [ledger.still_opted_out(), inputs.sample.cohorts.definition.already_decided(cutoff)]
    if trained.policy:
        recent = in_cooldown(latest, trained.policy.campaign, cutoff)
        exclusions.append(recent.dt.strftime("cooldown: last contact %Y-%m-%d").astype("str"))
    for why in filter(len, exclusions):
        rows["exclusion_reason"] = rows.exclusion_reason.fillna(rows.customer_id.map(why))
    return rows.assign(last_contacted_on=rows.customer_id.map(latest)) if len(latest) else rows


def _one_spelling(owners: pd.Series) -> pd.Series:
    """An owner whose name was typed in two letter cases is one person, with one limit."""
    names = sorted(owners.dropna().unique(), reverse=True)
    first = {name.casefold(): name for name in names}
    return owners.map({name: first[name.casefold()] for name in names}).astype("str") if names else owners


def _ranked(rows: pd.DataFrame) -> pd.DataFrame:
    keys = pa.Table.from_pandas(rows[["churn_probability", "customer_id"]], preserve_index=False)
    order = pc.sort_indices(keys, [("churn_probability", "descending"), ("customer_id", "ascending")])
    places = np.arange(len(rows))
    rows = rows.iloc[order.to_numpy()].reset_index(drop=True)
    return rows.assign(risk_rank=places + 1, risk_decile=places * 10 // len(rows) + 1)


def _actions(predictions: Predictions, allocation: Allocation) -> dict[str, object]:
    codes, ranks = predictions.is_excluded.astype(int), np.full(len(predictions.risk), np.nan)
    codes[allocation.contacts], codes[allocation.controls] = 2, 3
    ranks[allocation.contacts] = np.arange(1, len(allocation.contacts) + 1)
    return {
        "action": pd.Categorical.from_codes(codes, ["none", "excluded", "contact", "control"]),
        "contact_rank": ranks,
    }


def _name_value_as_reason(rows: pd.DataFrame, is_listed: pd.Series) -> None:
    """A caller who is given a safe customer should hear why."""
    risk = rows.churn_probability
    chosen = is_listed & (risk < risk.mean() * np.where(rows[REASONS[0]] == NO_SIGN, 1, 0.75))
    signs = rows.loc[chosen, REASONS[:-1]].replace(NO_SIGN, None)
    rows.loc[chosen, REASONS[1:]] = signs.to_numpy()
    rows.loc[chosen, REASONS[0]] = "listed for their value; their risk is below average"
