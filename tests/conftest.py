import gc

import pytest
from hypothesis import HealthCheck, settings

pytest_plugins = ["live", "postgres", "prefect_server"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(100_000)  # as the commands do


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """One worker takes the flows, whose servers and projects are slow to set up, and begins with them."""
    for item in items:
        item.add_marker(pytest.mark.xdist_group("flows" if item.path.parent.name == "flows" else item.path.stem))
    items.sort(key=lambda item: item.path.parent.name != "flows")


def pytest_collection_finish():
    gc.freeze()  # what the imports made lasts for the session
