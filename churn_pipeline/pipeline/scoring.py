"""Scoring the active base shard by shard, making the list, and giving its reasons."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import feather

from churn_pipeline.campaign.decided import already_decided
from churn_pipeline.campaign.listing import assign, ranked
from churn_pipeline.campaign.rules import customer_values, is_excluded, mentioned
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.files import replacing
from churn_pipeline.history.shards import Shard, split_by_shard
from churn_pipeline.model.model import Model
from churn_pipeline.model.reasons import NO_SIGN, REASONS, reasons
from churn_pipeline.parallel import Executor
from churn_pipeline.pipeline.contacts import cooling_down
from churn_pipeline.pipeline.fitting import Trained

DRIFT_ROWS = 20_000


def scoring_plan(plan: FeaturePlan, model: Model) -> tuple[FeaturePlan, list[str]]:
    """The plan for the customers to score, and the features that the model, reasons and rules need."""
    config = plan.history.project.config
    usual = [name for each in model.encoder.names if (name := plan.everything[each].usual) in plan.everything]
    rules = [config.campaign.customer_value, config.campaign.exclude_when] if config.campaign else []
    names = list(dict.fromkeys([*model.encoder.names, *filter(None, usual), *mentioned(plan.everything, *rules)]))
    return plan.reading(config.churn.score, names) if config.churn.score else plan, names


@dataclass(frozen=True)
class Scorer:
    """What a worker needs. Features wait in `scratch` until the list shows who needs reasons."""

    plan: FeaturePlan
    names: list[str]
    model: Model
    is_live: bool
    scratch: Path
    drift_share: float

    def score(self, job: tuple[Shard, pd.DataFrame]) -> tuple[pd.DataFrame, pd.DataFrame]:
        (shard, rows), campaign = job, self.plan.history.project.config.campaign
        features = self.plan.compute_shard(self.names, job)
        with replacing(self.scratch / f"{shard.index}.arrow") as draft:
            feather.write_feather(pa.Table.from_pandas(features, preserve_index=False), draft, "uncompressed")
        scores = rows[["customer_key", "customer_id", "bucket"]].assign(
            churn_probability=self.model.risk(features, rows.bucket.to_numpy()),
            position=np.arange(len(rows)),
            exclusion_reason=pd.Series(None, rows.index, "str"),
        )
        if campaign:
            scores["customer_value"] = customer_values(self.plan, campaign, rows, features)
        if campaign and campaign.exclude_when:
            excluded = is_excluded(self.plan, campaign.exclude_when, rows, features, self.is_live)
            scores.loc[excluded, "exclusion_reason"] = f"exclude_when: {campaign.exclude_when}"
        return scores, features[(rows.customer_key // 4096 % 10**6 < self.drift_share * 10**6).to_numpy()]

    def explain(self, job: tuple[Shard, pd.DataFrame]) -> pd.DataFrame:
        shard, rows = job
        table = feather.read_table(self.scratch / f"{shard.index}.arrow", memory_map=True)
        features = table.take(rows.position.to_numpy()).to_pandas().set_axis(rows.index)
        return reasons(self.model, self.plan.everything, features, rows.bucket.to_numpy())


def score_base(
    plan: FeaturePlan, trained: Trained, held: pd.Series, is_live: bool, scratch: Path, executor: Executor
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The rows of `risk_scores`, and the features of a sample of them."""
    history = plan.history
    scorer = Scorer(*scoring_plan(plan, trained.model), trained.model, is_live, scratch, DRIFT_ROWS / trained.base.size)
    scored = executor(scorer.score, split_by_shard(trained.base.rows, history.shards))
    scores, sample = (pd.concat(frames) for frames in zip(*scored, strict=True))
    decided = already_decided(history, plan.cutoff) if is_live else None
    for why in (decided, cooling_down(history, plan.cutoff, is_live)):
        if why is not None and len(why):
            scores["exclusion_reason"] = scores.exclusion_reason.fillna(scores.customer_id.map(why))
    scores = assign(ranked(scores), plan.cutoff, trained.policy, held)

    explained = scores[(scores.risk_decile == 1) | scores.action.isin(["contact", "control"])]
    jobs = split_by_shard(explained[["customer_key", "position", "bucket"]], history.shards)
    scores[REASONS] = pd.concat(executor(scorer.explain, jobs))
    if trained.policy:
        name_value_as_reason(scores)
    return scores, sample


def name_value_as_reason(scores: pd.DataFrame) -> None:
    """A caller who is given a safe customer should hear why."""
    risk = scores.churn_probability
    is_safe = risk < risk.mean() * np.where(scores[REASONS[0]] == NO_SIGN, 1, 0.75)
    chosen = is_safe & scores.action.isin(["contact", "control"])
    signs = scores.loc[chosen, REASONS[:-1]].replace(NO_SIGN, None)
    scores.loc[chosen, REASONS[1:]] = signs.to_numpy()
    scores.loc[chosen, REASONS[0]] = "listed for their value; their risk is below average"
