"""A data scientist's job, in a real Jupyter kernel."""

import sys

import numpy as np
import pandas as pd
from jupyter_client.manager import KernelManager
from projects import write_project

CELL = """
from sklearn.linear_model import LogisticRegression

from churn_pipeline import query, score

class Mine(LogisticRegression):
    pass

def hits(churned, probability):
    return churned[probability > 0.5].sum()

score()
print(query("select candidate, own_metrics from leaderboard").to_string())
"""


def test_own_estimator_and_metric_from_a_notebook(tmp_path):
    random = np.random.default_rng(0)
    spend = random.normal(size=600)
    rows = pd.DataFrame({"spend": spend, "left": spend + random.logistic(size=600) > 0})
    config = {
        "churn": {"definition": "labelled", "source": "people", "label": "left"},
        "sources": {"people": {"kind": "attributes", "path": "people.csv"}},
        "model": {"estimators": {"mine": "__main__.Mine"}, "metrics": {"hits": "__main__.hits"}},
    }
    write_project(tmp_path, config, {"people.csv": rows.to_csv(index=False)})
    kernel, said = KernelManager(), []
    kernel.kernel_spec.argv[0] = sys.executable
    kernel.start_kernel(cwd=tmp_path)
    client = kernel.client()
    try:
        client.start_channels()
        client.wait_for_ready()
        reply = client.execute_interactive(CELL, output_hook=lambda each: said.append(each["content"].get("text", "")))
    finally:
        client.stop_channels()
        kernel.shutdown_kernel()
    assert reply["content"]["status"] == "ok", reply["content"]
    assert "mine" in "".join(said) and '{"hits":' in "".join(said) and "Warning" not in "".join(said)
