"""The leak screen: it keeps out undated columns that alone nearly give the outcome away, and names them.

Honest predictors, however strong, leave some doubt in every large group of customers. A column that
was written after the outcome leaves none, so the tests here look for certainty rather than strength.
"""

from dataclasses import replace
from datetime import date
from itertools import combinations

import numpy as np
import pandas as pd

from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.features.feature import Feature
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import dated_columns, todays_values, versions_sql
from churn_pipeline.history.shards import Shard
from churn_pipeline.parallel import Executor, locally

SCREENED_CUSTOMERS = 30_000
FEW_ROWS = 50
OVERWRITTEN = "it changed between two runs, so it is not static. It is recorded from now on, and used later"


def screened(plan: FeaturePlan, rows: pd.DataFrame, executor: Executor = locally) -> FeaturePlan:
    """`rows` are the labelled training rows."""
    features = {name: each for name, each in plan.everything.items() if each.column and not each.column.is_trusted}
    if not features:
        return plan
    rows = rows[rows.bucket <= SCREENED_CUSTOMERS / max(rows.customer_key.nunique(), 1)]
    once_each = rows.sort_values(["sample_key", "customer_id"]).drop_duplicates("customer_key").index
    # Today's values give away the newest window most of all, and older ones would dilute that.
    newest = rows.index[rows.cutoff == rows.cutoff.max()]
    values = plan.compute(rows.loc[once_each.union(newest)], list(features), executor)
    reasons = {name: reason for name in features if (reason := names_rows(values[name][once_each]))}
    reasons |= {
        name: OVERWRITTEN
        for name, each in features.items()
        if each.is_undated and each.column and each.column.is_overwritten
    }
    undated = {name: each for name, each in features.items() if each.is_undated and name not in reasons}
    for chosen in [once_each] if len(newest) == len(rows) else [newest, once_each]:
        reasons |= screen_labels(values.loc[chosen, list(undated)], rows.churned[chosen])
    if plan.history.is_labelled:
        numbers = [name for name, each in undated.items() if each.unit == "number" and name not in reasons]
        # Of a date and a length of time, the date goes: in a table to be scored, its meaning has moved on.
        dates = [name for name in numbers if (column := undated[name].column) and column.kind == "time"]
        pairs = _screen_pairs(
            values.loc[once_each, list(dict.fromkeys(dates + numbers))], rows.churned[once_each], dates
        )
        reasons |= {
            name: f"with {features[other].label}, it shows when customers left" for name, other in pairs.items()
        }
    if undated and plan.history.project.config.churn.definition == "subscription":
        reasons |= screen_subscriptions(_latest_subscriptions(plan, undated), plan.cutoff)
    return replace(
        plan, left_out={features[name].theme: _sentence(features[name], why) for name, why in reasons.items()}
    )


def _sentence(feature: Feature, reason: str) -> str:
    assert feature.column
    return (
        f"Left out `{feature.column.name}` of `{feature.source}`: {reason}. "
        "If it is known before customers leave, list it under `trust`."
    )


def names_rows(values: pd.Series) -> str | None:
    values = values.dropna()
    distinct = values.nunique()
    if len(values) < FEW_ROWS or distinct < 0.8 * len(values):
        return None
    if not pd.api.types.is_numeric_dtype(values):
        return "nearly every customer has a different text"
    # Measured whole numbers this close together would repeat.
    expected_repeats = len(values) ** 2 / (2 * (values.max() - values.min()))
    is_counter = distinct == len(values) and expected_repeats >= 10 and (values % 1 == 0).all()
    return "it numbers the rows" if is_counter else None


def _latest_subscriptions(plan: FeaturePlan, features: dict[str, Feature]) -> pd.DataFrame:
    history, defining = plan.history, plan.history.defining
    by_source = {
        source.name: {
            name: each.column for name, each in features.items() if each.column and each.source == source.name
        }
        for source in history.sources.values()
    }
    dated = dated_columns(history.project.config, defining)
    own = {name: f"value_{dated.index(column) + 1}" for name, column in by_source[defining.name].items()}
    attributes = [
        (todays_values(source, list(columns.values())), {name: column.key for name, column in columns.items()})
        for source in history.of_kind("attributes")
        if (columns := by_source[source.name])
    ]
    versions = versions_sql(history.project, defining, Shard())
    starts = sum(rows for day, rows in history.coverage[defining.name].rows_by_day.items() if day < plan.cutoff)
    sql = render("features/latest_subscriptions", versions=versions, own=own, attributes=attributes)
    with connect(history.project) as db:
        return fetch(db, sql, {"cutoff": plan.cutoff, "share": min(1.0, SCREENED_CUSTOMERS / max(starts, 1))})


ENOUGH = 20  # outcomes needed before their absence or purity means anything
NEAR_PERFECT_AUC = 0.975
EXCEPTIONS = 0.01  # outcomes seen, as a share of those expected, that still count as none
MAX_CATEGORIES = 50
SAME_CLOCK = 0.85  # a correlation with a date; whole years of membership still reach it over a few years


def screen_labels(values: pd.DataFrame, churned: pd.Series) -> dict[str, str]:
    """The columns that give a label away, each with the reason."""
    label = churned.to_numpy(bool)
    if min(label.sum(), (~label).sum()) < ENOUGH:
        return {}
    found = {name: _gives_label_away(_comparable(values[name]), label) for name in values}
    return {str(name): reason for name, reason in found.items() if reason}


def _screen_pairs(values: pd.DataFrame, churned: pd.Series, dates: list[str]) -> dict[str, str]:
    """Columns that follow a later one exactly for stayers and not for churners, each with that other column.

    A start date and the months of membership do: they add up to today only for those who are still there.
    Other numbers must agree almost exactly, as usage that falls behind last year's is an honest sign.
    """
    label = churned.to_numpy(bool)
    if min(label.sum(), (~label).sum()) < ENOUGH:
        return {}
    stayers, found = values[~label], {}
    correlations = stayers.head(2000).corr().abs()
    for name, other in combinations(values.columns, 2):
        if name not in found and correlations.at[name, other] > (SAME_CLOCK if name in dates else 0.995):
            slope = stayers[name].cov(stayers[other]) / stayers[other].var()
            residuals = values[name] - slope * values[other]
            low, high = residuals[~label].quantile([0.01, 0.99])
            margin = 0.1 * (high - low) + 1e-6 * stayers[name].std()
            if ((residuals < low - margin) | (residuals > high + margin))[label].mean() >= 0.3:
                found[name] = other
    return found


def screen_subscriptions(frame: pd.DataFrame, cutoff: date) -> dict[str, str]:
    """The columns that show which subscriptions ended. `frame` has `_time`, `_end` and the columns."""
    moment = pd.Timestamp(cutoff)
    frame = frame[frame["_time"] < moment]
    ends = frame["_end"].where(frame["_end"] < moment)
    if ends.notna().sum() < ENOUGH:
        return {}
    ages = (ends.fillna(moment) - frame["_time"]).dt.days.to_numpy()
    expected = _expected_endings(ages, ends.notna().to_numpy())
    columns = frame.columns.drop(["_time", "_end"])
    found = {name: _gives_ending_away(_comparable(frame[name]), ends, expected, frame["_time"]) for name in columns}
    return {name: reason for name, reason in found.items() if reason}


def _comparable(values: pd.Series) -> pd.Series:
    if pd.api.types.is_numeric_dtype(values) or pd.api.types.is_datetime64_any_dtype(values):
        return values
    return values.astype("str").str.lower()


def _gives_label_away(values: pd.Series, churned: np.ndarray) -> str | None:
    blank = values.isna().to_numpy()
    agreement = (blank[churned].mean() + (~blank)[~churned].mean()) / 2
    if max(agreement, 1 - agreement) >= NEAR_PERFECT_AUC:
        return "whether it is blank nearly gives the outcome away"
    if reason := _certainty(blank, churned) or _certainty(~blank, churned):
        return f"whether it is blank gives the outcome away: {reason}"
    groups = pd.DataFrame({"value": values.to_numpy(), "churned": churned}).groupby("value").churned
    counts = groups.agg(["size", "sum"])
    if not pd.api.types.is_numeric_dtype(values) or len(counts) <= 10:
        # Ordering rare values by their own outcomes would make any column look perfect.
        common = counts[counts["size"] >= max(5, len(values) / 20 / MAX_CATEGORIES)]
        if len(counts) > MAX_CATEGORIES:
            common = common[common["size"] >= len(values) / MAX_CATEGORIES]
        counts = common.iloc[np.argsort((common["sum"] / common["size"]).to_numpy(), kind="stable")]
    churners, stayers = counts["sum"].to_numpy(float), (counts["size"] - counts["sum"]).to_numpy(float)
    pairs = churners.sum() * stayers.sum()
    if pairs >= 0.5 * churned.sum() * (~churned).sum():
        auc = (churners * (stayers.cumsum() - stayers / 2)).sum() / pairs
        if max(auc, 1 - auc) >= NEAR_PERFECT_AUC:
            return f"its values alone nearly give the outcome away (AUC {max(auc, 1 - auc):.3f})"
    for step in (1, -1):
        if reason := _certain_group(churners[::step].cumsum(), stayers[::step].cumsum(), churned):
            return f"its values give the outcome away: {reason}"
    return None


def _certainty(group: np.ndarray, churned: np.ndarray) -> str | None:
    return _certain_group(np.array([(group & churned).sum()]), np.array([(group & ~churned).sum()]), churned)


def _certain_group(churners: np.ndarray, stayers: np.ndarray, churned: np.ndarray) -> str | None:
    """Whether any of the groups with these counts is large and has one outcome only."""
    all_churners, all_stayers = churned.sum(), (~churned).sum()
    churner_share, stayer_share = churners / all_churners, stayers / all_stayers
    all_left = (churners >= max(2 * ENOUGH, 0.3 * all_churners)) & (stayers <= 0.002 * churners)
    all_left &= churner_share * all_stayers >= 2 * ENOUGH
    if all_left.any():
        return f"it singles out {churner_share[all_left].max():.0%} of the churners and nobody else"
    none_left = (stayer_share >= 0.6) & (churner_share <= 0.002) & (stayer_share * all_churners >= 2 * ENOUGH)
    if none_left.any():
        return f"it singles out {stayer_share[none_left].max():.0%} of the stayers and no churner"
    return None


def _expected_endings(ages: np.ndarray, ended: np.ndarray) -> np.ndarray:
    """Each subscription's cumulative hazard, so that a new plan is not expected to have endings yet."""
    at_risk = np.bincount(ages.clip(0))[::-1].cumsum()[::-1]
    return (np.bincount(ages.clip(0), weights=ended) / at_risk).cumsum()[ages.clip(0)]


def _gives_ending_away(values: pd.Series, ends: pd.Series, expected: np.ndarray, starts: pd.Series) -> str | None:
    ended = ends.notna().to_numpy()
    rows = pd.DataFrame({"value": values.to_numpy(), "ended": ended, "live": ~ended, "expected": expected})
    filled = rows.assign(value=np.where(values.isna(), "a blank", "having a value"))
    tables = [rows.dropna(), filled]
    for usual in values[ended].mode()[:1]:  # such as a price that is zeroed on cancelling
        tables.append(rows.assign(value=f"a value other than {usual}")[(values.notna() & (values != usual)).to_numpy()])
    for table in tables:
        groups = table.groupby("value").sum()
        never_ends = (groups.expected >= ENOUGH) & (groups.ended <= EXCEPTIONS * groups.expected)
        for value in groups.index[never_ends & (groups.live >= 0.15 * (~ended).sum())]:
            return f"{value} is common, yet no ended subscription has it"
    known = pd.DataFrame({"value": values, "end": ends.dt.floor("D"), "start": starts.dt.floor("D")})
    if _fixed_by(known[ended], "end") and not _fixed_by(known[ended], "start"):
        return "the end date fixes its value, so it was measured at the end"
    return None


def _fixed_by(rows: pd.DataFrame, day: str) -> bool:
    """Whether the values vary, but not among rows that share the day."""
    rows = rows.dropna()
    rows = rows[rows.duplicated(day, keep=False)]
    spare = len(rows) - rows[day].nunique()
    if spare < ENOUGH or rows.value.value_counts(normalize=True).iloc[0] > 0.5:
        return False
    return len(rows.drop_duplicates([day, "value"])) - rows[day].nunique() <= 0.02 * spare
