"""Rollouts call `predict` at the right times, and isolate agents from each other."""

import numpy as np
import pytest
import torch
from evaluation_support import IMAGE_ID, SMALL_IMAGES, RandomAgent, make_agent_class
from support import MeanImage

from glimpse_agents import compare
from glimpse_gym import GlimpseError, evaluate
from glimpse_gym.envs.world import make_world


@pytest.mark.parametrize("actions", ["discrete", "continuous"])
def test_predict_is_called_after_the_last_glimpse_and_supplies_the_answer(actions):
    # The agent predicts class 1 after the last glimpse, and class 0 before it.
    agent = make_agent_class(
        predict=lambda self, observation: torch.eye(10)[observation["time"][:, 0].long()]
    )
    labels = make_world(IMAGE_ID, split="test").labels.numpy()
    result = evaluate(agent, IMAGE_ID, glimpses=3, reward="label", actions=actions)
    assert result["own_accuracy"] == pytest.approx([np.mean(labels == label) for label in (0, 0, 1)])
    assert result["return"] == pytest.approx(np.mean(labels == 1))
    assert result["length"] == 3


def test_predict_with_wrong_shape_is_rejected():
    agent = make_agent_class(predict=lambda self, observation: torch.zeros(self.episodes.size, 3))
    message = r"Mine.predict must return scores of shape \(\d+, 10\).* got torch.float32 of shape \(\d+, 3\)"
    with pytest.raises(GlimpseError, match=message):
        evaluate(agent, IMAGE_ID)


def test_agent_that_mutates_its_inputs_affects_no_other_result():
    class MutatingAgent(RandomAgent):
        def act(self, observation):
            self.episodes.actions.grid.centres.zero_()
            self.episodes.sensor.acuity.zero_()
            observation["glimpse"].zero_()
            return torch.full((self.episodes.size,), 220)

    arguments = {"perceiver": MeanImage, "dataset": SMALL_IMAGES}
    expected = compare({"coverage": "coverage", "constant": lambda _: 220}, **arguments)
    actual = compare({"constant": MutatingAgent, "coverage": "coverage"}, **arguments)
    assert actual.record["policies"] == expected.record["policies"]
