from pathlib import Path

from churn_pipeline import layout


def write_report(folder: Path) -> Path:
    return folder / layout.REPORT
