"""A trained model: features in, calibrated risk and its causes out."""

import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from churn_pipeline.model.calibration import Calibration
from churn_pipeline.model.encoding import Encoder
from churn_pipeline.model.folds import customer_fold
from churn_pipeline.model.learner import Learner
from churn_pipeline.model.signs import Signs
from churn_pipeline.spread import CORES, Item, Result

BATCH_ROWS = 16_384  # small enough to stay in the processor's cache while every tree visits it


def on_all_cores(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Jobs run side by side, each on one thread, so that no sum depends on the number of cores."""
    libraries = ThreadpoolController()

    def alone(item: Item) -> Result:
        with libraries.limit(limits=1, user_api="openmp"):  # this limit is per thread
            return job(item)

    with libraries.limit(limits=1, user_api="blas"), warnings.catch_warnings(), ThreadPoolExecutor(CORES) as pool:
        # Solvers that stop short or switch method are judged by validation like any other.
        warnings.simplefilter("ignore")
        return list(pool.map(alone, items))


@dataclass
class Model:
    name: str
    encoder: Encoder
    # A team's learners are averaged. With several teams, each scores the fold that it did not see.
    teams: list[list[Learner]]
    calibration: Calibration
    signs: list[Signs]  # for each of the encoder's columns

    def risk(self, table: pd.DataFrame, lots: np.ndarray) -> np.ndarray:
        return self.calibration(self.averaged("logits", table, lots, ()))

    def contributions(self, table: pd.DataFrame, lots: np.ndarray) -> np.ndarray:
        return self.calibration.slope * self.averaged("contributions", table, lots, (len(self.encoder.names),))

    def averaged(self, method: str, table: pd.DataFrame, lots: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        matrix, result = self.encoder.matrix(table), np.empty((len(table), *shape))
        team_numbers = customer_fold(lots) % len(self.teams)

        def fill(start: int) -> None:
            batch = slice(start, start + BATCH_ROWS)
            for number, team in enumerate(self.teams):
                if (own := team_numbers[batch] == number).any():
                    rows = matrix[batch] if own.all() else matrix[batch][own]
                    result[batch][own] = sum(getattr(learner, method)(rows) for learner in team) / len(team)

        on_all_cores(fill, range(0, len(table), BATCH_ROWS))
        return result
