"""A step runs in NumPy on the CPU, and a user's overrides still receive tensors."""

import gymnasium as gym
import numpy as np
import pytest
from support import FREE_VIEW, assert_same, make_small_dataset, sample_actions

from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.free_view import FreeViewWorld
from glimpse_gym.rewards.scanpath import ScanMatch
from glimpse_gym.rewards.surprise import Surprise
from glimpse_gym.sensors import Retina


class CustomSurprise(Surprise):
    def __call__(self, state, observation):
        return super().__call__(state, observation).where(state.step.ge(0), observation["time"].unbind(1)[0])


class CustomScanMatch(ScanMatch):
    def begin(self, state, observation, rows):
        super().begin(state, observation, None if rows is None else rows.clone())

    def score_scanpaths(self, state, env_mask):
        return super().score_scanpaths(state, env_mask.clone()).clone()


class CustomRetina(Retina):
    def __call__(self, images, scene, centre):
        return super().__call__(images.clone(), scene.long(), centre.long()).clone()


class CustomWorld(FreeViewWorld):
    def first_look(self, bits):
        return super().first_look(bits.long()).long()

    def picture(self, scene):
        return super().picture(scene.long()).long()

    def context(self, scene):
        return {name: value.clone() for name, value in super().context(scene.long()).items()}


@pytest.mark.parametrize("dense", [False, True])
@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_overrides_receive_tensors_and_give_the_same_episodes(mode, dense):
    arguments = {"dataset": make_small_dataset(FREE_VIEW, 4), "autoreset_mode": mode, "memory": True}
    custom = EntryPoint(CustomWorld, FREE_VIEW)(
        3, sensor=CustomRetina(16, 3), reward=CustomSurprise() + CustomScanMatch(dense), **arguments
    )
    reference = gym.make_vec(
        FREE_VIEW, 3, sensor=Retina(16, 3), reward=Surprise() + ScanMatch(dense), **arguments
    )
    assert_same(custom.reset(seed=0), reference.reset(seed=0))
    rng, total_reward = np.random.default_rng(0), 0
    for _ in range(20):
        actions = sample_actions(reference.single_action_space, rng, 3)
        assert_same(result := custom.step(actions), reference.step(actions), 1e-6)
        total_reward += result[1].sum()
    assert total_reward > 0.1
