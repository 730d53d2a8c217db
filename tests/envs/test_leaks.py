"""Observations and infos contain no information that the agent must not have."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import EXPLORATION_IDS, GAZE_IDS, IDS, assert_same, get_small_arguments, sample_actions

from glimpse_agents.baselines.center import Center
from glimpse_agents.baselines.coverage import Coverage
from glimpse_gym.core.pixels import ArrayPixels
from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.envs.world import make_world
from glimpse_gym.sensors import Canvas


def collect_agent_inputs(env):
    """Return every observation and info of one episode."""
    rng, inputs = np.random.default_rng(4), [env.reset(seed=0, options={"scene": 3})]
    while not env.core.any_done:
        observation, *_, info = env.step(sample_actions(env.action_space, rng, 1)[0])
        inputs.append((observation, info))
    return inputs


def find_small_dataset(env_id):
    return find_dataset(env_id, get_small_arguments(env_id).get("dataset"))


def transform_dataset(source, transform):
    return replace(source, read=lambda split, root: transform(split, source.read(split, root)))


@pytest.mark.parametrize("env_id", IDS)
def test_unseen_pixels_do_not_affect_observations(env_id):
    env = gym.make(env_id, memory=True, **get_small_arguments(env_id)).unwrapped
    expected, world, state = collect_agent_inputs(env), env.world, env.core.state
    unseen = Canvas(world.sensor, world.frame, 1).compute_coverage(state.path[: int(state.step) + 1, 0]) == 0
    assert unseen.float().mean() > 0.1
    world.pixels = ArrayPixels(torch.where(unseen, 255 - world.images, world.images).numpy(), world.device)
    world.look = world.sense  # bypasses the cached block sums of the original pixels
    assert_same(collect_agent_inputs(env), expected)


@pytest.mark.parametrize("env_id", IDS)
def test_labels_answers_boxes_and_scanpaths_do_not_affect_observations(env_id):
    def rotate_annotations(split, data):
        if env_id in EXPLORATION_IDS:
            arrays = {"labels": data.labels, "class_maps": data.class_maps}
            return replace(data, **{name: np.roll(a, 1, 0) for name, a in arrays.items() if a is not None})
        pairs = zip(data.items, data.items[1:] + data.items[:1], strict=True)
        names = ("trials", "answer", "boxes", "needed")
        return replace(data, items=tuple(replace(a, **{n: getattr(b, n) for n in names}) for a, b in pairs))

    source = find_small_dataset(env_id)
    datasets = source, transform_dataset(source, rotate_annotations)
    assert_same(*(collect_agent_inputs(gym.make(env_id, dataset=d, memory=True).unwrapped) for d in datasets))


@pytest.mark.parametrize("env_id", IDS)
def test_built_in_splits_share_no_scene(env_id):
    worlds = [make_world(env_id, split=split) for split in ("train", "validation", "test")]
    scenes = [{hash(image.tobytes()) for image in world.images.numpy()} for world in worlds]
    assert len(set.union(*scenes)) == sum(map(len, scenes))


@pytest.mark.parametrize("env_id", IDS)
def test_fitted_statistics_depend_only_on_the_training_split(env_id):
    def replace_test_split(split, data):
        return source.read("validation", None) if split == "test" else data

    def fit_statistics(world):
        if env_id in GAZE_IDS:
            return world.moments, Center(world.training).log_bias
        return world.moments, world.class_prior, Coverage(world.training)._prior_uncertainty

    source = find_small_dataset(env_id)
    datasets = source, transform_dataset(source, replace_test_split)
    assert_same(*(fit_statistics(make_world(env_id, split="test", dataset=d)) for d in datasets))
