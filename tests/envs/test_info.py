"""`info`, and TorchRL, which converts all of its entries to tensors."""

import copy
import pickle

import gymnasium as gym
import pytest
from support import FREE_VIEW, IDS, IMAGE, VQA, get_small_arguments
from torchrl.envs import GymEnv, GymWrapper, PettingZooWrapper

from glimpse_gym.multi import observers_env, team_env

SMALL_VQA = get_small_arguments(VQA)


def test_task_is_read_by_key_from_any_copy():
    env = gym.make(VQA, **SMALL_VQA)
    info = env.reset(options={"scene": 2})[1]
    expected = env.unwrapped.world.tasks[2]
    converted = gym.wrappers.NumpyToTorch(env).reset(options={"scene": 2})[1]
    for other in (info, info.copy(), copy.deepcopy(info), pickle.loads(pickle.dumps(info)), converted):
        assert other["task"] == other.get("task") == expected and "task" in other and expected in repr(other)
        assert dict(other) == {"scene": 2}
    assert info.get("score") is None
    envs = gym.make_vec(VQA, 2, **SMALL_VQA)
    assert envs.reset(options={"scene": 2})[1]["task"].tolist() == [expected] * 2


def assert_rolls_out(env, batch_size=()):
    rollout = env.rollout(18, break_when_any_done=False)
    env.close()
    assert rollout.shape == (*batch_size, 18) and rollout["next", "done"].any()
    return rollout


@pytest.mark.parametrize("env_id", IDS)
def test_torchrl_rolls_out_every_id(env_id):
    assert assert_rolls_out(GymEnv(env_id, **get_small_arguments(env_id)))["glimpse"].std() > 0


@pytest.mark.parametrize("mode", ["same_step", "disabled"])
@pytest.mark.parametrize("env_id", [IMAGE, VQA])
def test_torchrl_rolls_out_a_vector_environment(env_id, mode):
    envs = gym.make_vec(env_id, 3, autoreset_mode=mode, glimpses=4, **get_small_arguments(env_id))
    rollout = assert_rolls_out(GymWrapper(envs), (3,))
    if mode == "disabled":  # with same_step, TorchRL reads no final observation that is a dict
        assert (rollout["next", "time"][rollout["next", "done"]] > 0).all()


def test_torchrl_rolls_out_a_sync_vector_environment():
    envs = gym.make_vec(VQA, 2, "sync", {"autoreset_mode": "SameStep"}, **SMALL_VQA)
    assert_rolls_out(GymWrapper(envs), (2,))


@pytest.mark.filterwarnings("ignore:PettingZoo in TorchRL")
@pytest.mark.parametrize("make_env", [team_env, lambda: observers_env(FREE_VIEW, 12, split="validation")])
def test_torchrl_rolls_out_a_multi_agent_environment(make_env):
    assert_rolls_out(PettingZooWrapper(make_env()))
