from functools import partial

import pytest

from glimpse_agents.sb3 import train as sb3_train
from glimpse_gym.core import pixels
from glimpse_gym.evaluation import likelihood

VERIFIED_MODELS = set()


@pytest.fixture(scope="module", autouse=True)
def verify_each_distribution_once():
    """Check `log_prob` once per class and settings, since the check replays 2,400 episodes."""

    def require_distribution(agent, world):
        key = type(agent), repr(getattr(getattr(agent, "network", agent), "settings", None))
        if likelihood.has_likelihood(agent, world) and key not in VERIFIED_MODELS:
            likelihood.require_distribution(agent, world)
            VERIFIED_MODELS.add(key)

    with pytest.MonkeyPatch.context() as patch:
        for module in ("agents", "recorder"):
            patch.setattr(f"glimpse_gym.evaluation.{module}.require_distribution", require_distribution)
        yield


@pytest.fixture(scope="module", autouse=True)
def skip_pyramids():
    """Sense without cached block sums, which take 60 MB for each test split and change no glimpse."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pixels, "MAX_PYRAMID_RATIO", 0)
        yield


@pytest.fixture
def short_return_estimates(monkeypatch):
    """Estimate the reward scale and the greedy policy's return from 8 episodes instead of 256."""
    monkeypatch.setattr(sb3_train, "_sample_returns", partial(sb3_train._sample_returns, episode_count=8))
