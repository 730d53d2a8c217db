import pytest

from glimpse_agents.experiments import output
from glimpse_gym.evaluation import journal


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    monkeypatch.setattr(output, "write_report", lambda *_: None)


@pytest.fixture
def computed_parts(monkeypatch):
    """The name of the part, such as `episodes` or `observers`, of each evaluation that computes rows."""
    parts = []

    def track_progress(batches, part, total):
        parts.extend([part] if total else [])
        return batches

    monkeypatch.setattr(journal, "track_progress", track_progress)
    return parts
