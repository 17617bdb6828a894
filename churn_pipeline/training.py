"""What a cutoff's models learn from, and the customers whom they score."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property, partial

import numpy as np
import pandas as pd

from churn_pipeline.dates import Window, months_before
from churn_pipeline.engine import connect, fetch
from churn_pipeline.errors import ChurnError, TooLittleHistory
from churn_pipeline.features.leaks import screened
from churn_pipeline.features.plan import FeaturePlan, plan_features
from churn_pipeline.history.cohort import ALL_DATA, Sample, active_base, choose_rows
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.parallel import Executor, locally

MIN_CUSTOMERS = 20  # churners, and stayers
RECENT_ROWS = 5000
MANY_SUMMARIES, KEPT_SUMMARIES, SCREENED_ROWS = 150, 40, 5000

# The columns of a training set's rows. Those with a default need not be given.
KEYS = ["customer_key", "customer_id", "cutoff", "bucket", "sample_key", "churned"]
DEFAULTS = {
    "weight": 1.0,  # how many customers, as they were observed, the row stands for
    "value": np.nan,  # of the customer at that cutoff
    "position": 0,  # in the backtest's table of costs
    "arm": None,  # in an experiment: the offer, or CONTROL
    "chance": np.nan,  # of that arm
    "stratum": None,  # rows that were drawn together
    "left_early": False,  # in an experiment: during the lead
    "exposure": 1.0,  # the share of that arm's effect that falls on this row
    "risk": np.nan,  # without contact, as predicted before the draw
    "contact_day": np.nan,  # outside an experiment: days from the cutoff to the first contact in the window
    "relative_risk": 1.0,  # the risk as the customer was treated, over the risk without contact
}
CONTROL = ""  # no offer can have this name


@dataclass(frozen=True)
class TrainingSet:
    """One row per customer and closed cutoff. `churned` is always what was observed."""

    rows: pd.DataFrame
    features: pd.DataFrame
    windows: list[Window]
    rates: tuple[float, float] = (1.0, 1.0)  # at which stayers and churners were sampled
    generated: frozenset[str] = frozenset()  # the features that may be pruned
    cutoff: date | None = None  # the one to be scored; by default, the day on which the newest window closed

    def __post_init__(self) -> None:
        if unknown := set(self.rows) - {*KEYS, *DEFAULTS}:
            raise TypeError(f"A training set has no columns {sorted(unknown)}")
        missing = {name: value for name, value in DEFAULTS.items() if name not in self.rows}
        object.__setattr__(self, "rows", self.rows.assign(**missing))

    def take(self, positions: np.ndarray) -> "TrainingSet":
        rows, features = (frame.iloc[positions].reset_index(drop=True) for frame in (self.rows, self.features))
        return replace(self, rows=rows, features=features)

    def recent(self) -> tuple[pd.DataFrame, np.ndarray]:
        """The features and buckets of a plain sample of the latest rows."""
        rows = self.rows
        is_recent = rows.cutoff.isin(sorted(rows.cutoff.unique())[-2:]) & (rows.sample_key < min(self.rates))
        positions = np.flatnonzero(is_recent if is_recent.any() else rows.cutoff.notna())
        positions = positions[:: len(positions) // RECENT_ROWS + 1]
        return self.features.iloc[positions], rows.bucket.to_numpy()[positions]


@dataclass(frozen=True)
class Base:
    """The customers to score: customer_key, customer_id, cutoff and bucket."""

    of_shard: Callable[[Shard], pd.DataFrame]
    size: int
    is_training_data: bool = False  # a labelled table's own stayers

    @cached_property
    def rows(self) -> pd.DataFrame:
        return self.of_shard(Shard())


def base_to_score(history: History, cutoff: date, executor: Executor = locally) -> Base:
    churn = history.project.config.churn
    if churn.score:
        of_shard = partial(_table_to_score, history, churn.score, cutoff)
        base = Base(of_shard, len(of_shard(Shard())))
    else:
        cohorts = active_base(history, cutoff, cutoff, executor)
        counts = cohorts.counts(executor, "true")
        has_blanks = churn.is_dated or counts.churned.isna().any()
        size = counts.row_count[counts.churned.isna() if has_blanks else counts.churned == 0].sum()
        condition = "churned is null" if has_blanks else "churned = 0"
        base = Base(partial(cohorts.rows, condition), int(size), not has_blanks)
    if not base.size:
        raise TooLittleHistory(f"Source `{churn.score or churn.source}` has no active customers at {cutoff}.")
    return base


def row_to_score(history: History, cutoff: date, customer_id: str) -> pd.DataFrame:
    """One customer's row of the base, or none."""
    if history.project.config.churn.is_dated:
        pair = pd.DataFrame({"customer_id": [customer_id], "cutoff": pd.Timestamp(cutoff)})
        return active_base(history, cutoff, cutoff).rows_among(pair)
    rows = base_to_score(history, cutoff).rows
    return rows[rows.customer_id == customer_id]


def _table_to_score(history: History, source: str, cutoff: date, shard: Shard) -> pd.DataFrame:
    sql = (
        "select distinct hash(_customer) as customer_key, _customer as customer_id, $1::timestamp as cutoff, "
        f"0.0::double as bucket from ({history.sources[source].sql}) where {shard.holds()} order by customer_key"
    )
    with connect(history.project) as db:
        return fetch(db, sql, [cutoff])


def screened_plan(history: History, cutoff: date, sample: Sample, executor: Executor = locally) -> FeaturePlan:
    return screened(plan_features(history, cutoff, sample.cutoffs, executor), sample.rows, executor)


def table_at(history: History, cutoff: date) -> tuple[pd.DataFrame, FeaturePlan]:
    """The active base with its features, and with labels from all the data."""
    history.require_reach(cutoff)
    plan = screened_plan(history, cutoff, choose_rows(history, cutoff))
    rows = active_base(history, cutoff, ALL_DATA).rows().sort_values("customer_id", ignore_index=True)
    keys = {
        "cutoff_date": pd.Series(cutoff, rows.index, "date32[pyarrow]"),
        "customer_id": rows.customer_id,
        "churned": rows.churned.astype("Int8"),
    }
    return pd.DataFrame(keys).join(plan.compute(rows, list(plan.features))), plan


def training_set(
    plan: FeaturePlan, sample: Sample, extra: Collection[str] = (), executor: Executor = locally
) -> tuple[TrainingSet, pd.DataFrame]:
    """The sample with its screened features, and beside it the `extra` features, which need not be screened."""
    rows = sample.rows
    weak = _weak_summaries(plan, rows, executor)
    used = {name: each for name, each in plan.features.items() if name not in weak}
    computed = plan.compute(rows, list(dict.fromkeys([*used, *extra])), executor)
    features = computed[list(used)]
    _require_matching_ids(plan, rows, features)
    blank_before_feeds(plan, rows, features)
    generated = frozenset(name for name, each in used.items() if each.source and not each.column and each.clarity <= 1)
    rows = rows.assign(weight=1 / np.where(rows.churned == 1, sample.rates[1], sample.rates[0]))
    return TrainingSet(rows, features, sample.windows, sample.rates, generated, plan.cutoff), computed[list(extra)]


def blank_before_feeds(plan: FeaturePlan, rows: pd.DataFrame, features: pd.DataFrame) -> None:
    """Before a feed began, its silence says nothing about a customer."""
    for source in plan.history.of_kind("events"):
        is_before = rows.cutoff.to_numpy("datetime64[D]") <= np.datetime64(plan.history.coverage[source.name].first_day)
        if is_before.any():
            features.loc[is_before, [name for name in features if plan.everything[name].source == source.name]] = np.nan


def slice_of(buckets: np.ndarray, count: int) -> np.ndarray:
    """Splits customers into `count` groups. It reads the later digits of a bucket, and their fold the first."""
    return ((buckets * 5000) % 1 * count).astype(int)


def is_chooser(buckets: np.ndarray) -> np.ndarray:
    """The half of customers whose held-out rows may steer choices. Every figure shown comes from the others."""
    return slice_of(buckets, 2) == 0


def _weak_summaries(plan: FeaturePlan, rows: pd.DataFrame, executor: Executor) -> set[str]:
    """Wide events give thousands. A sample ranks them by correlation with churn (sure independence screening)."""
    names = [name for name, each in plan.features.items() if each.is_summary]
    if len(names) <= MANY_SUMMARIES:
        return set()
    some = rows[is_chooser(rows.bucket.to_numpy())].sort_values(["sample_key", "customer_id"])
    some = some.drop_duplicates("customer_key").head(SCREENED_ROWS)
    ranks = plan.compute(some, names, executor).rank(pct=True).fillna(0).to_numpy()
    ranks, churned = ranks - ranks.mean(axis=0), some.churned.to_numpy(float)
    strengths = np.abs(ranks[churned == 1].sum(axis=0)) / (ranks.std(axis=0) + 1e-9)
    return {names[position] for position in np.argsort(-strengths.round(6), kind="stable")[KEPT_SUMMARIES:]}


def require_enough(history: History, cutoff: date, sample: Sample) -> None:
    churn = history.project.config.churn
    if churn.is_dated and not sample.windows:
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
        where = f"The {count} closed window(s) before {cutoff} hold" if count else f"Source `{churn.source}` has"
        raise TooLittleHistory(
            f"{where} {churners:,} churners and {stayers:,} stayers, and a model needs at least {MIN_CUSTOMERS} "
            "of each. Check that the export includes customers who left, or load more history."
        )


def _require_matching_ids(plan: FeaturePlan, rows: pd.DataFrame, features: pd.DataFrame) -> None:
    """A feed that is written with other ids would make everyone look idle, and the model would just ignore it."""
    history, newest = plan.history, rows.cutoff.max().date()
    for source in history.of_kind("events"):
        past_rows = sum(count for day, count in history.coverage[source.name].rows_by_day.items() if day < newest)
        if past_rows >= len(rows.customer_key.unique()) and not features[f"{source.key}_count_all"].any():
            raise ChurnError(
                f"None of the {past_rows:,} rows of source `{source.name}` belongs to a customer such as "
                f"{rows.customer_id[0]}. Name the column that holds those ids as `customer`, or remove the source."
            )
