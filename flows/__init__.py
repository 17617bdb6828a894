"""The Prefect flows, `monthly_score` and `backfill`, and whether there is a server to run them on."""

import os
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from churn_pipeline.flows.scoring import backfill, monthly_score

__all__ = ["backfill", "monthly_score"]

# Prefect reads these as it is imported.
os.environ.setdefault("DO_NOT_TRACK", "1")
os.environ.setdefault("PREFECT_SERVER_ANALYTICS_ENABLED", "false")
os.environ.setdefault("PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY", "false")


def named_server() -> str | None:
    """Prefect takes a second to import, so it is asked only where one of its settings could name a server."""
    home = Path(os.environ.get("PREFECT_HOME", "~/.prefect")).expanduser()
    files = [Path(os.environ.get("PREFECT_PROFILES_PATH", home / "profiles.toml"))]
    files += map(Path, [".env", "prefect.toml", "pyproject.toml"])
    texts = (file.name.encode() + file.read_bytes() for file in files if file.is_file())
    is_in_files = any(re.search(rb"(?is)prefect.*url['\"]?\s*=", text) for text in texts)
    if "prefect" not in sys.modules and "PREFECT_API_URL" not in os.environ and not is_in_files:
        return None
    from prefect.settings import get_current_settings

    return get_current_settings().api.url


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.scoring"), name)
