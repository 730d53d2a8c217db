"""Every id against the contracts of Gymnasium and Stable-Baselines3."""

import copy
import pickle
import subprocess
import sys
import tracemalloc
from multiprocessing.reduction import ForkingPickler

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as check_sb3_env
from support import (
    IDS,
    IMAGE,
    SEARCH,
    VIEW_GRID,
    VQA,
    assert_same,
    get_small_arguments,
    play_episode,
    sample_actions,
)

from glimpse_gym import GlimpseError

CASES = [(env_id, {}) for env_id in IDS] + [
    (IMAGE, {"memory": True, "scales": 2, "reward": "label"}),
    (IMAGE, {"actions": "continuous", "reward": {"label": 1, "surprise": 5}}),
    (VIEW_GRID, {"moves": "neighbours", "azimuth": "hidden", "memory": True}),
    (VQA, {"view": "full", "reward": "answer", "outcome": "incorrect"} | get_small_arguments(VQA)),
    (SEARCH, {"actions": "continuous", "sensor": "crop", "memory": True, "dense": True}),
]


def make_small_env(env_id, **arguments):
    return gym.make(env_id, **get_small_arguments(env_id) | arguments)


@pytest.mark.filterwarnings("ignore::UserWarning:stable_baselines3")  # it advises uint8 images of 36 pixels
@pytest.mark.filterwarnings("error::UserWarning:gymnasium")
@pytest.mark.parametrize(("env_id", "arguments"), CASES)
def test_gymnasium_and_sb3_checkers_pass(env_id, arguments):
    env = make_small_env(env_id, render_mode="rgb_array", **arguments)
    check_env(env.unwrapped)
    check_sb3_env(env)
    for observation, *_ in play_episode(env, 0, np.random.default_rng(0)):
        assert observation in env.observation_space


@pytest.mark.parametrize("env_id", IDS)
def test_stock_ppo_trains_without_a_wrapper(env_id):
    model = PPO(
        "MultiInputPolicy",
        make_small_env(env_id),
        n_steps=32,
        batch_size=32,
        n_epochs=1,
        seed=0,
        device="cpu",
    )
    initial_weight = model.policy.action_net.weight.clone()
    assert not model.learn(32).policy.action_net.weight.equal(initial_weight)


@pytest.mark.parametrize("env_id", [IMAGE, VQA])
def test_observations_share_no_memory_with_the_environment(env_id):
    env = make_small_env(env_id, memory=True)
    expected = copy.deepcopy(play_episode(env, 3, np.random.default_rng(1)))
    rng, results = np.random.default_rng(1), [env.reset(seed=3)]
    for _ in expected[1:]:
        results.append(env.step(sample_actions(env.action_space, rng, 1)[0]))
    assert_same(results, expected)
    for observation, *_ in results:
        for value in observation.values():
            value.fill(-7)
    assert_same(play_episode(env, 3, np.random.default_rng(1)), expected)


@pytest.mark.parametrize("env_id", IDS)
def test_environment_continues_after_being_sent_to_another_process(env_id):
    env, reference = (make_small_env(env_id, memory=True) for _ in range(2))
    env.reset(seed=5), reference.reset(seed=5)
    ForkingPickler.dumps(env)  # this moves its tensors to shared memory
    assert_same(*(play_episode(e, None, np.random.default_rng(0)) for e in (env, reference)))
    assert_same(vars(env.unwrapped.core.native_state), vars(reference.unwrapped.core.native_state))


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
@pytest.mark.parametrize(("env_id", "arguments"), CASES)
def test_copy_continues_like_the_original(env_id, arguments, clone):
    env = make_small_env(env_id, **arguments)
    env.reset(seed=5)
    env.step(np.zeros_like(env.action_space.sample()))
    env_copy = clone(env)
    action = np.ones_like(env.action_space.sample()) * (-0.5 if "actions" in arguments else 1)
    assert_same(env_copy.step(action), env.step(action))
    assert_same(*(play_episode(e, None, np.random.default_rng(0)) for e in (env_copy, env)))


def test_import_does_not_load_torch_and_another_process_gives_the_same_episode():
    program = (
        "import sys, gymnasium as gym, glimpse_gym, glimpse_agents.cli; assert 'torch' not in sys.modules;"
        f"o, i = gym.make('glimpse_gym:GlimpseVQA-v0', **{get_small_arguments(VQA)}).reset(seed=11);"
        "print(i, o['task'].sum(), o['glimpse'].sum())"
    )
    observation, info = make_small_env(VQA).reset(seed=11)
    output = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert output == f"{info} {observation['task'].sum()!s} {observation['glimpse'].sum()!s}\n"


def test_spec_and_deep_copy_do_not_copy_the_images():
    images = np.random.default_rng(0).integers(0, 256, (400, 1, 200, 200), dtype=np.uint8)
    env = gym.make(IMAGE, dataset={"train": images})
    tracemalloc.start()
    copies = [env.spec, copy.deepcopy(env)]
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < images.nbytes / 4
    assert np.shares_memory(copies[1].unwrapped.world.images.numpy(), images)


def test_default_sizes_match_the_papers_and_a_scene_can_be_selected():
    env = gym.make(IMAGE)
    results = play_episode(env, 0, np.random.default_rng(0))
    assert (len(results), env.action_space.n, results[0][0]["glimpse"].shape) == (7, 441, (1, 8, 8))
    assert [result[0]["time"][0] for result in results] == pytest.approx(np.linspace(0, 1, 7))
    env.reset(options={"scene": 42})
    glimpse = env.step(21 * 9 + 12)[0]["glimpse"]
    assert_same(glimpse, env.unwrapped.world.data.images[42, :, 9:17, 12:20] / 255, 1e-7)
    assert make_small_env(VQA).action_space.nvec.tolist() == [1201, 40]


def test_step_requires_an_episode_in_progress():
    env = make_small_env(VQA, actions="continuous").unwrapped
    with pytest.raises(GlimpseError, match="reset before step"):
        env.step([0, 0, 0, 0])
    with pytest.raises(GlimpseError, match=r'"scene"\] must be an integer from 0'):
        env.reset(options={"scene": -1})
    env.reset()
    with pytest.raises(GlimpseError, match="outside"):
        env.step([np.nan, 0, 0, 0])
    assert env.step([0, 0, 0, 1])[1:3] == (0, True)
    with pytest.raises(GlimpseError, match="episode has terminated"):
        env.step([0, 0, 0, 0])
