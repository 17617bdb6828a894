"""Uplift libraries at their defaults. Runs in the environment of uplift_peers.txt.

    python uplift_peers.py FOLDER...

For each folder's known.csv and unseen.csv, it writes peers.csv: each peer's fall in risk for each offer.
"""

import sys
import warnings
from pathlib import Path

import pandas as pd
from causalml.inference.meta import BaseXClassifier
from causalml.inference.tree import UpliftRandomForestClassifier
from econml.dr import LinearDRLearner
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression
from sklift.models import SoloModel, TwoModels


def effects(features, stayed, treated, unseen):
    arms, half = treated.map({0: "control", 1: "offer"}).to_numpy(), pd.Series(treated.mean(), treated.index)
    logistic = TwoModels(LogisticRegression(), LogisticRegression())
    yield "scikit-uplift, two logistic models", logistic.fit(features, stayed, treated).predict(unseen)
    solo = SoloModel(HistGradientBoostingClassifier(random_state=0))
    yield "scikit-uplift, one boosted model", solo.fit(features, stayed, treated).predict(unseen)
    features, stayed, unseen = features.to_numpy(), stayed.to_numpy(), unseen.to_numpy()
    learner = BaseXClassifier(
        HistGradientBoostingClassifier(random_state=0), HistGradientBoostingRegressor(random_state=0)
    )
    learner.fit(features, treated.to_numpy(), stayed, p=half.to_numpy())
    yield "causalml, X-learner", learner.predict(unseen, p=0 * unseen[:, 0] + treated.mean()).ravel()
    forest = UpliftRandomForestClassifier(control_name="control", random_state=0, n_jobs=1)
    forest.fit(features, arms, stayed)
    yield "causalml, forest", forest.predict(unseen).ravel()
    robust = LinearDRLearner(model_propensity="linear", model_regression="linear", random_state=0)
    yield "EconML, linear DR learner", robust.fit(stayed, treated, X=features).effect(unseen)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for folder in map(Path, sys.argv[1:]):
        known, unseen = (pd.read_csv(folder / name, index_col="id") for name in ("known.csv", "unseen.csv"))
        table = pd.get_dummies(pd.concat([known[unseen.columns], unseen]), dtype=float, drop_first=True)
        table, rows = (table - table.mean()) / table.std(), []
        for offer in sorted(set(known.arm.dropna()) - {"control"}):
            own = known[known.arm.isin([offer, "control"])]
            given = table.loc[own.index], 1 - own.churned, (own.arm == offer).astype(int), table.loc[unseen.index]
            for peer, effect in effects(*given):
                rows.append(pd.DataFrame({"peer": peer, "offer": offer, "id": unseen.index, "reduction": effect}))
        pd.concat(rows).to_csv(folder / "peers.csv", index=False)
