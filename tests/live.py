"""One simulated business after four live months, shared by all tests. Copy it before changing it."""

import os
import shutil
from datetime import date

import pytest
from filelock import FileLock
from projects import score

from churn_pipeline import query
from churn_pipeline.demo.business import business_until


@pytest.fixture(scope="session")
def live_project(tmp_path_factory):
    shared = tmp_path_factory.getbasetemp()
    folder = (shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared) / "live"
    with FileLock(f"{folder}.lock"):
        if not (folder / "true_risk.parquet").exists():
            business = business_until(date(2025, 4, 1), 2500, seed=3, months=7, months_ahead=4)
            for month in range(4):
                if month:
                    business.advance(query("from call_list", folder).customer_id)
                business.write(folder)
                score(folder, business.today)
            business.true_risk().to_frame("risk").to_parquet(folder / "true_risk.parquet")
    return folder


@pytest.fixture
def live_copy(live_project, tmp_path):
    return shutil.copytree(live_project, tmp_path / "live", ignore=shutil.ignore_patterns("spill", ".partial-*"))
