"""Optional abilities are detected on duck-typed objects, including those that delegate."""

import copy

import pytest
import torch
from evaluation_support import IMAGE_ID, SMALL_IMAGES, RandomAgent, make_agent_class
from support import MeanImage

from glimpse_gym import Agent, Perceiver, evaluate
from glimpse_gym.evaluation.composite import CompositePerceiver
from glimpse_gym.evaluation.protocols import SupportsBeliefs, SupportsPictures, SupportsReferences


class Proxy:
    def __init__(self, target):
        self.target = target

    def __getattr__(self, name):
        return getattr(self.target, name)


def test_protocols_are_structural_and_their_subclasses_are_nominal():
    subclass = type("Subclass", (Agent,), {})
    assert isinstance(RandomAgent(), Agent) and not isinstance(RandomAgent(), Perceiver)
    assert isinstance(MeanImage(), Perceiver) and not isinstance(MeanImage(), Agent)
    assert isinstance(subclass(), subclass) and not isinstance(RandomAgent(), subclass)


def test_delegating_agent_keeps_its_optional_members():
    def predict(self, observation):
        assert "canvas" in observation
        return torch.zeros(self.episodes.size, 10)

    agent = Proxy(make_agent_class(predict=predict, memory=True)())
    assert "own_accuracy" in evaluate(agent, IMAGE_ID, dataset=SMALL_IMAGES, glimpses=2)


@pytest.mark.parametrize("transform", [lambda composite: composite, copy.deepcopy])
def test_composite_perceiver_has_exactly_the_abilities_of_its_members(transform):
    first = type("First", (MeanImage,), {"beliefs": lambda self: 1, "meanings": {"a": "first"}})
    members = {"beliefs": lambda self: 2, "pictures": lambda self: 3, "meanings": {"a": "", "b": "second"}}
    composite = transform(CompositePerceiver([first(), type("Second", (MeanImage,), members)()]))
    assert isinstance(composite, SupportsBeliefs) and isinstance(composite, SupportsPictures)
    assert not isinstance(composite, SupportsReferences)
    assert (composite.beliefs(), composite.pictures()) == (1, 3)
    assert composite.meanings == {"a": "first", "b": "second"}
