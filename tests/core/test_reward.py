import gymnasium as gym
import pytest
from support import IMAGE

from glimpse_gym import GlimpseError
from glimpse_gym.rewards import resolve_reward


def test_rewards_can_be_added_and_scaled():
    def count_steps(state, observation):
        return state.step

    reference = gym.make(IMAGE)
    surprise = resolve_reward(reference.unwrapped.world, "surprise")
    envs = [gym.make(IMAGE, reward=r) for r in ({"surprise": 3, count_steps: -0.5}, surprise + 2 * surprise)]
    for env in (reference, *envs):
        env.reset(seed=0)
    expected = 3 * reference.step(220)[1]
    assert [env.step(220)[1] for env in envs] == pytest.approx([expected - 0.5, expected], abs=1e-6)


def test_reward_of_the_wrong_shape_raises():
    env = gym.make(IMAGE, reward=lambda state, observation: state.centre)
    env.reset(seed=0)
    with pytest.raises(GlimpseError, match=r"shape \(1,\), got torch.int64 of shape \(1, 2\)"):
        env.step(0)
