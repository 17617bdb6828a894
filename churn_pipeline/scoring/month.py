"""One scored cutoff, as the rows that it adds to the warehouse."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date
from typing import Any

import pandas as pd
import pyarrow as pa

from churn_pipeline.campaign.effect import controls_needed
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.config import Config
from churn_pipeline.engine import Query
from churn_pipeline.features.custom import feature_files
from churn_pipeline.files import code_version, digest
from churn_pipeline.history.history import History
from churn_pipeline.history.snapshots import snapshots
from churn_pipeline.model.model import Model
from churn_pipeline.model.store import library_versions
from churn_pipeline.model.threads import one_thread_each
from churn_pipeline.model.user_code import user_code_version
from churn_pipeline.money import whole_amount
from churn_pipeline.parallel import Executor, meanwhile
from churn_pipeline.scoring import diagnostics
from churn_pipeline.scoring.fitting import Trained
from churn_pipeline.scoring.scores import Scores, score_base
from churn_pipeline.scoring.skew import Skew, find_skew

PATIENCE_LISTS = 6
NOTABLE_SHARE = 0.2


@dataclass(frozen=True)
class Month:
    tables: dict[str, pd.DataFrame | pa.Table | Query]
    shared: dict[str, object]  # values that go into every table with a column of that name
    model: Model
    skew: Skew | None


def inputs_digest(history: History, ledger: Ledger, cutoff: date) -> str:
    """Of everything that a cutoff's model can depend on. Files that begin after it play no part."""
    project = history.project
    parts = [
        history.parts_before(source.key, cutoff) if source.key in history.streams else source.parts
        for source in history.sources.values()
    ]
    return digest(
        code_version(),
        library_versions(),
        cutoff,
        project.config.model_dump(include={"timezone", "churn", "sources", "campaign", "revenue", "model"}),
        [[part.fingerprint for part in own] for own in parts],
        [file.read_bytes() for file in feature_files(project)],
        user_code_version(project),
        [[each.path.name for each in snapshots(project, source, cutoff)] for source in history.sources.values()],
        [each.run_id for each in ledger.lists if each.counts and each.cutoff_date < cutoff],
    )


def score_month(trained: Trained, ledger: Ledger, run_id: str, is_live: bool, executor: Executor) -> Month:
    """Its largest tables lie in `trained.scratch`."""
    plan = trained.inputs.plan
    history, cutoff, churn = plan.history, plan.cutoff, plan.history.project.config.churn
    window, inputs = churn.window_at(cutoff), inputs_digest(history, ledger, cutoff)
    with one_thread_each(), meanwhile(lambda: diagnostics.tables(trained)) as diagnosed:
        scores = score_base(trained, ledger, is_live, executor)
        skew = find_skew(trained.model, plan.features, trained.inputs.training, scores.predicted.sample, scores.risks)
        tables: dict[str, Any] = {"drift": diagnostics.drift(trained, scores)} | diagnosed()

    notes = [*history.notes, *plan.left_out.values(), *trained.notes(), *scores.revenue.notes]
    if skew:
        notes.append(str(skew))
    if scores.offers:
        notes += scores.offers.notes(history.project.config.currency)
    totals = _totals(scores)
    if is_live:
        notes += _list_notes(scores, totals, ledger, cutoff, history.project.config)
    facts = totals | {"definition": churn.definition, "notes": notes, "inputs_digest": inputs}
    if churn.is_dated:
        facts |= {"window_starts": window.starts, "window_ends": window.ends, "window_closes": window.closes}

    tables |= trained.evidence | scores.revenue.tables | scores.predicted.tables
    tables |= {"risk_scores": scores.of_everyone(), "cutoffs": pd.DataFrame([facts | scores.revenue.totals])}
    if "renewals" in tables:
        tables["renewals"] = Query("from unsorted order by renewal_date, customer_id", {"unsorted": tables["renewals"]})
    if is_live:
        tables["lists"] = _assignments(scores, run_id, cutoff).assign(held_until=window.ends)
    shared = {"cutoff_date": cutoff, "model_id": f"{cutoff}-{inputs[:8]}", "run_id": run_id, "backfilled": not is_live}
    if scores.offers:
        tables |= scores.offers.tables()
    return Month(tables, shared, trained.model, skew)


def _assignments(scores: Scores, run_id: str, cutoff: date) -> pd.DataFrame:
    listed = scores.rows[scores.rows.action.isin(["contact", "control"])]
    held = scores.held.reindex(listed.customer_id).set_axis(listed.index)
    share = held.control_share.fillna(pd.Series(scores.allocation.control_share))
    columns = ["customer_id", "action", "contact_rank", "churn_probability", "customer_value", "expected_profit"]
    terms = scores.offers.terms(listed.index.to_numpy()) if scores.offers else {}
    return listed.filter([*columns, "offer", "owner"]).assign(
        **terms,
        control_share=share,
        chance=share.where(listed.action == "control", 1 - share),
        drawn_by=held.drawn_by.fillna(run_id),
        is_carried_over=held.cutoff < pd.Timestamp(cutoff),
    )


def _totals(scores: Scores) -> dict[str, object]:
    count, why = len(scores.risks), scores.predicted.customers["exclusion_reason"]
    totals: dict[str, object] = {
        "active_count": count,
        "expected_churners": scores.risks.sum(),
        "contact_count": len(scores.allocation.contacts),
        "control_count": len(scores.allocation.controls),
        "excluded_count": count - why.null_count,
    }
    return totals | (scores.offers.totals() if scores.offers else {})


def _list_notes(scores: Scores, totals: dict[str, Any], ledger: Ledger, cutoff: date, config: Config) -> Iterator[str]:
    rows, earlier = scores.rows, ledger.assignments
    contacts, controls = rows[rows.action == "contact"], len(scores.allocation.controls)
    sent = set(earlier.customer_id[(earlier.cutoff == pd.Timestamp(cutoff)) & (earlier.action == "contact")])
    if sent and sent != (listed := set(contacts.customer_id)):
        yield (
            f"This list follows one that has gone out: {len(listed - sent):,} customers are new and "
            f"{len(sent - listed):,} are gone. Both count in the results, unless you `churn withdraw` one."
        )
    if scores.offers and (last := ledger.before_change(config.churn, cutoff)):
        yield (
            f"The window or lead has changed since the list of {last.cutoff_date}, so forecasts do not compare. "
            "Earlier lists keep their results, but no longer teach the save rate. Check that the assumed rate is the "
            "share saved over the whole new window: it is lower if an offer wears off sooner."
        )
    if not scores.offers or contacts.empty:
        return
    is_cooling = rows.exclusion_reason.str.startswith("cooldown", na=False)
    missed = rows.expected_profit[is_cooling & (rows.expected_profit > contacts.expected_profit.quantile(0.9))]
    if tested := scores.allocation.test_count:
        yield (
            f"At the save rate seen so far, few contacts pay. {tested:,} on the list are a test, so that the rate can "
            "still be corrected. With control_share = 0 there is no test."
        )
    elif missed.sum() > NOTABLE_SHARE * contacts.expected_profit.sum():
        yield (
            f"The cooldown holds back {len(missed):,} customers who would be in the list's top tenth, with a "
            f"forecast profit of {whole_amount(missed.sum(), config.currency)}. "
            "`latest_risk_scores` has their `exclusion_reason`."
        )
    if config.churn.is_dated and controls and (rate := totals["save_rate"]) > 0 and not totals["save_rate_is_measured"]:
        needed = controls_needed(contacts.churn_probability.mean(), rate, controls / len(contacts))
        if (lists := math.ceil(needed / controls)) > PATIENCE_LISTS:
            yield (
                f"With {controls:,} controls a list, it can take {lists:,} lists to show a {rate:.0%} "
                "save rate. A larger control_share shows it sooner."
            )
