"""What a model is held against: rules of thumb, and the leaderboard that shows them beside the candidates."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.campaign.backtest import Backtest
from churn_pipeline.campaign.rules import evaluate, mentioned
from churn_pipeline.dates import months_before
from churn_pipeline.features.feature import Feature
from churn_pipeline.features.plan import FeaturePlan
from churn_pipeline.model import metrics
from churn_pipeline.model.selection import Selection
from churn_pipeline.model.store import newest_model
from churn_pipeline.model.validation import Evaluator, thinned
from churn_pipeline.training import TrainingSet

VALUE = "customer_value"
BEST_COLUMN = "best column"
SEARCHED_ROWS, SMALLEST_CATEGORY, QUOTED_CATEGORIES = 20_000, 20, 3
TENTH = 0.1  # the list's share where there is no campaign


@dataclass(frozen=True)
class Rule:
    """A condition lists all who meet it, within the limits. A ranking lists as many as the model does."""

    name: str
    features: list[str]
    scores: Callable[[pd.DataFrame], pd.Series]  # from those features, customer_id and VALUE; NaN is never listed
    is_condition: bool = False

    def merit(self, table: pd.DataFrame, buckets: np.ndarray) -> np.ndarray:
        """Higher comes first, with ties in random order. All NaN if the rule tells no customer from another."""
        scores = pd.Series(np.asarray(self.scores(table), float))
        if not self.is_condition and scores.nunique(dropna=False) < 2:
            return np.full(len(table), np.nan)
        return scores.rank(method="dense").to_numpy() + _shuffled(buckets)


def _shuffled(buckets: np.ndarray) -> np.ndarray:
    return (buckets * 2**22) % 1


def plain_rules(
    plan: FeaturePlan, training: TrainingSet, evaluator: Evaluator, backtest: Backtest | None
) -> list[Rule]:
    """The user's own rules, the best that one column gives on `training`, and the usual ones."""
    rules = [
        own_rule(plan, training.rows, training.features, name, sql)
        for name, sql in plan.history.project.config.model.rules.items()
    ]
    others = [*_best_column(plan, training, evaluator, backtest), *_usual_rules(plan, training)]
    return rules + [rule for rule in others if rule.name not in plan.history.project.config.model.rules]


def table_for(
    rules: list[Rule], plan: FeaturePlan, rows: pd.DataFrame, values: pd.Series, known: pd.DataFrame
) -> pd.DataFrame:
    """What the rules read, under the rows' index. Features that are not `known` are computed."""
    names = list(dict.fromkeys(name for rule in rules for name in rule.features))
    table = known.filter(names).assign(customer_id=rows.customer_id, **{VALUE: values})
    missing = [name for name in names if name not in known]
    return table.join(plan.compute(rows, missing)) if missing else table


def own_rule(plan: FeaturePlan, rows: pd.DataFrame, known: pd.DataFrame, name: str, sql: str) -> Rule:
    """It is tried on the first of the rows."""
    key, names, features = f"model.rules.{name}", [*plan.everything, VALUE], mentioned(plan.everything, sql)
    ranking = Rule(name, features, lambda table: evaluate(key, sql, "double", table, names))
    example = table_for([ranking], plan, rows[:1], pd.Series(1.0, rows.index[:1]), known[:1])
    ranking.scores(example)  # so that a fault is told in the user's own SQL
    if evaluate(key, f"typeof(({sql}\n))", "varchar", example, names)[0] != "BOOLEAN":
        return ranking
    return Rule(name, features, lambda table: ranking.scores(table).replace(0, np.nan), is_condition=True)


def _usual_rules(plan: FeaturePlan, training: TrainingSet) -> Iterator[Rule]:
    defining, features = plan.history.defining, training.features
    if idle := [name for name in features if plan.features[name].unit == "idle_days"]:
        busiest = max(idle, key=lambda name: (plan.everything[name].source == defining.name, features[name].count()))
        yield Rule("longest idle", [busiest], lambda table: table[busiest].fillna(np.inf))
    if (notice := f"{defining.key}_days_since_notice") in features and features[notice].notna().any():
        yield Rule("gave notice", [notice], lambda table: table[notice].notna() * (1 + table[VALUE].fillna(0).clip(0)))
    yield Rule("highest value", [], lambda table: table[VALUE].fillna(-np.inf))


def _best_column(
    plan: FeaturePlan, training: TrainingSet, evaluator: Evaluator, backtest: Backtest | None
) -> Iterator[Rule]:
    """A decision stump: the column, order and threshold whose list would have earned most."""
    some = training.take(thinned(np.arange(len(training.rows)), SEARCHED_ROWS))
    rows, share = evaluator.at_full_size(some.rows), TENTH
    weights, gains = rows.weight.to_numpy(), (rows.churned * rows.value.fillna(1)).to_numpy(float)
    if backtest:
        fitting = backtest.within_limits(rows, rows.churned.to_numpy(float), 1 + _shuffled(rows.bucket.to_numpy()))
        gains, share = backtest.earnings(rows), metrics.mean(rows, fitting)
    found = []
    for name, values in some.features.items():
        codes, distinct = pd.factorize(values, use_na_sentinel=False)
        sums = np.bincount(codes, weights), np.bincount(codes, weights * gains)
        for order in _orders(plan.everything[str(name)], values, weights, gains):
            if cut := _best_cut(order.scores(distinct), *sums, share * weights.sum(), is_fixed=not backtest):
                found.append((round(cut[0], 6), order.feature.clarity, order, cut[1]))
    if found:
        *_, best, threshold = max(found, key=lambda each: each[:2])
        column = best.feature.name

        def listed(table: pd.DataFrame) -> pd.Series:
            scores = pd.Series(best.scores(table[column]))
            return scores.where(scores >= threshold)

        yield Rule(f"{BEST_COLUMN}: {best.words(threshold)}", [column], listed, is_condition=True)


@dataclass(frozen=True)
class _Order:
    """Of one column's values: by size, or by each category's mean gain."""

    feature: Feature
    sign: int = 1
    blank: float = np.nan  # the score of a blank
    categories: pd.Series | None = None

    def scores(self, values: pd.Series | pd.Index) -> np.ndarray:
        if self.categories is not None:
            return values.astype("str").fillna("blank").map(self.categories).to_numpy(float)
        numbers = values.to_numpy(float)
        return np.where(np.isnan(numbers), self.blank, self.sign * numbers)

    def words(self, threshold: float) -> str:
        label, blank = self.feature.label, self.feature.when_blank or f"{self.feature.label} is blank"
        if self.categories is not None:
            names = list(self.categories[self.categories >= threshold].sort_values(ascending=False).index)
            more = [f"{len(names) - QUOTED_CATEGORIES} more"] if len(names) > QUOTED_CATEGORIES else []
            return f"{label} is {' or '.join(names[:QUOTED_CATEGORIES] + more)}"
        if threshold == np.inf:
            return blank
        if threshold == -np.inf:
            return f"{'highest' if self.sign > 0 else 'lowest'} {label}"
        bound = f"at {'least' if self.sign > 0 else 'most'} {float(f'{self.sign * threshold:.3g}'):z,g}"
        if self.feature.unit == "flag" and (threshold > 0) == (self.sign > 0) and threshold > -1:
            bound = "yes" if self.sign > 0 else "no"
        return f"{label} is {bound}" + (f", or {blank}" if self.blank == np.inf else "")


def _orders(feature: Feature, values: pd.Series, weights: np.ndarray, gains: np.ndarray) -> Iterator[_Order]:
    if feature.unit == "category":
        groups = pd.DataFrame({"rows": 1, "weight": weights, "gain": weights * gains})
        sums = groups.groupby(values.astype("str").fillna("blank")).sum()
        yield _Order(feature, categories=(sums.gain / sums.weight)[sums.rows >= SMALLEST_CATEGORY])
        return
    for blank in (np.nan, np.inf) if values.isna().any() else (np.nan,):
        yield from (_Order(feature, sign, blank) for sign in (1, -1))


def _best_cut(
    scores: np.ndarray, weights: np.ndarray, gains: np.ndarray, room: float, is_fixed: bool
) -> tuple[float, float] | None:
    """From each value's totals, what the best list in this order gains, and its lowest score.

    Ties that do not all fit count in proportion.
    """
    is_known = ~np.isnan(scores)
    levels, places = np.unique(-scores[is_known], return_inverse=True)
    if len(levels) + (not is_known.all()) < 2 or not len(levels):
        return None
    sizes, totals = (np.append(0, np.bincount(places, each[is_known]).cumsum()) for each in (weights, gains))
    earned = np.interp(np.minimum(sizes[1:], room), sizes, totals)
    last = int(earned.argmax())
    # Where only the limit ends the list, the rule is a ranking with no threshold of its own.
    is_open = (is_fixed or sizes[last + 1] >= room) and len(levels) > SMALLEST_CATEGORY and last > 0
    return float(earned[last]), -np.inf if is_open else float(-levels[last])


def clustered_error(terms: np.ndarray, customers: pd.Series) -> float:
    """The standard error of a sum whose rows are independent only between customers."""
    totals = pd.Series(terms).groupby(customers.to_numpy()).sum()
    return float(totals.std() * np.sqrt(len(totals)))


def leaderboard(
    plan: FeaturePlan, training: TrainingSet, evaluator: Evaluator, selection: Selection, backtest: Backtest | None
) -> pd.DataFrame:
    """The candidates beside the yardsticks: plain rules, and last month's model."""
    rows = evaluator.at_full_size(training.rows.iloc[selection.reporting])
    features, winner = training.features.iloc[selection.reporting], selection.model.name
    risk, buckets = selection.risks[winner], rows.bucket.to_numpy()
    listed, weights = evaluator.contacts(rows, risk), rows.weight.to_numpy()
    is_eligible = backtest.is_eligible(rows) if backtest else np.ones(len(rows), bool)
    # With values and no campaign, a list gains the value of the leavers on it.
    earnings = backtest.earnings(rows) if backtest else (rows.churned * rows.value).to_numpy(float)
    gains, has_money = weights * earnings / rows.cutoff.nunique(), not np.isnan(earnings).any()
    lifts = weights * rows.churned.to_numpy() / (TENTH * (weights @ rows.churned) or 1)
    riskiest = 1 * (metrics.depth(rows, risk) < TENTH)

    def entry(name: str, kind: str, scores: np.ndarray, contacted: np.ndarray) -> dict[str, object]:
        terms = {"lift_lead_error": lifts * (riskiest - (metrics.depth(rows, scores) < TENTH))}
        figures = evaluator.figures(rows, scores, contacted, kind == "model")
        if has_money:
            terms["lead_error"] = gains * (1 * listed - contacted)
        if backtest:
            terms["profit_error"] = gains * contacted
        elif has_money:
            figures |= {"gain_on_churners": gains[contacted].sum(), "value_missed": gains[~contacted].sum()}
        errors = {column: clustered_error(each, rows.customer_key) for column, each in terms.items()}
        return {"candidate": name, "kind": kind} | figures | errors

    entries = [
        entry(name, "model", own, evaluator.contacts(rows, own)) | {"selection_merit": selection.merits[name]}
        for name, own in selection.risks.items()
    ]
    others = training.take(np.flatnonzero(~training.rows.customer_key.isin(rows.customer_key)))
    rules = plain_rules(plan, others if len(others.rows) else training, evaluator, backtest)
    table, share = table_for(rules, plan, rows, rows.value, features), metrics.mean(rows, listed)
    for rule in [Rule("random", [], lambda _: pd.Series(_shuffled(buckets))), *rules]:
        if np.isnan(merit := rule.merit(table, buckets)).all():
            continue
        scores = np.where(np.isnan(merit), _shuffled(buckets), merit)
        fits = metrics.depth(rows, np.where(is_eligible, scores, -np.inf)) < share
        if backtest:
            fits = backtest.within_limits(rows, risk, merit) & (rule.is_condition | fits)
        entries.append(entry(rule.name, "rule", scores, fits & ~np.isnan(merit)))

    earlier = newest_model(plan.history.project, months_before(plan.cutoff, 1)) if training.windows else None
    unseen = (rows.cutoff == training.rows.cutoff.max()).to_numpy()  # it trained on the other validation cutoffs
    if earlier and set(earlier.encoder.names) <= set(features) and unseen.any():
        risk = earlier.risk(features[unseen], buckets[unseen])
        figures = evaluator.figures(rows[unseen], risk, evaluator.contacts(rows[unseen], risk), is_risk=True)
        entries.append({"candidate": "last month's model", "kind": "rule"} | figures)
    board = pd.DataFrame(entries)
    return board.assign(is_winner=(board.candidate == winner) & (board.kind == "model"))
