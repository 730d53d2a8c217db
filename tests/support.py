"""Helpers that several test files use."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from glimpse_gym.core.core import Core
from glimpse_gym.data.catalog import CATALOG, find_dataset
from glimpse_gym.rewards import resolve_reward

ROOT = Path(__file__).parent.parent
FORMAT_1_DIRECTORY = ROOT / "tests" / "stored" / "format-1"
IDS = list(CATALOG)
EXPLORATION_IDS, GAZE_IDS = IDS[:3], IDS[3:]
IMAGE, VIEW_GRID, STREET, VQA, SEARCH, FREE_VIEW = IDS
DEVICES = [
    "cpu",
    pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")),
]
ZOOM_ARGUMENTS = {
    "dataset": {"train": np.random.default_rng(0).integers(256, size=(9, 3, 32, 32), dtype=np.uint8)},
    "split": "all",
    "sensor": "zoom",
    "glimpse_size": 8,
    "scales": 3,
}


def get_small_arguments(env_id):
    """Arguments that select a small built-in split, which loads quickly."""
    return {"split": "validation"} | ({"dataset": "shapes-vqa-small"} if env_id == "GlimpseVQA-v0" else {})


def make_core(world, batch_size, sync=None, reward=None):
    return Core(world, batch_size, resolve_reward(world, reward), sync)


def start_episodes(core, scenes, seeds):
    """Return the first observation and the `Episodes`, for a test that steps the core directly."""
    core.seed(seeds)
    return core.reset(scenes=scenes), core.describe_episodes()


def sample_actions(space, rng, batch_size):
    """Sample actions. In gaze, one in four is a stop, so that episodes end at different steps."""
    space.seed(int(rng.integers(2**31)))
    actions = np.array([space.sample() for _ in range(batch_size)])
    if getattr(space, "nvec", [0])[0] == 1201:
        actions[:, 0] = np.where(rng.random(batch_size) < 0.25, 1200, actions[:, 0])
        actions[:, 1] %= 10
    return actions


def play_episode(env, seed, rng):
    """Return the results of `reset` and of every `step` of one episode with random actions."""
    results = [env.reset(seed=seed)]
    while len(results) == 1 or not results[-1][2]:
        results.append(env.step(sample_actions(env.action_space, rng, 1)[0]))
    return results


def assert_same(a, b, tolerance=0.0):
    """Compare nested dicts, tuples and arrays."""
    if isinstance(a, dict):
        assert a.keys() == b.keys()
        for key in a:
            assert_same(a[key], b[key], tolerance)
    elif isinstance(a, tuple | list) or getattr(a, "dtype", None) == np.dtype(object):
        for left, right in zip(a, b, strict=True):
            assert_same(left, right, tolerance)
    elif a is None or isinstance(a, str):
        assert a == b
    else:
        a, b = (np.asarray(value.cpu() if torch.is_tensor(value) else value) for value in (a, b))
        assert a.shape == b.shape
        np.testing.assert_allclose(a.astype(float), b.astype(float), rtol=0, atol=tolerance)


class MeanImage:
    """A perceiver that predicts grey for every unseen pixel."""

    def reset(self, episodes):
        self.episodes, self.canvas = episodes, episodes.canvas()

    def observe(self, observation):
        self.canvas.paste(observation["glimpse"], self.episodes.centre(observation))

    def score(self, truth):
        prediction = torch.where(self.canvas.seen > 0, self.canvas.picture, 0.5)
        return {"error": (prediction - truth.image).square().flatten(1).mean(1)}


def make_small_dataset(env_id, scenes):
    """Return an id's built-in data set, cut to the first `scenes` of each split."""
    source = find_dataset(env_id)

    def read_split(split, root):
        data = source.read(split, root)
        names = [
            name
            for name in ("items", "images", "labels", "class_maps")
            if getattr(data, name, None) is not None
        ]
        return replace(data, **{name: getattr(data, name)[:scenes] for name in names})

    return replace(source, read=read_split)
