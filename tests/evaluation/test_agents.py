"""`check_agent` and `evaluate` report invalid agents, and honour the views that agents declare."""

import pytest
import torch
from evaluation_support import FREE_VIEW_ID, IMAGE_ID, RandomAgent, make_agent_class
from support import make_small_dataset

from glimpse_agents import compare
from glimpse_gym import GlimpseError, check_agent, evaluate


def make_constant_agent(make_action):
    return make_agent_class(act=lambda self, observation: make_action(self.episodes.size))


@pytest.mark.parametrize(
    ("agent", "message"),
    [
        (
            make_constant_agent(lambda batch_size: torch.zeros(batch_size, 1, dtype=int)),
            r"Mine.act .* have shape \(5,\), got \(5, 1\)",
        ),
        (make_constant_agent(torch.zeros), "must be integers, got torch.float32"),
        (
            make_constant_agent(lambda batch_size: torch.full((batch_size,), 441)),
            r"441 of environment 0 is outside Discrete\(441\)",
        ),
        (make_constant_agent(lambda batch_size: None), "must be numbers .*, got None"),
        (lambda observation: [1, 2], r"must have shape \(\), got \(2,\)"),
        (lambda: 0, "must take one argument"),
        (
            type("Mine", (), {"act": lambda self, observation: 0}),
            r"needs a method reset\(episodes\), but has no such method",
        ),
        (make_agent_class(reset=lambda self: None), r"reset\(episodes\). Its parameters are \(\)"),
        (make_agent_class(__init__=lambda self, size: None), "pass an instance"),
        (make_agent_class(view="full"), "GlimpseImage-v0 has no full view"),
    ],
)
def test_check_agent_and_evaluate_report_the_same_error(agent, message):
    with pytest.raises(GlimpseError, match=message) as check_error:
        check_agent(agent)
    with pytest.raises(GlimpseError) as evaluate_error:
        evaluate(agent, IMAGE_ID, batch_size=5)
    assert str(check_error.value) == str(evaluate_error.value)


@pytest.mark.parametrize(
    ("scores", "options", "message"),
    [
        (torch.full((5, 1200), torch.nan), {}, "NaN"),
        (torch.zeros(5, 49), {}, r"shape \(5, 1200\)"),
        (torch.zeros(5, 1200), {"duration": 0.25}, "seconds"),
    ],
)
def test_choose_rejects_invalid_arguments(scores, options, message):
    agent = make_agent_class(
        act=lambda self, observation: self.episodes.choose(scores, observation, **options)
    )
    with pytest.raises(GlimpseError, match=message):
        check_agent(agent, FREE_VIEW_ID)


def test_full_image_requires_declaring_the_full_view():
    class ImageReader(RandomAgent):
        def reset(self, episodes):
            super().reset(episodes)
            assert episodes.image(0).mode == "RGB"

    dataset = make_small_dataset(FREE_VIEW_ID, 3)
    with pytest.raises(GlimpseError, match='declares view = "full"'):
        check_agent(ImageReader, FREE_VIEW_ID, dataset=dataset)
    ImageReader.view = "full"
    comparison = compare(
        {"reader": ImageReader, "random": "random"}, FREE_VIEW_ID, dataset=dataset, repeats=1
    )
    assert [[row[0] for row in group] for group in comparison.tables()[0].groups] == [
        ["simulated observers"],
        ["random"],
        ["reader (full view)"],
        ["±"],
    ]
