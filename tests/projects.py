"""Small projects for tests."""

import tomli_w

from churn_pipeline.project import Project

SUBSCRIPTION = {
    "churn": {"definition": "subscription", "source": "subs", "window": "1 month"},
    "sources": {
        "subs": {
            "kind": "subscriptions",
            "path": "subs.csv",
            "customer": "customer",
            "start": "start",
            "end": "end",
            "complete_through": "2024-06-01",
        }
    },
}
INACTIVITY = {
    "churn": {
        "definition": "inactivity",
        "source": "orders",
        "window": "1 month",
        "active_within": "2 months",
    },
    "sources": {
        "orders": {
            "kind": "events",
            "path": "orders.csv",
            "customer": "customer",
            "time": "time",
            "complete_through": "2024-06-01",
        }
    },
}


def overlay(base, changes):
    """`base` with `changes` laid over it; None removes a key."""
    merged = base | {
        key: overlay(base.get(key, {}), value) if isinstance(value, dict) else value
        for key, value in changes.items()
    }
    return {key: value for key, value in merged.items() if value is not None}


def write_project(folder, base, files=None, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "churn.toml").write_text(tomli_w.dumps(overlay(base, changes)), encoding="utf-8")
    for name, content in (files or {}).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return Project.open(folder)
