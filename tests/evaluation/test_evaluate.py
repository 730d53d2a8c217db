"""Evaluation is reproducible, and runs every policy on the same episodes."""

import collections

import numpy as np
import pytest
import torch
from evaluation_support import FREE_VIEW_ID, IMAGE_ID, RandomAgent
from support import MeanImage, assert_same

from glimpse_agents import compare
from glimpse_gym import GlimpseError, Shares, evaluate
from glimpse_gym.envs.world import make_world

IMAGES = np.random.default_rng(0).integers(0, 256, (23, 1, 12, 12), dtype=np.uint8)
ARGUMENTS = {"dataset": {"train": IMAGES[::-1] // 2, "test": IMAGES}, "glimpses": 3}


class StartRecorder(RandomAgent):
    """Records each episode's scene key and first glimpse location."""

    def __init__(self):
        self.starts = []

    def act(self, observation):
        if not observation["time"].any():
            self.starts += zip(self.episodes.keys, map(tuple, observation["location"].tolist()), strict=True)
        return super().act(observation)


def test_scenes_are_visited_equally_and_batch_size_has_no_effect():
    agents = {batch_size: StartRecorder() for batch_size in (1, 7, 100)}
    first, *others = [
        evaluate(agent, IMAGE_ID, repeats=2, batch_size=batch_size, perceiver=MeanImage(), **ARGUMENTS)
        for batch_size, agent in agents.items()
    ]
    assert list(collections.Counter(key for key, _ in agents[7].starts).values()) == [2] * 23
    assert agents[1].starts == agents[7].starts == agents[100].starts
    assert len({location for _, location in agents[7].starts}) > 20
    for result in others:
        assert_same((result.metrics, result.intervals), (first.metrics, first.intervals), 1e-8)
    assert evaluate(RandomAgent(), IMAGE_ID, repeats=2, seed=1, **ARGUMENTS)["return"] != first["return"]


def test_policy_order_has_no_effect_and_first_glimpses_are_equal():
    policies = {"unseeded": lambda _: np.random.randint(100), "random": "random", "coverage": "coverage"}
    forward, backward = (
        compare(ordered, IMAGE_ID, perceiver=MeanImage, **ARGUMENTS)
        for ordered in (policies, dict(reversed(policies.items())))
    )
    assert forward.record["policies"] == backward.record["policies"]
    assert len({result["error"][0] for result in forward.values()}) == 1
    difference = forward.record["differences"]["random"]["coverage"]["error"]
    assert difference["interval"][0] == [0, 0]
    expected = forward["coverage"]["error"][2] - forward["random"]["error"][2]
    assert difference["mean"][2] == pytest.approx(expected)


def test_shares_are_summed_before_dividing():
    class PoolingPerceiver(MeanImage):
        def score(self, truth):
            bright_count = (truth.image > 0.5).flatten(1).sum(1)
            zeros = torch.zeros_like(bright_count)
            return {
                "pooled": Shares(torch.stack([zeros + 9, zeros], 1), torch.stack([bright_count, zeros], 1))
            }

    result = evaluate(RandomAgent, IMAGE_ID, perceiver=PoolingPerceiver, **ARGUMENTS)
    assert result["pooled"] == pytest.approx([9 * 23 / (IMAGES > 127).sum()] * 3)


def test_policy_without_timing_uses_that_of_the_training_split():
    result = evaluate(RandomAgent, FREE_VIEW_ID, glimpses=64)
    lengths = [len(path) for item in make_world(FREE_VIEW_ID).data.items for path in item.scanpaths()]
    assert result["length"] == pytest.approx(np.mean(lengths), abs=0.4)


def test_misspelt_id_suggests_the_nearest():
    with pytest.raises(GlimpseError, match="Did you mean 'GlimpseVQA-v0'"):
        evaluate(RandomAgent, "GlimpsVQA-v1")


def test_numpy_integers_are_accepted_and_one_scene_has_no_interval(tmp_path):
    integers = {
        "seed": np.int64(1),
        "glimpses": np.int32(2),
        "glimpse_size": np.int64(3),
        "repeats": np.int64(2),
    }
    dataset = {"train": IMAGES[1:], "test": IMAGES[:1]}
    comparison = compare(["random"], dataset=dataset, perceiver=None, out=tmp_path, **integers)
    assert comparison["random"].intervals["return"] == [None, None]
