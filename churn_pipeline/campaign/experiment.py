"""Random draws, from the product's own lists and from logs, with the features before each and the outcome after."""

import math
from collections.abc import Iterator
from datetime import date

import numpy as np
import pandas as pd
from scipy.special import ndtri

from churn_pipeline.campaign.effect import Contrast, centred_arms
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.config import ONLY_OFFER, Campaign
from churn_pipeline.dates import days_into_month
from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.errors import ChurnError
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.cohort import Cohorts
from churn_pipeline.history.history import History
from churn_pipeline.model.learner import Encoder
from churn_pipeline.parallel import Executor
from churn_pipeline.sources.source import Source
from churn_pipeline.training import CONTROL, TrainingSet

FALSE_ALARM = 1e-4  # the chance that a truly random draw is called unbalanced
BALANCE_ROWS = 25_000
COSTS = {"contact_cost", "offer_cost", "offer_paid"}
DRAW = ["customer_id", "cutoff", "stratum", "arm", "chance"]


def logged(history: History, source: Source, cutoff: date) -> pd.DataFrame:
    """customer_id, contacted_at, arm and chance, for the rows known by the cutoff. `arm` is blank outside a draw."""
    config, parts = source.config, [part.sql for part in source.parts]
    terms = {"is_log": config.kind == "contacts", "has_arms": config.offer, "has_chance": config.chance}
    with connect(history.project) as db:
        rows = fetch(db, render("history/draws", parts=parts, arrives_late=config.known_at, **terms), [cutoff])
        values = fetch(db, f"select distinct trim(_offer) as arm from ({source.sql})").arm if config.offer else []
    if config.control is None:
        return rows.assign(arm=pd.Series(dtype="str"))
    control, known = str(config.control).strip().casefold(), sorted(pd.Series(values).dropna())
    if any(known) and control not in map(str.casefold, known):
        raise ChurnError(
            f'sources.{source.name}.control is "{config.control}", but the column `{config.offer}` holds only '
            f"{', '.join(known[:8])}. Name the value of those who were left alone."
        )
    arms = rows.arm.astype("str")
    if config.chance and (wrong := arms.notna() & ~rows.chance.between(0, 1, "right")).any():
        raise ChurnError(
            f"Source `{source.name}`: {wrong.sum():,} rows with an arm have a `{config.chance}` that is blank, or not "
            "above 0 and at most 1. Correct them, or remove `chance` to use each arm's share of its day's draw."
        )
    # Whoever was sure of their arm, or had no hold-out that month, was in no test.
    is_control, is_sure = arms.str.casefold() == control, rows.chance == 1
    is_tested = ~is_sure & (is_control & ~is_sure).groupby(rows.contacted_at.dt.to_period("M")).transform("any")
    arms = _as_offers(arms.mask(is_control, CONTROL).where(is_tested), history.project.config.campaign)
    return rows.assign(arm=arms)[is_tested | ~is_control]


def _as_offers(arms: pd.Series, campaign: Campaign | None) -> pd.Series:
    """Arms under the names of today's offers, in any letter case. An offer with no name stands for every arm."""
    names = list(campaign.all_offers) if campaign else []
    # Lists from before offers had names made the one that still has the campaign's own costs.
    heirs = [name for name, each in campaign.offers.items() if not each.model_fields_set & COSTS] if campaign else []
    heirs = names if len(names) == 1 else heirs
    known = ({ONLY_OFFER: heirs[0]} if len(heirs) == 1 else {}) | {name.casefold(): name for name in names}
    found = [arm for arm in arms.dropna().unique() if arm != CONTROL]
    is_unnamed = bool(campaign and not campaign.offers)
    renamed = {arm: ONLY_OFFER if is_unnamed else known.get(arm.casefold(), arm.casefold()) for arm in found}
    return arms.map(renamed | {CONTROL: CONTROL}).astype("str")


def as_experiment(assigned: pd.DataFrame) -> pd.DataFrame:
    """Assignments, with the columns that a `Contrast` reads. Only rows drawn at one chance compare.

    A customer's offer is settled before their side is drawn, so each offer has controls of its own.
    """
    is_control, offer = assigned.action == "control", assigned.offer.fillna(ONLY_OFFER)
    return assigned.assign(
        arm=offer.mask(is_control, CONTROL),
        chance=assigned.control_share.where(is_control, 1 - assigned.control_share),
        stratum=assigned.run_id + " " + offer + " " + assigned.control_share.astype("category").astype("str"),
        risk=assigned.churn_probability,
    )


def own_draws(history: History, ledger: Ledger, cutoff: date) -> pd.DataFrame:
    config = history.project.config
    drawn = as_experiment(ledger.randomised(config.churn, cutoff))[[*DRAW, "risk"]]
    drawn = drawn[(drawn.cutoff.dt.day == cutoff.day) & config.churn.is_dated]
    return drawn.assign(arm=_as_offers(drawn.arm, config.campaign))


def experiment_of(
    plan: FeaturePlan, own: pd.DataFrame, logs: dict[str, pd.DataFrame], executor: Executor
) -> tuple[TrainingSet | None, dict[str, str]]:
    """The draws whose windows have closed, and why a log was not taken to be random, by its name.

    Draws beyond the row limit, or of customers who left during the lead, come last. They count for an offer's
    average, and have no features.
    """
    history, draws = plan.history, [own.assign(drawn_on=own.cutoff, log=None)]
    draws += [_log_draws(plan, name, rows).assign(log=name) for name, rows in logs.items() if rows.arm.notna().any()]
    given = pd.concat(draws, ignore_index=True).drop_duplicates(["customer_id", "cutoff"])
    if not (observed := list(_with_outcomes(history, given, plan.cutoff))):
        return None, {}
    rows = Contrast.of(pd.concat(observed, ignore_index=True)).rows
    if rows.empty:
        return None, {}
    rows = rows.sort_values(["left_early", "sample_key", "cutoff", "customer_id"], ignore_index=True)
    described = rows[~rows.left_early][: history.project.config.model.max_training_rows // 2]
    features = plan.compute(described, list(plan.features), executor)
    faults = {
        str(name): f"Source `{name}` is not taken as a random test: its arms differ before the draw, in {label}."
        for name, of_log in described.groupby("log").head(BALANCE_ROWS).groupby("log")
        if (label := _unbalanced(plan, of_log, features.loc[of_log.index]))
    }
    rows = rows[~rows.log.isin(list(faults))].drop(columns=["log", "drawn_on"])
    features = features[features.index.isin(rows.index)].reset_index(drop=True)
    return TrainingSet(rows.reset_index(drop=True), features, []) if len(features) else None, faults


def _log_draws(plan: FeaturePlan, name: str, rows: pd.DataFrame) -> pd.DataFrame:
    """Each customer's first draw in each stretch as long as the window, so that no leaver is counted twice."""
    rows = rows[rows.arm.notna()].sort_values(["contacted_at", "customer_id", "arm"])
    offset, day = pd.Timedelta(days=days_into_month(plan.cutoff)), rows.contacted_at.dt.normalize()
    months = (day - offset).dt.to_period("M")
    window = plan.history.project.config.churn.window_at(plan.cutoff)
    stretch = months.astype("int64") // max(1, round((window.ends - window.cutoff).days / 30.4))
    rows = rows.assign(drawn_on=day, cutoff=(months.dt.start_time + offset).astype(day.dtype))
    rows = rows[~rows.assign(stretch=stretch).duplicated(["customer_id", "stretch"])]
    # With no chances given, only those drawn on one day are known to have had the same.
    drawn_together = rows.drawn_on if rows.chance.isna().all() else rows.cutoff
    strata = drawn_together.map({each: f"{name} {each}" for each in drawn_together.unique()})
    return rows.assign(stratum=strata, chance=rows.chance.fillna(1))[[*DRAW, "drawn_on"]]


def _with_outcomes(history: History, draws: pd.DataFrame, cutoff: date) -> Iterator[pd.DataFrame]:
    """A draw's window starts from its own day, as a list's does from its cutoff."""
    churn = history.project.config.churn
    for _, drawn in draws.groupby(draws.drawn_on.dt.day):
        windows = [churn.window_at(each.date()) for each in sorted(drawn.drawn_on.unique())]
        if windows := [each for each in windows if each.closes <= cutoff or not churn.is_dated]:
            active = Cohorts.of(history, windows, cutoff).rows_among(drawn.assign(cutoff=drawn.drawn_on))
            left_early = active.churned.isna() & bool(churn.lead)
            active = active.assign(churned=active.churned.mask(left_early, 1), left_early=left_early)
            yield active.rename(columns={"cutoff": "drawn_on"}).merge(drawn)


def _unbalanced(plan: FeaturePlan, rows: pd.DataFrame, features: pd.DataFrame) -> str | None:
    """The feature in which the arms differ most, if that is beyond chance: score tests, with Bonferroni's bound."""
    encoder = Encoder.fit(features)
    centred, weight = centred_arms(rows, sorted(set(rows.arm)))
    centred = centred * weight[:, None]
    strata, customers = pd.factorize(rows.stratum)[0], pd.factorize(rows.customer_id)[0]
    scores = []
    for name, values, codes in zip(encoder.names, encoder.matrix(features).T, encoder.category_counts, strict=True):
        columns = [values == code for code in range(codes)] or [pd.Series(values).rank().fillna(0).to_numpy()]
        for column in columns:
            moved = column - (np.bincount(strata, column) / np.bincount(strata))[strata]
            for arm in centred.T:
                sums = np.bincount(customers, moved * arm)  # a customer may keep their arm from draw to draw
                variance = max(sums @ sums, np.mean(arm**2) * (moved @ moved), 1e-9)
                scores.append((abs(sums.sum()) / math.sqrt(variance), name))
    worst, name = max(scores, default=(0, ""))
    return plan.features[name].label if worst > -ndtri(FALSE_ALARM / 2 / max(len(scores), 1)) else None
