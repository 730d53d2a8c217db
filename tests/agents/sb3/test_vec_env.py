import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3.common.vec_env import DummyVecEnv
from support import assert_same, make_small_dataset, sample_actions

from glimpse_agents import GlimpseVecEnv


def include_hidden(infos):
    return [info | info.hidden for info in infos]


@pytest.mark.parametrize("env_id", ["GlimpseImage-v0", "GlimpseVQA-v0"])
def test_glimpse_vec_env_equals_dummy_vec_env(env_id):
    dataset = make_small_dataset(env_id, 12)
    venv = GlimpseVecEnv(env_id, 3, dataset=dataset)
    reference = DummyVecEnv([lambda: gym.make(env_id, dataset=dataset)] * 3)
    for env in (venv, reference):
        env.seed(5)
        env.set_options([{}, {"scene": 2}, {}])
    assert_same(venv.reset(), dict(reference.reset()))
    rng = np.random.default_rng(0)
    returns = np.zeros(3)
    for _ in range(20):
        actions = sample_actions(venv.action_space, rng, 3)
        observation, rewards, dones, infos = venv.step(actions)
        returns += rewards
        for env_index in dones.nonzero()[0]:
            assert infos[env_index].pop("episode")["r"] == pytest.approx(returns[env_index])
        returns[dones] = 0
        *expected, expected_infos = reference.step(actions)
        assert_same((observation, rewards, dones, infos), (*expected, include_hidden(expected_infos)), 1e-7)
        assert venv.reset_infos == include_hidden(reference.reset_infos)
