"""What the report shows beside the list: validation, drivers, drift, churn by segment and month, and the sources."""

from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.dates import months_before
from churn_pipeline.features.feature import Feature
from churn_pipeline.history.cohort import Sample
from churn_pipeline.history.history import History
from churn_pipeline.model import metrics
from churn_pipeline.model.model import BANDS, band_of
from churn_pipeline.model.reasons import importance, spoken
from churn_pipeline.scoring.fitting import Trained
from churn_pipeline.scoring.scores import Scores
from churn_pipeline.scoring.yardsticks import leaderboard
from churn_pipeline.training import TrainingSet

SEGMENTED_DRIVERS = 4
SEGMENTS = 5


def tables(trained: Trained) -> dict[str, pd.DataFrame]:
    """All that needs no scores."""
    inputs, (rows, risk) = trained.inputs, trained.held_out
    board = leaderboard(inputs.plan, trained.training, trained.evaluator, trained.selection, trained.backtest)
    drivers = importance(trained.model, inputs.plan.features, *inputs.training.recent())
    deciles = metrics.deciles(rows, risk)
    deciles[["customer_count", "churner_count"]] /= rows.cutoff.nunique()
    return {
        "models": pd.DataFrame([_model_facts(trained) | dict(board[board.is_winner].iloc[0][["auc", "brier"]])]),
        "leaderboard": board,
        "lift": deciles[["decile", "customer_count", "churner_count", "churn_rate", "lift", "cumulative_capture"]],
        "calibration": deciles[["decile", "predicted_rate", "churn_rate"]],
        "roc_curve": metrics.roc(rows, risk),
        "feature_importance": drivers,
        "segments": _segments(inputs.training, [inputs.plan.features[name] for name in drivers.feature]),
        "churn_by_month": _churn_by_month(inputs.sample),
        "source_health": _source_health(inputs.plan.history, inputs.plan.cutoff),
    }


def _model_facts(trained: Trained) -> dict[str, object]:
    training, (held_out, _) = trained.training.rows, trained.held_out
    return {
        "name": trained.model.name,
        "selected_by": trained.selection.criterion,
        "validation": trained.selection.validation,
        "first_training_cutoff": training.cutoff.min(),
        "last_training_cutoff": training.cutoff.max(),
        "training_row_count": len(training),
        "validation_row_count": len(held_out),
        "validation_churner_count": held_out.customer_key[held_out.churned == 1].nunique(),
        "validation_stayer_count": held_out.customer_key[held_out.churned == 0].nunique(),
        "feature_count": len(trained.model.encoder.names),
        "beats_chance": trained.auc_if_weak is None,
        "contact_save_rate": trained.contact_save_rate,
    }


def drift(trained: Trained, scores: Scores) -> pd.DataFrame:
    features, current, risk = trained.inputs.plan.features, scores.predicted.sample, scores.risks
    model, table = trained.model, trained.inputs.training
    before, buckets = table.recent()
    then, now = model.encoder.matrix(before), model.encoder.matrix(current)
    columns = {"churn_probability": (model.risk(before, buckets), risk)}
    columns |= dict(zip(model.encoder.names, zip(then.T, now.T, strict=True), strict=True))
    # Idle days move with the weekday on which a month begins, so they are compared in whole weeks.
    idle = [name for name, feature in features.items() if feature.unit == "idle_days"]
    rows = []
    for name, (old, new) in columns.items():
        index = _stability_index(old // 7, new // 7) if name in idle else _stability_index(old, new)
        means = {"training_mean": pd.Series(old).mean(), "current_mean": pd.Series(new).mean()}
        rows.append({"feature": name, "stability_index": index} | ({} if name in model.encoder.categories else means))
    frame = pd.DataFrame(rows)
    levels = pd.cut(frame.stability_index, [-np.inf, 0.1, 0.25, np.inf], labels=["stable", "shifting", "drifted"])
    return frame.assign(level=levels)


def _stability_index(old: np.ndarray, new: np.ndarray) -> float:
    known = old[~np.isnan(old)]
    edges = np.unique(np.quantile(known, BANDS, method="lower")) if len(known) else known
    if len(edges) == 1 and edges[0] == known.max():
        edges = np.nextafter(edges, -np.inf)

    def shares(values: np.ndarray) -> np.ndarray:
        return np.bincount(band_of(values, edges), minlength=len(edges) + 2) / max(len(values), 1) + 0.001

    return float(((shares(new) - shares(old)) * np.log(shares(new) / shares(old))).sum())


def _segments(training: TrainingSet, ranked: list[Feature]) -> pd.DataFrame:
    """Churn across the values of the main drivers, one from each theme."""
    drivers: dict[str, Feature] = {}
    for feature in sorted(ranked, key=lambda each: each.clarity < 1):
        drivers.setdefault(feature.theme, feature)
    step = len(training.rows) // 50_000 + 1
    rows, frames = training.rows[::step], []
    weighted = pd.DataFrame({"customers": rows.weight, "churners": rows.weight * rows.churned})
    for feature in list(drivers.values())[:SEGMENTED_DRIVERS]:
        sums = weighted.groupby(_segment_of(feature, training.features[feature.name][::step])).sum()
        shares, rates = sums.customers / rows.weight.sum(), sums.churners / sums.customers
        frames.append(
            pd.DataFrame(
                {
                    "label": feature.label,
                    "segment": sums.index.astype("str"),
                    "customer_share": shares,
                    "churn_rate": rates,
                }
            )
        )
    return pd.concat(frames, ignore_index=True).reset_index(names="position")


def _segment_of(feature: Feature, values: pd.Series) -> pd.Series:
    if feature.unit == "category":
        values = values.groupby(values.str.lower(), dropna=False).transform("first")  # as the model, in any case
        return values.where(values.isin(values.value_counts().index[:SEGMENTS]) | values.isna(), "other").fillna(
            "blank"
        )
    few = values.nunique() <= SEGMENTS
    groups = values if few else np.floor(values.rank(pct=True, method="min") * SEGMENTS * 0.999)
    ends = values.groupby(groups).agg(["min", "max"]).map(lambda value: spoken(feature, value))
    names = ends["min"].where(ends["min"] == ends["max"], ends["min"] + " to " + ends["max"])
    blank = feature.when_blank or "blank"
    return groups.map(names).fillna(blank).astype(pd.CategoricalDtype([*names.unique(), blank]))


def _churn_by_month(sample: Sample) -> pd.DataFrame:
    counts = sample.counts.assign(churners=sample.counts.row_count * sample.counts.churned).groupby("cutoff").sum()
    return pd.DataFrame(
        {"month": counts.index, "customer_count": counts.row_count, "churn_rate": counts.churners / counts.row_count}
    )


def _source_health(history: History, cutoff: date) -> pd.DataFrame:
    rows = []
    for name, source in history.sources.items():
        row: dict[str, object] = {"source": name, "kind": source.config.kind, "row_count": source.rows}
        if name in history.coverage:
            past = {day: count for day, count in history.coverage[name].rows_by_day.items() if day < cutoff}
            starts = (months_before(cutoff, back) for back in (1, 2))
            last, last_two = (sum(count for day, count in past.items() if day >= start) for start in starts)
            row |= {
                "row_count": sum(past.values()),
                "first_day": min(past, default=None),
                "last_day": max(past, default=None),
            }
            row |= {"rows_last_month": last, "rows_month_before": last_two - last}
        rows.append(row)
    return pd.DataFrame(rows)
