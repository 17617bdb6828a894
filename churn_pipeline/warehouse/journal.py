"""Runs that are under way, or that ended without publishing. The next publish moves them into `runs`."""

import json
from pathlib import Path
from typing import Any

from churn_pipeline import layout


def path_of(folder: Path, run_id: str) -> Path:
    return folder / layout.JOURNAL / f"{run_id}.json"


def entries(folder: Path) -> list[dict[str, Any]]:
    paths = sorted((folder / layout.JOURNAL).glob("[0-9]*.json"))
    return [json.loads(text) for path in paths if (text := path.read_text("utf-8"))]
