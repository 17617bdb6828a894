"""Model selection: prune the features, validate every candidate, choose one, and refit it on all the rows."""

import copy
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.dates import DAYS_PER_MONTH
from churn_pipeline.errors import TooLittleHistory
from churn_pipeline.model.additive import Additive
from churn_pipeline.model.calibration import Calibration, Predictions, fit_slope
from churn_pipeline.model.learner import Encoder, HeldOut, Learner, Timed
from churn_pipeline.model.model import Model
from churn_pipeline.model.threads import on_all_cores
from churn_pipeline.model.trees import Trees
from churn_pipeline.model.user_code import External, user_estimators
from churn_pipeline.model.validation import CUSTOMER_FOLDS, Evaluator, Fold, customer_fold, folds_of, has_both, thinned
from churn_pipeline.project import Project
from churn_pipeline.training import TrainingSet, is_chooser

ADDITIVE, SMALL_TREES, DEEP_TREES, BLEND = ("additive logistic", "small boosted trees", "deep boosted trees", "blend")
LEVEL_ROWS, FOLD_LEVEL_ROWS = 60_000, 10_000  # enough to see each month's level, for the model and for its backtest


@dataclass(frozen=True)
class Selection:
    model: Model
    validation: str  # "rolling" or "by customer"
    criterion: str
    merits: dict[str, float]  # on the customers who chose
    reporting: np.ndarray  # positions of the held-out rows that had no say
    risks: dict[str, np.ndarray]  # for those rows, from each candidate


@dataclass(frozen=True)
class _Data:
    matrix: np.ndarray
    churned: np.ndarray
    months: np.ndarray

    def fit(self, learner: Learner, rows: np.ndarray | slice, held_out: HeldOut | None = None) -> Learner:
        learner, given = copy.deepcopy(learner), (self.matrix[rows], self.churned[rows], held_out)
        return learner.fit(*given, self.months[rows]) if isinstance(learner, Timed) else learner.fit(*given)


@dataclass(frozen=True)
class _Trial:
    """A candidate's log-odds in one fold."""

    validation: np.ndarray
    past: np.ndarray  # for the fold's `_level_rows`

    @classmethod
    def mean(cls, trials: "list[_Trial]") -> "_Trial":
        return cls(
            *(np.mean(each, axis=0) for each in zip(*[(one.validation, one.past) for one in trials], strict=True))
        )


def select_model(
    project: Project, table: TrainingSet, encoder: Encoder, evaluator: Evaluator, hides_own_rows: bool = False
) -> Selection:
    """With `hides_own_rows`, each training customer is scored by a model that did not see them."""
    churned = table.rows.churned.to_numpy("int8")
    folds = folds_of(table)
    rolling = folds[0].is_rolling
    matrix = encoder.matrix(table.features)
    data = _Data(matrix, churned, _months(table.rows.cutoff))
    held_out = np.concatenate([fold.validation for fold in folds])
    chooses = _choosing_half(table.rows, held_out)
    chosen_by, learners = chooses[held_out], _candidates(project, encoder, len(table.windows) > 1)
    fits, trials = _validate(learners, data, folds, chooses)

    def pooled(own: list[_Trial]) -> Predictions:
        return _predictions(table, held_out, np.concatenate([trial.validation for trial in own]))

    tuning = HeldOut(matrix[:0], churned[held_out][chosen_by])
    trees = min(
        (name for name in (SMALL_TREES, DEEP_TREES) if name in trials),
        key=lambda name: tuning.loss(pooled(trials[name]).logits[chosen_by]),
    )
    ensembles = {BLEND: [ADDITIVE, trees]} | {name: [name] for name in trials}
    trials[BLEND] = [_Trial.mean(list(pair)) for pair in zip(trials[ADDITIVE], trials[trees], strict=True)]
    predictions = {name: pooled(trials[name]) for name in ensembles}
    # A user's estimator may know its training rows by heart, so only held-out rows can show its level.
    built_in = [name for name in ensembles if name not in project.config.model.estimators]
    # Where a fold's model was too timid, later months held news, which the refitted one has learnt by itself.
    steepest = {name: 1.0 if rolling and name in built_in else np.inf for name in ensembles}
    scalings = {name: Calibration.fit(each.take(chosen_by), steepest[name]) for name, each in predictions.items()}
    risks = {name: scalings[name].unsampled(table.rates)(each.logits) for name, each in predictions.items()}

    criterion = project.config.model.select_by or ("profit" if evaluator.policy else "log_loss")
    choosers, their_risks = table.rows.iloc[held_out[chosen_by]], {name: risks[name][chosen_by] for name in risks}
    winner = evaluator.choose(criterion, choosers, their_risks)
    if rolling:
        risks |= {name: _as_at_the_time(table, folds, trials[name], scalings[name].slope) for name in built_in}

    growth = len(matrix) / np.mean([len(fold.training) for fold in folds])
    tuned = [learners[name].tuned(fits[name], float(growth)) for name in ensembles[winner]]
    numbers = customer_fold(table.rows.bucket.to_numpy())
    subsets = [numbers != number for number in range(CUSTOMER_FOLDS)] if hides_own_rows else [slice(None)]
    fitted = on_all_cores(lambda job: data.fit(*job), [(learner, subset) for subset in subsets for learner in tuned])
    past = predictions[winner]
    if table.windows and winner in built_in:
        some = thinned(np.arange(len(matrix)), LEVEL_ROWS)
        refitted = on_all_cores(lambda learner: learner.logits(matrix[some]), fitted[: len(tuned)])
        past = _predictions(table, some, np.mean(refitted, axis=0))
    month = _months(table.cutoff or table.windows[0].closes) if table.windows else 0
    model = Model(
        winner,
        encoder,
        [fitted[start : start + len(tuned)] for start in range(0, len(fitted), len(tuned))],
        Calibration.for_month(int(month), fit_slope(predictions[winner], steepest[winner]), past).unsampled(
            table.rates
        ),
        signs=[],
    )
    model.learn_signs(*table.recent())
    return Selection(
        model,
        "rolling" if rolling else "by customer",
        criterion,
        evaluator.merits(criterion, choosers, their_risks),
        held_out[~chosen_by],
        {name: risk[~chosen_by] for name, risk in risks.items()},
    )


def choose_features(table: TrainingSet) -> Encoder:
    churned = table.rows.churned.to_numpy("int8")
    validated = np.concatenate([fold.validation for fold in folds_of(table)])
    unseen = thinned(np.delete(np.arange(len(churned)), validated))
    weak = _weak_features(table.features.iloc[unseen], churned[unseen], table.generated)
    if not (encoder := Encoder.fit(table.features.drop(columns=weak))).names:
        raise TooLittleHistory("No feature varies among the training rows. Add a source, or columns under `static`.")
    return encoder


def _months(cutoffs: object) -> np.ndarray:
    return np.asarray(cutoffs, "datetime64[D]").astype("datetime64[M]").astype(int)


def _predictions(table: TrainingSet, positions: np.ndarray, logits: np.ndarray) -> Predictions:
    days = max(((window.ends - window.starts).days for window in table.windows), default=0)
    months, churned = _months(table.rows.cutoff.to_numpy()[positions]), table.rows.churned.to_numpy()[positions]
    return Predictions(logits, churned.astype(float), months, max(1, round(days / DAYS_PER_MONTH)))


def _level_rows(fold: Fold) -> np.ndarray:
    return thinned(fold.training, FOLD_LEVEL_ROWS)


def _as_at_the_time(table: TrainingSet, folds: list[Fold], trials: list[_Trial], slope: float) -> np.ndarray:
    """Held-out risks whose level comes from earlier months alone, as a published one does."""
    risks = []
    for fold, trial in zip(folds, trials, strict=True):
        past = _predictions(table, _level_rows(fold), trial.past)
        month = _months(table.rows.cutoff.to_numpy()[fold.validation]).min()
        risks.append(Calibration.for_month(month, slope, past).unsampled(table.rates)(trial.validation))
    return np.concatenate(risks)


def _choosing_half(rows: pd.DataFrame, held_out: np.ndarray) -> np.ndarray:
    chooses, churned = is_chooser(rows.bucket.to_numpy()), rows.churned.to_numpy()
    if not all(has_both(churned[held_out][chooses[held_out] == half], 1) for half in (True, False)):
        raise TooLittleHistory(
            f"Validation has only {churned[held_out].sum():.0f} churners among {len(held_out):,} rows, too "
            "few to split between choosing a model and measuring it. About 30 are needed."
        )
    return chooses


def _validate(
    learners: dict[str, Learner], data: _Data, folds: list[Fold], chooses: np.ndarray
) -> tuple[dict[str, list[Learner]], dict[str, list[_Trial]]]:
    """Each learner's fit and trial in each fold. Deep trees are slow, so they go on only if they win the first."""
    matrix, churned = data.matrix, data.churned

    def run(job: tuple[str, int]) -> tuple[Learner, _Trial]:
        name, fold = job[0], folds[job[1]]
        tuning = fold.validation[chooses[fold.validation]]
        if not has_both(churned[tuning], 1):
            tuning = fold.training
        held_out = HeldOut(matrix[tuning], churned[tuning])
        learner = data.fit(learners[name], fold.training, held_out)
        past = learner.logits(matrix[_level_rows(fold)]) if fold.is_rolling else np.zeros(0)
        return learner, _Trial(learner.logits(matrix[fold.validation]), past)

    numbers = range(len(folds))
    later = [(DEEP_TREES, number) for number in numbers[1:]]
    jobs = [(name, number) for number in numbers for name in learners if (name, number) not in later]
    results = dict(zip(jobs, on_all_cores(run, jobs), strict=True))
    first, is_judged = folds[0].validation, chooses[folds[0].validation]
    judge = HeldOut(matrix[:0], churned[first[is_judged]])
    small, deep = (results[name, 0][1].validation[is_judged] for name in (SMALL_TREES, DEEP_TREES))
    if has_both(judge.churned, 1) and judge.loss(deep) < judge.loss(small):
        results |= zip(later, on_all_cores(run, later), strict=True)
    finished = [name for name in learners if (name, numbers[-1]) in results]
    return (
        {name: [results[name, number][0] for number in numbers] for name in finished},
        {name: [results[name, number][1] for number in numbers] for name in finished},
    )


def _candidates(project: Project, encoder: Encoder, is_timed: bool) -> dict[str, Learner]:
    category_counts = encoder.category_counts + [0] * is_timed
    own: dict[str, Learner] = {
        ADDITIVE: Additive(category_counts),
        SMALL_TREES: Trees(category_counts, leaves=6, path_length=18),
        DEEP_TREES: Trees(category_counts, leaves=31, path_length=30, min_leaf_rows=20),
    }
    if is_timed:
        own = {name: Timed(learner) for name, learner in own.items()}
    return own | {name: External(encoder, name, each) for name, each in user_estimators(project).items()}


SAME_ORDER = 0.985  # rank correlation above which a feature says nothing new
COMPARED_ROWS = 3000
ENOUGH_TO_RANK = 10_000  # rows; with fewer, a ranking of features is mostly noise, and all are cheap
KEPT_FEATURES = 20


def _weak_features(table: pd.DataFrame, churned: np.ndarray, generated: Collection[str]) -> list[str]:
    """`table` must hold no validation rows."""
    # A feed too young for these rows has had no chance to prove itself.
    names = [name for name in table if name in generated and table[name].notna().any()]
    if len(table) < 100 or len(names) < 2:
        return []
    ranks = table[names][:: len(table) // COMPARED_ROWS + 1].rank().fillna(0)
    with np.errstate(all="ignore"):
        alike = np.abs(np.corrcoef(ranks.T)) > SAME_ORDER
    repeats = [name for position, name in enumerate(names) if alike[position, :position].any()]
    if len(table) < ENOUGH_TO_RANK or len(names) - len(repeats) <= KEPT_FEATURES or not has_both(churned):
        return repeats
    encoder = Encoder.fit(table.drop(columns=repeats))
    gains = Trees(encoder.category_counts, leaves=8, path_length=4).fit(encoder.matrix(table), churned).gains()
    by_gain = [encoder.names[position] for position in np.argsort(-gains, kind="stable")]
    return repeats + [name for name in by_gain if name in names][KEPT_FEATURES:]
