"""Scoring the active base shard by shard, making the list, and giving its reasons."""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import feather

from churn_pipeline.campaign.allocation import Allocation, Predictions, make_list
from churn_pipeline.campaign.contacts import cooling_down
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.campaign.rules import customer_values, is_excluded, mentioned
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.files import replacing
from churn_pipeline.history.shards import Shard, split_by_shard
from churn_pipeline.model.model import Model
from churn_pipeline.model.reasons import NO_SIGN, REASONS, reasons
from churn_pipeline.parallel import Executor
from churn_pipeline.revenue.forecast import Forecast, Forecaster, Outlook
from churn_pipeline.scoring.fitting import Trained

DRIFT_ROWS = 20_000


@dataclass(frozen=True)
class Scores:
    rows: pd.DataFrame  # of `risk_scores`
    allocation: Allocation
    held: pd.DataFrame  # by customer id, the earlier assignments that fixed an arm
    sample: pd.DataFrame  # the features of some of the rows
    revenue: Forecast


def scoring_plan(plan: FeaturePlan, model: Model, more: Sequence[str] = ()) -> tuple[FeaturePlan, list[str]]:
    """The plan for the customers to score, and the features that the model, reasons and rules need."""
    config = plan.history.project.config
    usual = [name for each in model.encoder.names if (name := plan.everything[each].usual) in plan.everything]
    rules = [config.campaign.customer_value, config.campaign.exclude_when] if config.campaign else []
    names = list(
        dict.fromkeys([*model.encoder.names, *filter(None, usual), *more, *mentioned(plan.everything, *rules)])
    )
    return plan.reading(config.churn.score, names) if config.churn.score else plan, names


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

    def score(self, job: tuple[Shard, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame, Outlook | None]:
        (shard, rows), campaign = job, self.plan.history.project.config.campaign
        features = self.plan.compute_shard(self.names, job)
        with replacing(self.scratch / f"{shard.index}.arrow") as unfinished:
            feather.write_feather(pa.Table.from_pandas(features, preserve_index=False), unfinished, "uncompressed")
        scores = rows[["customer_key", "customer_id", "bucket"]].assign(
            churn_probability=self.model.risk(features, rows.bucket.to_numpy()),
            customer_value=customer_values(self.plan, campaign, rows, features) if campaign else np.nan,
            position=np.arange(len(rows)),
            exclusion_reason=pd.Series(None, rows.index, "str"),
        )
        outlook = None
        if self.forecaster:
            outlook = self.forecaster.outlook(shard, rows, features, scores.churn_probability.to_numpy())
            is_given = campaign and campaign.customer_value is not None
            scores = scores.assign(**outlook.customers.drop(columns=["customer_value"] if is_given else []))
        if campaign and campaign.exclude_when:
            excluded = is_excluded(self.plan, campaign.exclude_when, rows, features, self.is_live)
            scores.loc[excluded, "exclusion_reason"] = f"exclude_when: {campaign.exclude_when}"
        return scores, features[(rows.customer_key // 4096 % 10**6 < self.drift_share * 10**6).to_numpy()], outlook

    def explain(self, job: tuple[Shard, pd.DataFrame]) -> pd.DataFrame:
        shard, rows = job
        table = feather.read_table(self.scratch / f"{shard.index}.arrow", memory_map=True)
        features = table.take(rows.position.to_numpy()).to_pandas().set_axis(rows.index)
        return reasons(self.model, self.plan.everything, features, rows.bucket.to_numpy())


def score_base(trained: Trained, ledger: Ledger, is_live: bool, executor: Executor) -> Scores:
    """A backfill knows neither today's exclusions nor the recorded lists, so each of its lists is a first one."""
    plan, base = trained.inputs.plan, trained.inputs.base
    history, project, ledger = plan.history, plan.history.project, ledger if is_live else Ledger()
    with tempfile.TemporaryDirectory(dir=project.cache / "spill") as scratch:
        Path(scratch).chmod(project.cache.stat().st_mode)  # workers write here too
        drift_share, forecaster = DRIFT_ROWS / base.size, trained.inputs.forecaster
        needed = scoring_plan(plan, trained.model, forecaster.names if forecaster else ())
        scorer = _Scorer(*needed, trained.model, is_live, Path(scratch), drift_share, forecaster)
        *frames, outlooks = zip(*executor(scorer.score, split_by_shard(base.rows, history.shards)), strict=True)
        rows, sample = map(pd.concat, frames)
        exclusions = [cooling_down(history, ledger, plan.cutoff)]
        if is_live:
            exclusions.insert(0, trained.inputs.sample.cohorts.definition.already_decided(plan.cutoff))
        for why in filter(len, exclusions):
            rows["exclusion_reason"] = rows.exclusion_reason.fillna(rows.customer_id.map(why))

        rows, held = _ranked(rows), ledger.holds(project.config.churn.window_at(plan.cutoff))
        if forecaster and not trained.policy:  # the list is the first tenth
            rows = rows.iloc[np.argsort(-(rows.churn_probability * rows.customer_value).to_numpy(), kind="stable")]
        risk, value = rows.churn_probability.to_numpy(), rows.customer_value.to_numpy()
        predictions = Predictions(rows.customer_id, risk, value, rows.exclusion_reason.notna().to_numpy())
        allocation = make_list(predictions, trained.policy, plan.cutoff, held.action)
        rows = rows.assign(**_actions(predictions, allocation), expected_loss=risk * value)
        if trained.policy:
            rows["expected_profit"] = trained.policy.profit(risk, value)

        is_listed = rows.action.isin(["contact", "control"])
        explained = rows.loc[(rows.risk_decile == 1) | is_listed, ["customer_key", "position", "bucket"]]
        rows[REASONS] = pd.concat(executor(scorer.explain, split_by_shard(explained, history.shards)))
    if trained.policy or forecaster:
        _name_value_as_reason(rows, is_listed)
    revenue = forecaster.forecast(outlooks) if forecaster else Forecast()
    rows = rows.drop(columns=["customer_key", "position", "bucket"]).sort_index()
    return Scores(rows, allocation, held, sample, revenue)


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
