from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support import make_core, make_small_dataset, start_episodes

import glimpse_agents
from glimpse_agents.imaginative.model import ImaginativeModel
from glimpse_agents.imaginative.presets import get_preset
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.imaginative.train import build_model
from glimpse_agents.imaginative.trajectories import TrajectoryBuffer
from glimpse_agents.training import Batch
from glimpse_gym.core.world import World
from glimpse_gym.envs.world import make_world

TINY_SETTINGS = {
    "side": 16,
    "latent": 3,
    "width": 8,
    "hidden": 8,
    "samples": 4,
    "policy_samples": 4,
    "path_samples": 2,
    "paths": 8,
    "readout_width": 2,
    "autoencoder_steps": 2,
    "steps": 2,
    "calibration_steps": 1,
    "batch_size": 4,
    "readout_steps": (1, 1),
    "readout_batch_size": 4,
    "gain_steps": 1,
    "gain_batch_size": 2,
    "candidates": 2,
    "latent_steps": 1,
}


class Components(NamedTuple):
    world: World
    settings: ImaginativeSettings
    model: ImaginativeModel
    buffer: TrajectoryBuffer


@pytest.fixture(scope="session")
def tiny_settings():
    """Settings with which every stage runs in a fraction of a second."""
    return TINY_SETTINGS


@pytest.fixture(scope="session")
def build_components():
    """A function that builds a world of 12 scenes, tiny settings, an untrained model and an empty buffer."""

    def build_tiny_components(env_id, preset="quick", overrides=None, **arguments):
        world = make_world(env_id, split="train", dataset=make_small_dataset(env_id, 12), **arguments)
        settings = replace(get_preset(preset, world), **TINY_SETTINGS | (overrides or {}))
        torch.manual_seed(0)
        return Components(
            world, settings, build_model(world, settings), TrajectoryBuffer(world, settings, seed=0)
        )

    return build_tiny_components


@pytest.fixture(scope="session")
def train_run(tmp_path_factory):
    """A function that trains with the tiny settings and `overrides`, and returns the run directory."""

    def train_tiny_run(env_id, overrides=None, **arguments):
        run_directory = tmp_path_factory.mktemp("run")
        settings = TINY_SETTINGS | (overrides or {})
        glimpse_agents.train(
            "imaginative", env_id, run_directory, settings=settings, device="cpu", **arguments
        )
        return run_directory

    return train_tiny_run


@pytest.fixture(scope="session")
def make_batch():
    return lambda batch_size: Batch(0, "test", 0, 10, batch_size, torch.device("cpu"))


@pytest.fixture(scope="session")
def make_photographs():
    """A function that returns 20 random (3, size, size) images and their two alternating labels."""
    return lambda size: (
        np.random.default_rng(0).integers(256, size=(20, 3, size, size), dtype=np.uint8),
        np.arange(20) % 2,
    )


@pytest.fixture(scope="session")
def start_batch():
    """A function that resets a core to the first scenes, and returns it, its observation and its episodes."""

    def start_first_scenes(world, batch_size):
        core = make_core(world, batch_size)
        scenes = torch.arange(batch_size)
        return core, *start_episodes(core, scenes, scenes)

    return start_first_scenes
