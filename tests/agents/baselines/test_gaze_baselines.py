import numpy as np
import pytest
import torch
from support import FREE_VIEW, make_core, make_small_dataset, start_episodes

import glimpse_gym
from glimpse_agents.baselines.center import Center
from glimpse_agents.baselines.random import Random as RandomPolicy
from glimpse_agents.baselines.saliency import Saliency
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout


@pytest.fixture(scope="module")
def training():
    return make_world("GlimpseFreeView-v0")


@pytest.fixture(scope="module")
def agents(training):
    return {agent_class: agent_class(training) for agent_class in (RandomPolicy, Center, Saliency)}


def test_saliency_beats_center_which_beats_random(training, agents):
    results = [
        glimpse_gym.evaluate(agent, "GlimpseFreeView-v0", split="validation", scenes=32, repeats=2)
        for agent in agents.values()
    ]
    random_score, center_score, saliency_score = (result["scanmatch"] for result in results)
    assert random_score < center_score < saliency_score - 0.1
    assert results[1]["bits_over_center"] == pytest.approx(0, abs=1e-5)
    assert results[2]["bits_over_center"] > 0
    human_lengths = [len(scanpath) for item in training.data.items for scanpath in item.scanpaths()]
    assert results[1]["length"] == pytest.approx(np.mean(human_lengths), abs=0.5)


@pytest.mark.parametrize("agent_class", [Center, Saliency])
def test_baseline_samples_match_its_log_probabilities(training, agents, agent_class):
    agent = agents[agent_class]
    core = make_core(training.changed(split="validation", view="full"), 1200)
    all_cells = torch.arange(1200)
    observation, episodes = start_episodes(core, all_cells * 0, all_cells)
    agent.reset(episodes)
    log_probs = agent.log_prob(observation, core.actions.encode(all_cells))
    agent.reset(episodes)
    sampled = log_probs[agent.act(observation)[:, 0]]
    assert log_probs.exp().sum() == pytest.approx(1, abs=1e-4)
    assert abs(sampled.mean() - (log_probs.exp() * log_probs).sum()) < 4 * sampled.std() / 1200**0.5


@pytest.mark.parametrize("arguments", [{"frame_size": "native", "glimpse_size": 16}, {"sensor": "box"}])
def test_saliency_beats_random_on_centres_with_boxes(arguments):
    arguments = arguments | {"dataset": make_small_dataset(FREE_VIEW, 12), "glimpses": 6}
    world = make_world(FREE_VIEW, **arguments)
    random, saliency = (
        Rollout.from_world(world.changed(view="full"), agent, torch.arange(12)).run_to_end().returns.mean()
        for agent in (RandomPolicy(world), Saliency(world))
    )
    assert saliency > 1.2 * random


def test_random_rectangles_are_the_windows_of_its_discrete_actions():
    world = make_world(FREE_VIEW, dataset=make_small_dataset(FREE_VIEW, 4), sensor="box", stop=False)
    rectangles, windows = (
        Rollout.from_world(world.changed(actions=actions), RandomPolicy(), torch.arange(4)).run_to_end()
        for actions in ("continuous", "discrete")
    )
    assert torch.equal(rectangles.core.state.path, windows.core.state.path)
