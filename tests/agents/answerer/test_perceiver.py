"""The learnt answerer as a perceiver and as a reward."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from PIL import Image

import glimpse_gym
from glimpse_agents import load_agent, load_perceiver, train
from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.data.frames import open_image
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation.rollout import Rollout

VQA = "GlimpseVQA-v0"
ENV_ARGUMENTS = {"dataset": "shapes-vqa-small", "glimpses": 3}


@pytest.fixture(scope="module")
def run_directory(tmp_path_factory):
    settings = {"width": 8, "hidden": 16, "steps": 3, "batch_size": 4, "gain_steps": 1}
    directory = tmp_path_factory.mktemp("answerer")
    train("answerer", VQA, directory, settings=settings, **ENV_ARGUMENTS)
    return directory


@pytest.fixture(scope="module")
def perceiver(run_directory):
    return load_perceiver(run_directory)


class CornerAgent:
    def reset(self, episodes):
        self.episodes = episodes

    def act(self, observation):
        return self.episodes.look_at([(60, 60)] * self.episodes.size, observation, stop=False)


def collect_beliefs(perceiver, world):
    """Return the beliefs about every scene after each of `CornerAgent`'s glimpses."""
    rollout = Rollout.from_world(world, CornerAgent(), torch.arange(len(world)))
    perceiver.reset(rollout.episodes)
    beliefs = []
    for observation in rollout:
        perceiver.observe(observation)
        beliefs.append(perceiver.beliefs())
    return beliefs


def make_edited_world(edit_item):
    source = find_dataset(VQA, "shapes-vqa-small")

    def read_split(split, root):
        data = source.read(split, root)
        return replace(data, items=tuple(map(edit_item, data.items[:6])))

    return make_world(VQA, dataset=replace(source, name="edited", read=read_split), split="test", glimpses=3)


def paint_box(item, box, directory):
    image = open_image(item.picture).copy()
    image.paste(Image.new("RGB", (box[2] - box[0], box[3] - box[1]), "red"), box)
    path = directory / f"{item.name}-{box[0]}.png"
    image.save(path)
    return replace(item, picture=path)


def test_beliefs_depend_only_on_glimpses_and_question(perceiver, tmp_path):
    def collect_edited(edit_item):
        return collect_beliefs(perceiver, make_edited_world(edit_item))

    reference = collect_edited(lambda item: item)
    assert collect_edited(lambda item: paint_box(item, (230, 0, 320, 240), tmp_path)) == reference  # unseen
    assert collect_edited(lambda item: replace(item, answer="red")) == reference
    assert collect_edited(lambda item: replace(item, guidance=item.guidance[::-1])) == reference
    seen_at_step_1 = collect_edited(lambda item: paint_box(item, (20, 20, 80, 50), tmp_path))
    assert seen_at_step_1[0] == reference[0]
    assert seen_at_step_1[1] != reference[1]
    assert collect_edited(lambda item: replace(item, task="Is the star larger?")) != reference


def test_rewards_sum_to_the_decrease_in_loss(perceiver):
    env = gym.make(VQA, reward=perceiver.as_reward(), memory=False, split="test", **ENV_ARGUMENTS)
    cells = [100, 900, 437]
    for _ in range(2):  # the second episode checks that reset clears the canvas
        env.reset(seed=0, options={"scene": 5})
        episode_return = sum(env.step([cell, 3])[1] for cell in cells)

    world, network = env.unwrapped.world, perceiver.model.network
    scene = torch.tensor([5])
    canvas = Rollout.from_world(world, CornerAgent(), scene).episodes.canvas()
    losses = []
    for centre in [torch.tensor([[160, 120]]), *world.positions[cells, None]]:
        canvas.paste(world.sense(scene, centre), centre)
        belief = network(canvas.picture, canvas.acuity, network.tokenise_tasks([world.tasks[5]])[:, None])
        losses.append(-belief.answers[0, 0, world.labels[5]].item())
    assert episode_return == pytest.approx(losses[0] - losses[-1], abs=1e-5)
    assert episode_return != 0


def test_accuracy_counts_the_most_likely_answers(perceiver):
    world = make_world(VQA, split="test", **ENV_ARGUMENTS)
    predictions = [
        [max(belief, key=belief.get) for belief in beliefs] for beliefs in collect_beliefs(perceiver, world)
    ]
    expected = np.mean(np.array(predictions) == [item.answer for item in world.gaze_set.items], 1)
    result = glimpse_gym.evaluate(CornerAgent, VQA, perceiver=perceiver, repeats=1, **ENV_ARGUMENTS)
    assert result["accuracy"] == pytest.approx(expected.tolist())


def test_shared_canvases_score_as_separate_episodes(perceiver, run_directory):
    # Questions about one image are consecutive, and the episodes stop at different steps.
    arguments = {"scenes": 9, "glimpses": 5, "repeats": 2, "perceiver": perceiver}
    shared, separate = (
        glimpse_gym.evaluate(
            load_agent(run_directory), VQA, batch_size=size, reward=perceiver.as_reward(), **arguments
        ).episodes
        for size in (18, 1)
    )
    assert shared["group"].nunique() == 2 and shared["length"].nunique() > 1
    for name in ("fixations", "answer", "perceiver_answer"):
        assert shared[name].tolist() == separate[name].tolist()
    np.testing.assert_allclose(shared["return"], separate["return"], atol=1e-5)
