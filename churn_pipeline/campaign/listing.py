"""From scores to the list: ranks, exclusions, controls and limits."""

import hashlib
from datetime import date

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from churn_pipeline.campaign.policy import Policy


def ranked(scores: pd.DataFrame) -> pd.DataFrame:
    keys = pa.Table.from_pandas(scores[["churn_probability", "customer_id"]], preserve_index=False)
    order = pc.sort_indices(keys, [("churn_probability", "descending"), ("customer_id", "ascending")])
    places = np.arange(len(scores))
    scores = scores.iloc[order.to_numpy()].reset_index(drop=True)
    return scores.assign(risk_rank=places + 1, risk_decile=places * 10 // max(len(scores), 1) + 1)


def control_draw(customer_id: str, cutoff: date) -> float:
    """In [0, 1). Lists already made depend on this staying as it is."""
    return int.from_bytes(hashlib.sha256(f"control:{cutoff}:{customer_id}".encode()).digest()[:6]) / 2**48


def assign(scores: pd.DataFrame, cutoff: date, policy: Policy | None, held: pd.Series) -> pd.DataFrame:
    """`scores` are ranked, and `held` gives by customer id the side that an open window holds them to."""
    is_control = np.zeros(len(scores), bool)
    is_open = scores.exclusion_reason.isna().to_numpy()
    if policy:
        risk, value = scores.churn_probability.to_numpy(), scores.customer_value.to_numpy()
        profit = policy.profit(risk, value)
        scores = scores.assign(expected_loss=risk * value, expected_profit=profit)
        order = np.flatnonzero(is_open & (profit > 0))
        order = order[np.argsort(-profit[order], kind="stable")]
    else:
        order = np.flatnonzero(is_open)[: (scores.risk_decile == 1).sum()]

    ids = scores.customer_id.iloc[order]
    if policy and policy.campaign.control_share:
        is_control[order] = [control_draw(each, cutoff) < policy.campaign.control_share for each in ids.tolist()]
    sides = held.reindex(ids)
    is_control[order] = np.where(sides.isna(), is_control[order], sides == "control")
    if policy:
        order = order[policy.within_limits(risk[order], ~is_control[order])]

    contacts, controls = order[~is_control[order]], order[is_control[order]]
    actions, ranks = np.where(is_open, 0, 1), np.full(len(scores), np.nan)
    actions[contacts], ranks[contacts] = 2, np.arange(1, len(contacts) + 1)
    actions[controls if len(contacts) else []] = 3
    names = pd.Categorical.from_codes(actions, ["none", "excluded", "contact", "control"])
    return scores.assign(action=names, contact_rank=ranks)
