"""Zoom, `first_glimpse`, `stop` and `glimpse_cost` through every adapter."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from pettingzoo.test import parallel_api_test
from support import FREE_VIEW, IMAGE, STREET, VIEW_GRID, ZOOM_ARGUMENTS, assert_same, get_small_arguments

from glimpse_agents import GlimpseVecEnv
from glimpse_gym.multi import observers_env, team_env

CASES = [
    (IMAGE, ZOOM_ARGUMENTS | {"stop": True, "glimpse_cost": 0.01, "first_glimpse": "widest", "memory": True}),
    (IMAGE, {"sensor": "zoom", "stop": True, "actions": "continuous", "reward": "label"}),
    (VIEW_GRID, {"stop": True, "moves": "neighbours", "first_glimpse": "center"}),
    (STREET, {"sensor": "zoom", "scales": 2, "stop": True}),
    (FREE_VIEW, {"sensor": "zoom", "first_glimpse": "random", "glimpse_cost": 0.5, "glimpses": 3}),
]


def test_each_zoom_level_doubles_the_window():
    env = gym.make(IMAGE, **ZOOM_ARGUMENTS, first_glimpse="widest")
    observation, info = env.reset(seed=0)
    image = env.unwrapped.world.images[info["scene"]].numpy() / 255
    np.testing.assert_allclose(observation["glimpse"], image.reshape(3, 8, 4, 8, 4).mean((2, 4)), atol=1e-6)
    assert (observation["zoom"], *observation["location"]) == (1, 0, 0)
    assert env.action_space == gym.spaces.MultiDiscrete([49, 3])
    for level, block in enumerate((1, 2)):
        observation = env.step([24, level])[0]
        window = image[:, 16 - 4 * block : 16 + 4 * block, 16 - 4 * block : 16 + 4 * block]
        expected = window.reshape(3, 8, block, 8, block).mean((2, 4))
        np.testing.assert_allclose(observation["glimpse"], expected, atol=1e-6)
        assert observation["zoom"] == level / 2


@pytest.mark.parametrize(("env_id", "arguments"), CASES)
def test_adapters_support_zoom_and_stop(env_id, arguments):
    arguments = get_small_arguments(env_id) | arguments
    check_env(gym.make(env_id, render_mode="rgb_array", **arguments).unwrapped)
    native, reference = (
        gym.make_vec(env_id, 3, mode, **arguments) for mode in ("vector_entry_point", "sync")
    )
    assert_same(native.reset(seed=1)[0], reference.reset(seed=1)[0])
    sb3_env = GlimpseVecEnv(env_id, 3, **arguments)
    sb3_env.reset()
    native.action_space.seed(0)
    for step in range(12):
        action = native.action_space.sample()
        action[step % 3] = native.core.actions.encode(torch.tensor([1]), stop=step % 4 == 0, answer=0)[0]
        assert_same(native.step(action)[:4], reference.step(action)[:4], 1e-6)
        assert sb3_env.step(action)[2][step % 3] or step % 4
    parallel_api_test((observers_env if env_id == FREE_VIEW else team_env)(env_id, 2, **arguments), 20)
