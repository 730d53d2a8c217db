import gymnasium as gym
import pytest
from support import IMAGE, MeanImage


def test_perceiver_reward_is_the_decrease_in_its_error():
    env = gym.make(IMAGE, reward=MeanImage(), memory=True).unwrapped
    observation, info = env.reset(seed=0)
    errors = (env.world.data.images[info["scene"]] / 255 - 0.5) ** 2
    for action in (200, 203, 200, 30, 400, 401):
        seen = observation["seen"]
        observation, reward, *_ = env.step(action)
        assert reward == pytest.approx((errors * (observation["seen"] - seen)).mean(), abs=1e-6)
