"""The state that a custom reward receives."""

import copy
import pickle

import gymnasium as gym
import torch
from support import IMAGE

import glimpse_gym


def test_reward_can_keep_the_masks_of_earlier_steps():
    masks = []
    env = gym.make(IMAGE, glimpses=3, reward=lambda state, _: masks.append(state.ended) or state.step)
    env.reset(seed=0), env.step(0), env.step(1)
    assert [ended.item() for ended in masks] == [False, True]


def test_reward_receives_a_state_of_tensors_that_can_be_copied():
    states = []
    env = gym.make(IMAGE, reward=lambda state, _: states.append(state) or state.step)
    env.reset(seed=0, options={"scene": 5}), env.step(0)
    snapshots = copy.deepcopy(states[0]), pickle.loads(pickle.dumps(states[0]))
    env.step(1)
    assert states[0].step.tolist() == [2]
    for state in snapshots:
        assert isinstance(state, glimpse_gym.State)
        assert torch.equal(state.scene, torch.tensor([5])) and state.actions_taken.tolist() == [1]
