"""Revenue for one cutoff: learning its model, each customer's outlook, and the tables that add them up."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import add

import numpy as np
import pandas as pd
import pyarrow as pa

from churn_pipeline.config import Revenue
from churn_pipeline.dates import months_before
from churn_pipeline.errors import TooLittleHistory
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.history.asof import current_rows
from churn_pipeline.history.history import History
from churn_pipeline.history.shards import Shard
from churn_pipeline.model.learner import Encoder, slots
from churn_pipeline.model.threads import on_all_cores, one_thread_each
from churn_pipeline.parallel import Executor, locally
from churn_pipeline.revenue.accounts import CAVEAT, Accounts, require_amounts
from churn_pipeline.revenue.curves import Curves, Customers, RevenueModel
from churn_pipeline.revenue.hazard import HazardModel, fit_hazards, step_count
from churn_pipeline.revenue.outlook import Forecast, Forecaster, Outlook, blank_notes
from churn_pipeline.revenue.past import Landmarks, Past, cohort_retention, read_past
from churn_pipeline.revenue.regression import strongest
from churn_pipeline.revenue.spend import fit_spend
from churn_pipeline.training import TrainingSet, blank_before_feeds

DRAWS = 4000
INTERVAL = (0.05, 0.95)
BATCH_ROWS = 4096  # with all their months, they stay in the processor's cache
GRAIN = 2.0**-22  # of a usual amount
TENURE_BANDS = {"under 3 months": 3, "3 to 11 months": 12, "12 to 35 months": 36, "3 years or more": np.inf}
MAX_FEATURES, SCREENED_ROWS = 12, 20_000
SEGMENTED_CATEGORIES = 3
FEW_CHANGES = 0.002  # of customer-months
CONTRACT_THEMES = ("anniversary", "ending")  # the hazard model knows these for each month, not just for the cutoff


@dataclass(frozen=True)
class _Undated:
    """A label says nothing about when customers leave, so each is worth their amount over the whole horizon."""

    config: Revenue
    history: History
    names: list[str] = field(default_factory=list)

    def amounts(self, name: str, rows: pd.DataFrame) -> np.ndarray:
        source = self.history.sources[name]
        assert source.amount
        found = current_rows(self.history.project, rows.customer_id, {"amount": (source, source.amount)}, one_each=True)
        return found.amount.to_numpy(float, na_value=np.nan)

    def values(self, training: TrainingSet, executor: Executor) -> np.ndarray:
        return self._worth(self.amounts(self.history.defining.name, training.rows))

    def outlook(self, shard: Shard, rows: pd.DataFrame, features: pd.DataFrame, risk: np.ndarray) -> Outlook:
        churn = self.history.project.config.churn
        amounts = self.amounts(churn.score or churn.source, rows)
        return Outlook(pd.DataFrame({"customer_value": self._worth(amounts)}, rows.index), int(np.isnan(amounts).sum()))

    def forecast(self, outlooks: Sequence[Outlook]) -> Forecast:
        note = (
            f"A label has no date, so revenue is not forecast. A customer is worth {self.config.horizon} of `amount`."
        )
        return Forecast({}, {"revenue_amount": self.config.amount}, [note, *blank_notes(outlooks)])

    def _worth(self, amounts: np.ndarray) -> np.ndarray:
        return self.config.margin * self.config.horizon.months * np.nan_to_num(amounts).clip(0)


@dataclass(frozen=True)
class _Dated:
    config: Revenue
    accounts: Accounts
    encoder: Encoder
    labels: dict[str, str]  # of the features that make segments
    model: RevenueModel
    cohorts: pd.DataFrame
    caveats: list[str]
    unit: float  # a power of two near a customer's usual month

    @property
    def names(self) -> list[str]:
        return self.encoder.names

    def values(self, training: TrainingSet, executor: Executor) -> np.ndarray:
        customers = Customers.of(self.accounts.at(training.rows, executor), self.encoder.matrix(training.features))
        return np.concatenate(on_all_cores(lambda own: self._value(self.model.curves(own)), _batches(customers)))

    def outlook(self, shard: Shard, rows: pd.DataFrame, features: pd.DataFrame, risk: np.ndarray) -> Outlook:
        accounts = self.accounts.at(rows)
        customers = Customers.of(accounts, self.encoder.matrix(features), risk)
        each, months = zip(*on_all_cores(self._summed, _batches(customers)), strict=True)
        own = {name: np.concatenate([batch[name] for batch in each]) for name in each[0]}
        curves = {name: _as_lists(own.pop(name)) for name in ("revenue", "retention") if name in own}
        tables = {
            "revenue_curves": pd.DataFrame({"customer_id": rows.customer_id.array, **curves}),
            "revenue_segments": pd.concat(self._segments(customers, own["expected_revenue"], own.pop("at_risk"))),
        }
        if isinstance(self.model, HazardModel):
            ends = self.accounts.stated_renewals(rows)
            if ends is None and self.model.knows_ends:
                ends = self.accounts.known_ends(rows, shard)
            if ends is not None:
                tables["renewals"] = self._renewals(self.model, ends, rows, customers)
        blank_count = int(accounts.amount.isna().sum()) if "amount" in accounts else 0
        totals = pd.DataFrame({name: sum(batch[name] for batch in months) for name in months[0]})
        return Outlook(pd.DataFrame(own, rows.index), blank_count, totals, tables, len(tables.get("renewals", [])) > 0)

    def forecast(self, outlooks: Sequence[Outlook]) -> Forecast:
        months = reduce(add, (each.months for each in outlooks))
        paths = self._paths(months)
        low, high = np.quantile(paths, INTERVAL, axis=0)
        starts = [months_before(self.accounts.cutoff, -step) for step in range(len(months))]
        tables = {name: pd.concat(each.tables[name] for each in outlooks) for name in outlooks[0].tables}
        tables |= {
            "revenue_forecast": months[["customer_count", "revenue", "revenue_at_risk"]].assign(
                month=starts, revenue_low=np.fmin(low, months.revenue), revenue_high=np.fmax(high, months.revenue)
            ),
            "revenue_segments": tables["revenue_segments"]
            .groupby(["position", "label", "segment"])
            .sum()
            .reset_index(),
            "cohort_retention": self.cohorts,
        }
        totals = {"revenue_amount": self.config.amount, "expected_revenue": months.revenue.sum()}
        totals["expected_revenue_low"], totals["expected_revenue_high"] = np.quantile(paths.sum(axis=1), INTERVAL)
        notes, column = [*blank_notes(outlooks), *self.caveats], self.accounts.likely_renewal_column
        if column and not (
            self.accounts.rollup or self.config.renews_on or any(each.has_renewals for each in outlooks)
        ):
            notes.append(
                f'`renewals` is empty. If "{column}" says when each renews, set renews_on = "{column}" under [revenue].'
            )
        return Forecast(tables, totals, notes)

    def _paths(self, months: pd.DataFrame) -> np.ndarray:
        """What total revenue may turn out to be, by draw and month."""
        random, revenue = np.random.default_rng(0), months.revenue.to_numpy().clip(1e-9)
        # One draw of luck serves all months, which can only widen the interval of their sum.
        luck = random.standard_normal((DRAWS, 1)) * (np.sqrt(months.variance.to_numpy()) / revenue + GRAIN)
        return revenue * np.exp(self.model.errors(months, DRAWS, random) + luck.clip(-3, 3))

    def _value(self, curves: Curves) -> np.ndarray:
        return self.config.margin * curves.at_stake.sum(axis=1)

    def _summed(self, customers: Customers) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
        """By customer, and by month."""
        curves = self.model.curves(customers)
        at_risk = customers.risk[:, None] * curves.at_stake
        each = {
            "expected_revenue": curves.revenue.sum(axis=1),
            "customer_value": self._value(curves),
            "at_risk": at_risk.sum(axis=1),
            "revenue": curves.revenue.astype("float32"),
        }
        if curves.staying is not None:
            each |= {"retention_probability": curves.staying[:, -1], "retention": curves.staying.astype("float32")}
        money = {"revenue": curves.revenue, "revenue_at_risk": at_risk, **curves.parts}
        totals = {name: _in_grains(values, self.unit) for name, values in money.items()}
        totals |= {
            "customer_count": _in_grains(curves.paying, 1),
            "variance": _in_grains(curves.variance, (16 * self.unit) ** 2),
        }
        return each, {name: values.sum(axis=0) for name, values in totals.items()}

    def _segments(self, customers: Customers, revenue: np.ndarray, at_risk: np.ndarray) -> Iterator[pd.DataFrame]:
        bands = np.searchsorted(list(TENURE_BANDS.values()), np.nan_to_num(customers["tenure_months"]), side="right")
        splits = {"time as a customer": (bands, list(TENURE_BANDS))}
        for name, label in self.labels.items():
            values = [*self.encoder.categories[name], "other", "blank"]
            splits[label] = slots(customers.matrix[:, self.encoder.names.index(name)], len(values) - 1), values
        money = {"expected_revenue": _in_grains(revenue, self.unit), "revenue_at_risk": _in_grains(at_risk, self.unit)}
        for position, (label, (codes, values)) in enumerate(splits.items()):
            sums = {
                name: np.bincount(codes, own, len(values)) for name, own in (money | {"customer_count": None}).items()
            }
            yield pd.DataFrame({"position": position, "label": label, "segment": values, **sums}).query(
                "customer_count > 0"
            )

    def _renewals(
        self, model: HazardModel, ends: pd.DataFrame, rows: pd.DataFrame, customers: Customers
    ) -> pd.DataFrame:
        ends = ends[ends.end_step < self.config.horizon.months]
        batches = [ends[start : start + BATCH_ROWS] for start in range(0, len(ends), BATCH_ROWS)]
        return ends[["renewal_date", "amount", "has_notice"]].assign(
            customer_id=rows.customer_id.array[ends.row_id.to_numpy()],
            ending_probability=np.concatenate([[], *(model.renewal_risks(customers, each) for each in batches)]),
        )


def learn_revenue(plan: FeaturePlan, training: TrainingSet, base_size: int, executor: Executor = locally) -> Forecaster:
    history, cutoff, config = plan.history, plan.cutoff, plan.history.project.config.revenue
    assert config
    if history.is_labelled:
        undated = _Undated(config, history)
        amounts = undated.amounts(history.defining.name, training.rows)
        require_amounts(config, amounts, training.rows.churned.to_numpy() == 1)
        return undated
    accounts, window = Accounts.of(history, cutoff, executor), history.project.config.churn.window_at(cutoff)
    months, past = config.horizon.months, read_past(accounts, base_size, executor)
    landmarks = past.landmarks(months if accounts.rollup else step_count(window, months))
    if not landmarks.is_seen.any():
        raise TooLittleHistory(f"No whole month before {cutoff} shows what customers pay. Remove [revenue] for now.")
    if accounts.rollup:
        require_amounts(config, past.revenue[landmarks.rows.customer.to_numpy()[:, None], landmarks.months])
    else:
        require_amounts(config, past.active.revenue.to_numpy(), past.active.ending_step.to_numpy() == 0)

    encoder, segmented = _choose_features(plan, training)
    features = _features_at(plan, landmarks.rows, encoder.names, executor)
    customers = Customers.of(accounts.at(landmarks.rows, executor), encoder.matrix(features))
    knows_ends = any(
        each.sql == "days_until_end" and each.source == history.defining.name for each in plan.features.values()
    )

    model: RevenueModel
    with one_thread_each():
        if accounts.rollup:
            model = fit_spend(past, landmarks, customers, encoder.category_counts, cutoff)
        else:
            model = fit_hazards(past, landmarks, customers, encoder.category_counts, window, months, knows_ends)
    labels = {name: plan.everything[name].label for name in segmented}
    caveats = list(_caveats(accounts, past, landmarks))
    unit = 2.0 ** np.round(np.log2(past.revenue[past.revenue > 0].mean()))
    return _Dated(config, accounts, encoder, labels, model, cohort_retention(past), caveats, unit)


def _caveats(accounts: Accounts, past: Past, landmarks: Landmarks) -> Iterator[str]:
    if (seen := int(landmarks.is_seen.any(axis=0).sum())) < accounts.config.horizon.months:
        yield (
            f"{CAVEAT} rests on a history that follows customers for {seen} month(s), which is less than the horizon. "
            "Its later months know nothing of seasons or first renewals."
        )
    if accounts.rollup and past.month_count < 24:
        yield (
            f"{CAVEAT} has under two years of history, which cannot tell a season from growth for certain. "
            "If many first bought during a recent peak such as Christmas, it is too high, perhaps beyond its interval."
        )
    if not accounts.rollup and past.changing_share < FEW_CHANGES:
        yield (
            f"{CAVEAT} and its interval allow for no expansion or contraction, since the rows show none. If the export "
            "overwrites each amount with today's, name a log of the changes as revenue.changes."
        )


def _choose_features(plan: FeaturePlan, training: TrainingSet) -> tuple[Encoder, list[str]]:
    """The few that say most about churn, and among them the plain categories, such as the plan, that make segments."""
    sample = training.take(np.arange(0, len(training.rows), len(training.rows) // SCREENED_ROWS + 1))
    usable = [name for name in sample.features if plan.everything[name].theme not in CONTRACT_THEMES]
    encoder = Encoder.fit(sample.features[usable])
    plain = [name for name in encoder.names if encoder.categories.get(name) and plan.everything[name].column]
    segmented = sorted(plain, key=lambda name: len(encoder.categories[name]))[:SEGMENTED_CATEGORIES]
    matrix, churned = encoder.matrix(sample.features), sample.rows.churned.to_numpy(float)
    chosen = [encoder.names[each] for each in strongest(matrix, encoder.category_counts, churned, MAX_FEATURES)]
    return encoder.only(list(dict.fromkeys([*chosen, *segmented]))), segmented


def _features_at(plan: FeaturePlan, rows: pd.DataFrame, names: list[str], executor: Executor) -> pd.DataFrame:
    features = plan.compute(rows, names, executor).copy()
    blank_before_feeds(plan, rows, features)
    return features


def _batches(customers: Customers) -> list[Customers]:
    return [customers.take(slice(start, start + BATCH_ROWS)) for start in range(0, len(customers.risk), BATCH_ROWS)]


def _in_grains(values: np.ndarray, unit: float) -> np.ndarray:
    """Sums of these are exact, and so the same in any order and on any number of shards."""
    return np.rint(values * (1 / (GRAIN * unit))) * (GRAIN * unit)


def _as_lists(values: np.ndarray) -> pd.api.extensions.ExtensionArray:
    return pd.arrays.ArrowExtensionArray(pa.FixedSizeListArray.from_arrays(values.ravel(), values.shape[1]))
