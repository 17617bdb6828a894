import pytest
from given_scores import stub_scoring


@pytest.fixture
def given_scores(live_project, monkeypatch):
    stub_scoring(monkeypatch, live_project)
