"""Where things are inside a project folder."""

from pathlib import Path

CONFIG = "churn.toml"
USER_FEATURES = Path("features")
OUTPUT = Path("warehouse")

# The record: these cannot be rebuilt.
WAREHOUSE = OUTPUT / "churn.duckdb"
SNAPSHOTS = OUTPUT / "snapshots"
JOURNAL = OUTPUT / "journal"
REPLACED = OUTPUT / "replaced"  # the scores behind lists that went out, and whose month was then scored again

# Rebuilt on demand.
MODELS = OUTPUT / "models"
REPORT = OUTPUT / "report.html"
LATEST_SCORES = OUTPUT / "latest_risk_scores.parquet"
CACHE = OUTPUT / "cache"
LOCK = OUTPUT / ".lock"

# The run history and notification blocks of the server that `churn schedule` starts.
PREFECT = OUTPUT / "prefect"
PARTIAL = ".partial-"  # starts the name of anything still being written
