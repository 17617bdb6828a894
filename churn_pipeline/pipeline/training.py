"""Training tables: labelled rows from closed windows, with screened features."""

from dataclasses import dataclass
from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.campaign.rules import customer_values, mentioned
from churn_pipeline.campaign.units import mixed_units
from churn_pipeline.dates import months_before
from churn_pipeline.errors import ChurnError, TooLittleHistory
from churn_pipeline.features.leaks import screened
from churn_pipeline.features.plan import FeaturePlan, plan_features
from churn_pipeline.history.cohort import ALL_DATA, Sample, active_base, choose_rows
from churn_pipeline.history.history import History
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.pipeline.contacts import contact_days, past_contacts

MIN_CUSTOMERS = 20  # churners, and stayers


@dataclass(frozen=True)
class Training:
    cutoff: date
    plan: FeaturePlan
    sample: Sample
    rows: pd.DataFrame
    features: pd.DataFrame


def screened_plan(history: History, cutoff: date, sample: Sample, executor: Executor = locally) -> FeaturePlan:
    return screened(plan_features(history, cutoff, sample.cutoffs, executor), sample.rows, executor)


def table_at(history: History, cutoff: date) -> tuple[pd.DataFrame, FeaturePlan]:
    """The active base with its features, and with labels from all the data."""
    history.require_reach(cutoff)
    plan = screened_plan(history, cutoff, choose_rows(history, cutoff))
    rows = active_base(history, cutoff, ALL_DATA).all_rows().sort_values("customer_id", ignore_index=True)
    keys = {
        "cutoff_date": pd.Series(cutoff, rows.index, "date32[pyarrow]"),
        "customer_id": rows.customer_id,
        "churned": rows.churned.astype("Int8"),
    }
    return pd.DataFrame(keys).join(plan.compute(rows, list(plan.features))), plan


def training_tables(history: History, cutoff: date, executor: Executor = locally) -> Training:
    history.require_reach(cutoff)
    project, contacts = history.project, past_contacts(history, cutoff)
    first_contact = contacts.contacted_at.min().date() if len(contacts) else date.max
    sample = choose_rows(history, cutoff, executor, first_contact)
    require_enough(history, cutoff, sample)
    plan = screened_plan(history, cutoff, sample, executor)

    rows = sample.rows.assign(contact_days=np.nan)
    if any(first_contact < window.ends for window in sample.windows):
        # A contacted stayer may turn out to count as a churner.
        rows = sample.at_one_rate(executor)
        rows = rows.assign(contact_days=contact_days(project, rows, contacts))
        rows = rows[sample.keeps(rows) | rows.contact_days.notna()]
    rows = rows.reset_index(drop=True)

    campaign = project.config.campaign
    for_value = mentioned(plan.everything, campaign and campaign.customer_value)
    if problems := list(mixed_units(history, cutoff, for_value)):
        raise ChurnError(*problems)
    features = plan.compute(rows, list(dict.fromkeys([*plan.features, *for_value])), executor)
    if campaign:
        rows["value"] = customer_values(plan, campaign, rows, features)
    features = features[list(plan.features)].copy()
    require_matching_ids(plan, rows, features)
    for source in history.of_kind("events"):
        # Before a feed began, its silence says nothing about a customer.
        is_before = rows.cutoff.to_numpy("datetime64[D]") <= np.datetime64(history.coverage[source.name].first_day)
        if is_before.any():
            own = [name for name, each in plan.features.items() if each.source == source.name]
            features.loc[is_before, own] = np.nan
    return Training(cutoff, plan, sample, rows, features)


def require_enough(history: History, cutoff: date, sample: Sample) -> None:
    churn = history.project.config.churn
    if not history.is_labelled and not sample.windows:
        first_day = history.coverage[churn.source].first_day
        months = next(n for n in range(1, 10_000) if churn.window_at(months_before(cutoff, n)).closes <= cutoff)
        had = f"starts on {first_day}, {(cutoff - first_day).days} days" if first_day < cutoff else "has no rows"
        raise TooLittleHistory(
            f"Too little history for the cutoff {cutoff}: source `{churn.source}` {had} before it. One closed "
            f"window of {churn.window} needs rows from before {months_before(cutoff, months)}, which is "
            f"{(cutoff - months_before(cutoff, months)).days + 1} days. Load more history or shorten `window`."
        )
    stayers, churners = (sample.rows.customer_key[sample.rows.churned == label].nunique() for label in (0, 1))
    if min(stayers, churners) < MIN_CUSTOMERS:
        count = len(sample.windows)
        where = (
            f"Source `{churn.source}` has"
            if history.is_labelled
            else f"The {count} closed window(s) before {cutoff} hold"
        )
        raise TooLittleHistory(
            f"{where} {churners:,} churners and {stayers:,} stayers, and a model needs at least {MIN_CUSTOMERS} "
            "of each. Check that the export includes customers who left, or load more history."
        )


def require_matching_ids(plan: FeaturePlan, rows: pd.DataFrame, features: pd.DataFrame) -> None:
    """A feed that is written with other ids would make everyone look idle, and the model would just ignore it."""
    history, newest = plan.history, rows.cutoff.max().date()
    for source in history.of_kind("events"):
        past_rows = sum(count for day, count in history.coverage[source.name].rows_by_day.items() if day < newest)
        if past_rows >= len(rows.customer_key.unique()) and not features[f"{source.key}_count_all"].any():
            raise ChurnError(
                f"None of the {past_rows:,} rows of source `{source.name}` belongs to a customer such as "
                f"{rows.customer_id[0]}. Name the column that holds those ids as `customer`, or remove the source."
            )
