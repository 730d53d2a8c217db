"""Action spaces: validation, stopping, and moves between neighbouring views."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from support import IMAGE, VIEW_GRID, assert_same

from glimpse_gym import GlimpseError


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (441, "outside Discrete"),
        (-1, "outside"),
        (1.5, "integers"),
        ([1, 2], "shape"),
        ("up", "must be numbers"),
    ],
)
def test_invalid_action_raises_and_leaves_the_state_unchanged(action, message):
    env, reference = (gym.make(IMAGE).unwrapped for _ in range(2))
    env.reset(seed=0), reference.reset(seed=0)
    with pytest.raises(GlimpseError, match=message):
        env.step(action)
    assert_same(env.step(5), reference.step(5))


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
def test_stop_ends_the_episode_with_its_answer_and_has_no_glimpse_cost(actions):
    env = gym.make(IMAGE, stop=True, glimpse_cost=0.25, reward="label", actions=actions).unwrapped
    label = env.world.labels[env.reset(seed=0)[1]["scene"]]
    move, stop = (
        env.core.actions.encode(torch.tensor([7]), stop=flag, answer=label)[0] for flag in (False, True)
    )
    observation, *result, _ = env.step(move)
    assert result == [-0.25, False, False]
    final_observation, *result, _ = env.step(stop)
    assert result == [1.0, True, False]
    assert_same(final_observation, observation)


def test_default_stride_gives_at_most_1200_positions():
    env = gym.make(IMAGE, dataset={"train": np.zeros((2, 3, 300, 500), np.uint8)}, glimpse_size=20)
    assert 900 < env.action_space.n <= 1200


def test_hidden_azimuth_is_relative_to_the_first_view_and_wraps():
    env = gym.make(VIEW_GRID, azimuth="hidden", moves="neighbours")
    for seed in range(4):
        first, info = env.reset(seed=seed)
        core = env.unwrapped.core
        x, y = (core.state.centre[0] - 16).tolist()
        grid = core.world.data.images[info["scene"]] / 255
        assert first["location"][0] == pytest.approx(-11 / 12)
        left = env.step(3)[0]
        assert left["location"][0] == pytest.approx(11 / 12)
        assert_same(left["glimpse"], np.roll(grid, 32 - x, 2)[:, y : y + 32, :32], 1e-7)
        assert_same(core.get_truth().image[0], np.roll(grid, -x, 2), 1e-7)
