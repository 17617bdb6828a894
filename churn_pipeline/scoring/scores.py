"""Ranking the predicted base, making the list, and giving its reasons.

Only a shortlist comes into pandas: those who could be listed, and the riskiest tenth, who get reasons.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.allocation import Allocation, Predictions, make_list, tenth_of
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.engine import Query, render
from churn_pipeline.history.shards import Shard, split_by_shard
from churn_pipeline.model.reasons import NO_SIGN, REASONS
from churn_pipeline.model.validation import thinned
from churn_pipeline.parallel import Executor
from churn_pipeline.revenue.outlook import Forecast
from churn_pipeline.scoring.fitting import Trained
from churn_pipeline.scoring.offers import ListedOffers
from churn_pipeline.scoring.predictions import Predicted, Predictor, predictions_of
from churn_pipeline.scoring.scratch import Scratch


@dataclass(frozen=True)
class Scores:
    predicted: Predicted
    risks: np.ndarray  # everyone's, highest first
    rows: pd.DataFrame  # of `risk_scores`, for the shortlist
    allocation: Allocation
    held: pd.DataFrame  # by customer id, the earlier assignments that fixed an arm
    revenue: Forecast
    offers: ListedOffers | None

    def of_everyone(self) -> Query:
        return Query(render("scoring/risk_scores"), {"shortlist": self.rows, "customers": self.predicted.customers})


def score_base(trained: Trained, ledger: Ledger, is_live: bool, executor: Executor) -> Scores:
    """A backfill knows neither today's exclusions nor the recorded lists, so each of its lists is a first one."""
    plan, policy, forecaster = trained.inputs.plan, trained.policy, trained.inputs.forecaster
    ledger = ledger if is_live else Ledger()
    predictor = Predictor.of(trained, ledger, is_live)
    predicted = predictor.predict(executor)
    is_by_loss = bool(forecaster) and not policy
    customers, risks = _ranked(predicted.customers, _riskiest_first(predicted, trained.scratch, executor), is_by_loss)
    rows = customers.filter(customers["is_shortlisted"]).sort_by("risk_rank").to_pandas()
    if is_by_loss:
        rows = rows.sort_values("expected_loss", ascending=False, kind="stable")

    predictions = replace(predictions_of(rows, policy), others=len(risks) - len(rows))
    held = ledger.holds(plan.history.project.config.churn.window_at(plan.cutoff))
    allocation = make_list(predictions, policy, plan.cutoff, held)
    offers = ListedOffers.of(predictions, policy, allocation) if policy else None
    rows = rows.assign(**_actions(predictions, allocation), **offers.columns() if offers else {"offer": None})

    is_listed = rows.action.isin(["contact", "control"])
    wanted = ["customer_key", "position", "bucket", "offer", "churn_probability"]
    explained = rows.loc[(rows.risk_decile == 1) | is_listed, wanted]
    told = pd.concat(executor(predictor.explain, split_by_shard(explained, plan.history.shards)))
    rows[REASONS] = told[REASONS]
    if policy or forecaster:
        _name_value_as_reason(rows, is_listed, risks.mean())
    if offers:
        rows = rows.assign(offer=offers.names(offers.chosen), offer_reason=offers.reasons(told.segment))
    revenue = forecaster.forecast(predicted.outlooks) if forecaster else Forecast()
    return Scores(replace(predicted, customers=customers), risks, rows.sort_index(), allocation, held, revenue, offers)


def _riskiest_first(predicted: Predicted, scratch: Scratch, executor: Executor) -> np.ndarray:
    """The customers' positions. This is a sample sort: each job orders one range of the risks."""
    risks, shards = predicted.customers["churn_probability"], predicted.shards
    sample = risks.take(thinned(np.arange(len(risks))))
    edges = [np.inf, *np.quantile(sample, np.linspace(1, 0, len(shards) + 1)[1:-1]), -np.inf]
    return np.concatenate(executor(partial(_sorted_range, scratch, shards), list(pairwise(edges))))


def _sorted_range(scratch: Scratch, shards: list[Shard], edges: tuple[float, float]) -> np.ndarray:
    customers = scratch.read("customers", *shards).select(["churn_probability", "customer_id"])
    is_inside = pc.and_(pc.less_equal(customers[0], edges[0]), pc.greater(customers[0], edges[1]))
    own = customers.filter(is_inside)
    order = pc.sort_indices(own, [("churn_probability", "descending"), ("customer_id", "ascending")])
    return pc.indices_nonzero(is_inside).take(order).to_numpy()


def _ranked(customers: pa.Table, order: np.ndarray, is_by_loss: bool) -> tuple[pa.Table, np.ndarray]:
    """The customers with their ranks and `is_shortlisted`, and their risks in that order."""
    places = np.empty(len(order), "int64")
    places[order] = np.arange(len(order))
    deciles = (places * 10 // len(order) + 1).astype("int8")
    is_shortlisted, risks = deciles == 1, customers["churn_probability"].to_numpy()[order]
    if "is_contender" in customers.column_names:
        is_shortlisted |= customers["is_contender"].to_numpy()
    else:  # with no campaign, the list is the first tenth
        if is_by_loss:
            order = order[np.argsort(-customers["expected_loss"].to_numpy()[order], kind="stable")]
        is_free = customers["exclusion_reason"].is_null().to_numpy()
        is_shortlisted[order[is_free[order]][: tenth_of(len(order))]] = True
    for name, values in (("risk_rank", places + 1), ("risk_decile", deciles), ("is_shortlisted", is_shortlisted)):
        customers = customers.append_column(name, pa.array(values))
    return customers, risks


def _actions(predictions: Predictions, allocation: Allocation) -> dict[str, object]:
    codes, ranks = predictions.is_excluded.astype(int), np.full(len(predictions.risk), np.nan)
    codes[allocation.contacts], codes[allocation.controls] = 2, 3
    ranks[allocation.contacts] = np.arange(1, len(allocation.contacts) + 1)
    return {
        "action": pd.Categorical.from_codes(codes, ["none", "excluded", "contact", "control"]),
        "contact_rank": ranks,
    }


def _name_value_as_reason(rows: pd.DataFrame, is_listed: pd.Series, mean_risk: float) -> None:
    """A caller who is given a safe customer should hear why."""
    chosen = is_listed & (rows.churn_probability < mean_risk * np.where(rows[REASONS[0]] == NO_SIGN, 1, 0.75))
    signs = rows.loc[chosen, REASONS[:-1]].replace(NO_SIGN, None)
    rows.loc[chosen, REASONS[1:]] = signs.to_numpy()
    rows.loc[chosen, REASONS[0]] = "listed for their value; their risk is below average"
