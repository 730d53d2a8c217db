"""The trained belief, and the policies that read it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from support import SEARCH, make_core, start_episodes

from glimpse_agents import GlimpseVecEnv, load_agent
from glimpse_agents.belief.policy import BeliefTracker
from glimpse_agents.belief.samples import Samples
from glimpse_agents.belief.train import load_model
from glimpse_agents.sb3.perception import BeliefMemory, FeatureVecEnv
from glimpse_gym import evaluate
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout


def test_infogain_finds_the_named_block_on_new_scenes(belief_run, block_arguments):
    """A window has 7% of a scene. A policy that ignored the task would find half of the blocks at once."""
    result = evaluate(load_agent(belief_run.folder), SEARCH, repeats=1, **block_arguments)
    assert result["evidence_seen"][0] == 0
    assert result["evidence_seen"][1] > 0.8


def test_each_window_has_the_most_undelivered_probability(belief_run, block_arguments):
    world, agent = make_world(SEARCH, split="test", **block_arguments), load_agent(belief_run.folder)
    rollout, scenes = Rollout.from_world(world, agent, torch.arange(1)), torch.zeros(1200, dtype=torch.int64)
    width, height = world.gaze_set.items[0].size
    windows, is_undelivered = (
        world.locate(scenes, world.positions)[:, 3:7].tolist(),
        torch.ones(height, width),
    )
    for step, _ in enumerate(rollout):
        if step:
            belief = torch.nn.functional.interpolate(agent.belief[None], (height, width), mode="bilinear")
            masses = (belief[0, 0] * is_undelivered).numpy()
            left, top, right, bottom = rollout.core.state.centre[0, 3:7].tolist()
            best = max(masses[y0:y1, x0:x1].sum() for x0, y0, x1, y1 in windows)
            assert masses[top:bottom, left:right].sum() > 0.85 * best
            is_undelivered[top:bottom, left:right] = 0


@pytest.mark.parametrize(
    "arguments", [{}, {"sensor": "retina", "scales": 2}, {"sensor": "zoom", "scales": 2}]
)
def test_training_views_give_the_belief_that_the_observations_give(belief_run, block_arguments, arguments):
    world = make_world(SEARCH, split="test", **block_arguments | arguments | {"actions": "discrete"})
    model = load_model(belief_run, world.device)
    samples = Samples(world, model, max_images=1)
    paths, centres = samples.record_paths(2), samples._follow_prior(torch.arange(2))
    prior_keys = model.prior(samples.overviews.select(samples.image_indices))
    prior, expected = (
        model.compute_log_beliefs(keys, samples.tokens[:, None]).exp().view(2, 30, 40)
        for keys in (prior_keys, model.update(prior_keys, model.update.summarise_views(paths.views)))
    )

    observation, episodes = start_episodes(make_core(world, 2), samples.scenes, torch.arange(2))
    tracker = BeliefTracker(model, episodes)
    for step, centre in enumerate(centres.unbind(1)):
        observation |= world.grid.projection.describe_centres(centre)
        observation["glimpse"], observation["time"][:] = world.sense(samples.scenes, centre), step / 3
        belief = tracker.update(observation)
    torch.testing.assert_close(belief, expected, atol=1e-5, rtol=0.01)
    assert not torch.allclose(belief, prior, atol=1e-5, rtol=0.01)


def test_features_in_training_follow_each_new_episode_and_its_task(belief_run, block_arguments):
    model, arguments = load_model(belief_run, "cpu"), block_arguments | {"actions": "discrete", "stop": True}
    venv = GlimpseVecEnv(SEARCH, 2, **arguments)
    venv.seed(0)
    env = FeatureVecEnv(venv, model)
    observation, dones, memories = env.reset(), np.ones(2, bool), {}
    for position in (0, 1200, 500, 1200, 700):
        for index in range(2):
            if dones[index]:
                tasks = (venv.env.world.tasks[int(venv.env.core.state.scene[index])],)
                episodes = replace(venv.env.core.describe_episodes(), size=1, tasks=tasks)
                memories[index] = BeliefMemory(model, episodes)
            inputs = {key: torch.tensor(array[index : index + 1]) for key, array in observation.items()}
            expected = memories[index].update(inputs)[0]
            np.testing.assert_allclose(observation["features"][index], expected, rtol=0.02, atol=1e-3)
        observation, _, dones, _ = env.step(np.array([[position, 0], [300, 0]]))
