"""The PettingZoo environments."""

import itertools

import numpy as np
import pytest
from pettingzoo.test import parallel_api_test, parallel_seed_test
from pettingzoo.utils import parallel_to_aec
from support import VQA, get_small_arguments

from glimpse_gym import GlimpseError, metrics
from glimpse_gym.data.scanpath import FRAME, cells
from glimpse_gym.multi import observers_env, team_env

ENV_FACTORIES = [
    team_env,
    lambda: observers_env(**get_small_arguments(VQA)),
    lambda: team_env(
        "GlimpseViewGrid-v0", 3, moves="neighbours", azimuth="hidden", reward="label", memory=True
    ),
    lambda: observers_env("GlimpseFreeView-v0", 12, reward="stde", actions="continuous", split="validation"),
]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make_env", ENV_FACTORIES)
def test_pettingzoo_api_and_seed_tests_pass(make_env):
    parallel_api_test(make_env(), num_cycles=40)
    parallel_seed_test(make_env)
    env = make_env()
    assert parallel_to_aec(env).possible_agents == env.possible_agents
    for agent, observation in env.reset()[0].items():
        assert observation in env.observation_space(agent)


def test_team_is_rewarded_for_each_pixel_once():
    def get_first_reward(actions):
        env = team_env(memory=True)
        seen = env.reset(seed=0)[0]["sensor_0"]["seen"]
        observations, rewards, _, _, infos = env.step(dict(zip(env.agents, actions, strict=True)))
        errors = (env.world.data.images[infos["sensor_0"]["scene"]] / 255 - env.world.moments.mean) ** 2
        assert rewards["sensor_0"] == rewards["sensor_1"]
        assert rewards["sensor_0"] == pytest.approx(
            (errors * (observations["sensor_0"]["seen"] - seen)).mean()
        )
        return rewards["sensor_0"]

    assert 0 < get_first_reward([220, 220]) < get_first_reward([220, 224])


def test_two_sensors_reach_an_error_in_fewer_steps_than_one():
    def count_steps_to_halve_error(agents, seed):
        env, tiles = team_env(agents=agents, memory=True), itertools.cycle([90, 258, 98, 266, 426, 434])
        observations, infos = env.reset(seed=seed)
        errors = (env.world.data.images[infos["sensor_0"]["scene"]] / 255 - env.world.moments.mean) ** 2
        steps = 0
        while env.agents and (errors * observations["sensor_0"]["seen"]).sum() < errors.sum() / 2:
            observations, steps = env.step({agent: next(tiles) for agent in env.agents})[0], steps + 1
        return steps

    single, pair = (
        np.mean([count_steps_to_halve_error(agents, seed) for seed in range(8)]) for agents in (1, 2)
    )
    assert pair < 0.7 * single


def replay_scanpaths(env, scanpaths):
    env.reset(seed=0, options={"scene": 1})
    rewards = []
    while env.agents:
        step = len(rewards)
        actions = {
            agent: [cells(path, FRAME)[step], round(path[step, 2] / 50) - 1]
            if step < len(path)
            else [1200, 0]
            for agent, path in zip(env.agents, scanpaths, strict=True)
        }
        rewards.append(env.step(actions)[1]["observer_0"])
    assert not any(rewards[:-1])
    return rewards[-1]


def test_observers_are_matched_one_to_one_so_identical_scanpaths_score_less():
    env = observers_env(agents=3, **get_small_arguments(VQA))
    item = env.world.data.items[1]
    humans = [path * [FRAME[0] / item.size[0], FRAME[1] / item.size[1], 1] for path in item.scanpaths()]
    diverse_reward = replay_scanpaths(env, humans[:3])

    agent_paths = [
        path[:length].numpy()
        for path, length in zip(env.core.state.scanpaths, env.core.state.step, strict=True)
    ]
    untimed, timed = metrics.pairwise(
        humans, agent_paths, FRAME, ["scanmatch", "scanmatch_duration"]
    ).values()
    pairs = 2 * untimed * timed / (untimed + timed + 1e-30)
    best = max(
        pairs[list(assignment), range(3)].mean()
        for assignment in itertools.permutations(range(len(humans)), 3)
    )
    assert diverse_reward == pytest.approx(best, abs=1e-6)
    assert all(replay_scanpaths(env, [path] * 3) < diverse_reward for path in humans)


def test_missing_or_invalid_action_leaves_the_state_unchanged():
    env = team_env()
    env.reset(seed=0)
    with pytest.raises(GlimpseError, match="no action for sensor_1"):
        env.step({"sensor_0": 1})
    with pytest.raises(GlimpseError, match="outside"):
        env.step({"sensor_0": 1, "sensor_1": 999})
    assert env.step({"sensor_0": 1, "sensor_1": 2})[0]["sensor_0"]["time"] == pytest.approx(1 / 6)


def test_render_shows_every_agent():
    env = observers_env(agents=2, render_mode="rgb_array", **get_small_arguments(VQA))
    env.reset(seed=0)
    height, width, _ = env.render().shape
    assert width > 2 * height
