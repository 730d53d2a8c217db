import numpy as np
import pytest

from glimpse_agents import train


@pytest.fixture(scope="session")
def images():
    return np.random.default_rng(0).integers(0, 256, (40, 1, 12, 12), np.uint8)


@pytest.fixture(scope="session")
def ppo_settings():
    return {"steps": 12, "envs": 2, "rollout": 6, "batch_size": 6, "epochs": 1, "width": 8, "features": False}


@pytest.fixture(scope="session")
def train_ppo(images, ppo_settings):
    """A function that trains PPO for one rollout, by default on `images`."""

    def train_ppo(directory, env_id="GlimpseImage-v0", **arguments):
        return train("ppo", env_id, directory, settings=ppo_settings, **{"dataset": images} | arguments)

    return train_ppo
