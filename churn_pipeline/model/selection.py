"""Model selection: prune the features, validate every candidate, choose one, and refit it on all the rows."""

import copy
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import pandas as pd

from churn_pipeline.errors import TooLittleHistory
from churn_pipeline.model.additive import Additive
from churn_pipeline.model.calibration import Calibration
from churn_pipeline.model.learner import Encoder, HeldOut, Learner
from churn_pipeline.model.model import Model, Signs, on_all_cores
from churn_pipeline.model.trees import Trees
from churn_pipeline.model.user_code import External, user_estimators
from churn_pipeline.model.validation import (
    CUSTOMER_FOLDS,
    Evaluator,
    Fold,
    customer_fold,
    customer_folds,
    has_both,
    rolling_folds,
    slice_of,
    thinned,
)
from churn_pipeline.project import Project
from churn_pipeline.training import TrainingSet


@dataclass(frozen=True)
class Selection:
    model: Model
    validation: str  # "rolling" or "by customer"
    criterion: str
    merits: dict[str, float]  # on the customers who chose
    reporting: np.ndarray  # positions of the held-out rows that had no say
    risks: dict[str, np.ndarray]  # for those rows, from each candidate


def select_model(project: Project, table: TrainingSet, evaluator: Evaluator, hides_own_rows: bool = False) -> Selection:
    """With `hides_own_rows`, each training customer is scored by a model that did not see them."""
    churned = table.rows.churned.to_numpy("int8")
    rolling = rolling_folds(table.rows, table.windows)
    folds = rolling or customer_folds(table.rows)
    encoder = choose_features(table, churned, folds)
    if not encoder.names:
        raise TooLittleHistory("No feature varies among the training rows. Add a source, or columns under `static`.")
    matrix = encoder.matrix(table.features)
    held_out = np.concatenate([fold.validation for fold in folds])
    chooses = choosing_half(table.rows, held_out)
    learners = candidates(project, encoder)
    fits, logits = validate(learners, matrix, churned, folds, chooses)

    truth, chosen_by = churned[held_out], chooses[held_out]
    tuning = HeldOut(matrix[:0], truth[chosen_by])
    trees = min(SMALL_TREES, DEEP_TREES, key=lambda name: tuning.loss(logits[name][chosen_by]))
    ensembles = {name: [name] for name in learners} | {BLEND: [ADDITIVE, trees]}
    logits = {name: np.mean([logits[member] for member in ensemble], axis=0) for name, ensemble in ensembles.items()}
    choosing = held_out[chosen_by]
    # Users' estimators may be far from calibrated, so their correction is kept whole.
    is_damped = {name: bool(rolling) and name not in project.config.model.estimators for name in ensembles}

    criterion = project.config.model.select_by or ("profit" if evaluator.policy else "log_loss")
    choosers = table.rows.iloc[choosing]
    their_risks = {
        name: calibrated(table, choosing, each[chosen_by], False)(each[chosen_by]) for name, each in logits.items()
    }
    winner = evaluator.choose(criterion, choosers, their_risks)

    growth = len(matrix) / np.mean([len(fold.training) for fold in folds])
    tuned = [learners[name].tuned(fits[name], float(growth)) for name in ensembles[winner]]
    numbers = customer_fold(table.rows.bucket.to_numpy())
    subsets = [numbers != number for number in range(CUSTOMER_FOLDS)] if hides_own_rows else [slice(None)]
    fitted = on_all_cores(
        lambda job: copy.deepcopy(job[1]).fit(matrix[job[0]], churned[job[0]]),
        [(subset, learner) for subset in subsets for learner in tuned],
    )
    refitted = np.mean(on_all_cores(lambda learner: learner.logits(matrix[held_out]), fitted[: len(tuned)]), axis=0)
    model = Model(
        winner,
        encoder,
        [fitted[start : start + len(tuned)] for start in range(0, len(fitted), len(tuned))],
        calibrated(table, held_out, logits[winner], is_damped[winner], refitted),
        signs=[],
    )
    model.signs = signs_of(model, table)
    return Selection(
        model,
        "rolling" if rolling else "by customer",
        criterion,
        {name: evaluator.merit(criterion, choosers, risk) for name, risk in their_risks.items()},
        held_out[~chosen_by],
        {
            name: calibrated(table, choosing, each[chosen_by], is_damped[name])(each[~chosen_by])
            for name, each in logits.items()
        },
    )


def choose_features(table: TrainingSet, churned: np.ndarray, folds: list[Fold]) -> Encoder:
    validated = np.concatenate([fold.validation for fold in folds])
    unseen = thinned(np.setdiff1d(np.arange(len(churned)), validated))
    weak = weak_features(table.features.iloc[unseen], churned[unseen], table.generated)
    return Encoder.fit(table.features.drop(columns=weak))


def calibrated(
    table: TrainingSet, positions: np.ndarray, logits: np.ndarray, is_damped: bool, refitted: np.ndarray | None = None
) -> Calibration:
    """`logits` are held out; `refitted` are those of the final model, for the same rows."""
    churned = table.rows.churned.to_numpy()[positions]
    calibration = Calibration.fit(logits, churned)
    if is_damped:
        earlier = table.rows[table.rows.cutoff < table.rows.cutoff.iloc[positions].min()].groupby("cutoff").churned
        log_odds = np.log((earlier.sum() + 0.5) / (earlier.size() - earlier.sum() + 0.5))
        missed = None if refitted is None else Calibration.fit(refitted, churned).shift(float(refitted.mean()))
        calibration = calibration.damped(float(logits.mean()), float(log_odds.std(ddof=0)), missed)
    return calibration.unsampled(table.rates)


def choosing_half(rows: pd.DataFrame, held_out: np.ndarray) -> np.ndarray:
    chooses, churned = slice_of(rows.bucket.to_numpy(), 2) == 0, rows.churned.to_numpy()
    if not all(has_both(churned[held_out][chooses[held_out] == half], 1) for half in (True, False)):
        raise TooLittleHistory(
            f"Validation has only {churned[held_out].sum():.0f} churners among {len(held_out):,} rows, too "
            "few to split between choosing a model and measuring it. About 30 are needed."
        )
    return chooses


def validate(
    learners: dict[str, Learner], matrix: np.ndarray, churned: np.ndarray, folds: list[Fold], chooses: np.ndarray
) -> tuple[dict[str, list[Learner]], dict[str, np.ndarray]]:
    """Each learner's fits, and its log-odds for the folds' validation rows."""

    def run(job: tuple[str, Fold]) -> tuple[Learner, np.ndarray]:
        name, fold = job
        tuning = fold.validation[chooses[fold.validation]]
        if not has_both(churned[tuning], 1):
            tuning = fold.training
        held_out = HeldOut(matrix[tuning], churned[tuning])
        learner = copy.deepcopy(learners[name]).fit(matrix[fold.training], churned[fold.training], held_out)
        return learner, learner.logits(matrix[fold.validation])

    results = on_all_cores(run, [(name, fold) for fold in folds for name in learners])
    own = {name: results[position :: len(learners)] for position, name in enumerate(learners)}
    return (
        {name: [fit for fit, _ in each] for name, each in own.items()},
        {name: np.concatenate([logits for _, logits in each]) for name, each in own.items()},
    )


def signs_of(model: Model, table: TrainingSet) -> list[Signs]:
    features, buckets = table.recent()
    risk, columns = model.risk(features, buckets), model.encoder.matrix(features).T
    return [Signs.of(values, risk, codes) for values, codes in zip(columns, model.encoder.category_counts, strict=True)]


ADDITIVE, SMALL_TREES, DEEP_TREES, BLEND = ("additive logistic", "small boosted trees", "deep boosted trees", "blend")


def candidates(project: Project, encoder: Encoder) -> dict[str, Learner]:
    category_counts = encoder.category_counts
    own: dict[str, Learner] = {
        ADDITIVE: Additive(category_counts),
        SMALL_TREES: Trees(category_counts, leaves=6, path_length=18),
        DEEP_TREES: Trees(category_counts, leaves=31, path_length=30, min_leaf_rows=20),
    }
    return own | {name: External(encoder, name, each) for name, each in user_estimators(project).items()}


SAME_ORDER = 0.985  # rank correlation above which a feature says nothing new
COMPARED_ROWS = 3000
ENOUGH_TO_RANK = 10_000  # rows; with fewer, a ranking of features is mostly noise, and all are cheap
KEPT_FEATURES = 20


def weak_features(table: pd.DataFrame, churned: np.ndarray, generated: Collection[str]) -> list[str]:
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
    scout = Trees(encoder.category_counts, leaves=8, path_length=4)
    [gains] = on_all_cores(lambda matrix: scout.fit(matrix, churned).gains(), [encoder.matrix(table)])
    by_gain = [encoder.names[position] for position in np.argsort(-gains, kind="stable")]
    return repeats + [name for name in by_gain if name in names][KEPT_FEATURES:]
