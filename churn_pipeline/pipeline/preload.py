"""Work done ahead of a run's steps, while Prefect or a heavy library is still starting."""

import atexit
import importlib
import threading
import time
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path

from churn_pipeline.project import Project
from churn_pipeline.warehouse.read import latest_live_cutoff

seconds_ahead: dict[Path, float] = {}  # by project: loading that its next run counts as its own


def import_meanwhile(module: str) -> threading.Thread:
    """DuckDB leaves Python idle while it works, which is time enough to import a heavy library."""

    def attempt() -> None:
        with suppress(Exception):  # whoever needs the module will meet the fault
            importlib.import_module(module)

    # Ctrl-C can leave Python's import lock held, so exit waits for this thread, but not for ever.
    thread = threading.Thread(target=attempt, daemon=True)
    thread.start()
    atexit.register(thread.join, timeout=5)
    return thread


@cache
def warm_up(folder: Path) -> None:
    """Fills the file cache, once. Faults are left for the run to report."""
    began = time.perf_counter()
    with suppress(Exception):
        from churn_pipeline.history.history import load_history

        project = Project.open(folder)
        latest_live_cutoff(folder)  # refuses a newer warehouse before anything is written
        if not project.config.run.dask_scheduler and all(each.path for each in project.config.sources.values()):
            load_history(project, date.max)
            seconds_ahead[folder] = time.perf_counter() - began
