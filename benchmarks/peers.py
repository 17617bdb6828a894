"""Featuretools for the features, then PyCaret to compare models. Runs in the environment of peers.txt.

    python peers.py PROJECT CUTOFF

It writes PROJECT/peers.parquet.
"""

import sys
from pathlib import Path

import featuretools
import pandas as pd
from pycaret.classification import ClassificationExperiment


def labelled(subscriptions: pd.DataFrame, cutoff: pd.Timestamp) -> pd.DataFrame:
    active = subscriptions[(subscriptions.started_at < cutoff) & ~(subscriptions.ended_at < cutoff)]
    churned = (active.ended_at < cutoff + pd.DateOffset(months=3)).astype(int)
    return pd.DataFrame({"customer_id": active.customer_id, "time": cutoff, "churned": churned})


def read(path: Path) -> pd.DataFrame:
    frame = pd.read_parquet(path)
    return frame.astype({name: "datetime64[ns]" for name in frame if name.endswith("_at")})


if __name__ == "__main__":
    project, cutoff = Path(sys.argv[1]), pd.Timestamp(sys.argv[2])
    subscriptions, entities = read(project / "data/subscriptions.parquet"), featuretools.EntitySet()
    entities.add_dataframe(subscriptions.drop(columns="ended_at"), "customers", "customer_id", time_index="started_at")
    for name, path, time in (("logins", "logins", "logged_in_at"), ("tickets", "tickets.parquet", "opened_at")):
        entities.add_dataframe(read(project / "data" / path), name, "row", make_index=True, time_index=time)
        entities.add_relationship("customers", "customer_id", name, "customer_id")
    moments = pd.concat(labelled(subscriptions, cutoff - pd.DateOffset(months=back)) for back in (0, *range(4, 16)))
    features, _ = featuretools.dfs(
        entityset=entities,
        target_dataframe_name="customers",
        cutoff_time=moments,
        include_cutoff_time=False,
        cutoff_time_in_index=True,
        agg_primitives=["count", "sum", "mean", "max", "time_since_last"],
        trans_primitives=["time_since"],
        max_depth=1,
    )
    features = features.astype({name: float for name in features if name != "plan"}).astype({"churned": int})
    past = features[features.index.get_level_values("time") < cutoff].reset_index(drop=True)
    active = features.xs(cutoff, level="time").drop(columns="churned")
    experiment = ClassificationExperiment().setup(past, target="churned", session_id=0, verbose=False)
    best = experiment.finalize_model(experiment.compare_models(sort="AUC", verbose=False))
    pd.DataFrame({"churn_probability": best.predict_proba(active)[:, 1]}, active.index).to_parquet(
        project / "peers.parquet"
    )
