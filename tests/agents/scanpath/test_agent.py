"""`ScanpathAgent`: the network behind the `Agent` protocol."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from support import FORMAT_1_DIRECTORY, assert_same, make_core, start_episodes

import glimpse_gym
from glimpse_agents.policies import load_agent
from glimpse_agents.scanpath.agent import ScanpathAgent
from glimpse_agents.scanpath.prediction import sample
from glimpse_agents.scanpath.train import compute_bits_per_fixation
from glimpse_gym.data.frames import open_image
from glimpse_gym.evaluation import Rollout
from glimpse_gym.evaluation.agents import adapt_world

STORED_RUN = FORMAT_1_DIRECTORY / "scanpath"
VARIANTS = {"default": {}, "foveated": {"foveated": True}, "no-feedback": {"feedback": False}}


def evaluate_on_validation(agent, dataset, **arguments):
    return glimpse_gym.evaluate(
        agent, "GlimpseVQA-v0", dataset=dataset, split="validation", repeats=2, **arguments
    )


def reset_agent(agent, world, batch_size):
    """Start `batch_size` episodes on scene 0, and return the core and the first observation."""
    core = make_core(adapt_world(agent, world), batch_size)
    scenes = torch.zeros(batch_size, dtype=torch.int64)
    observation, episodes = start_episodes(core, scenes, torch.arange(batch_size))
    agent.reset(episodes)
    return core, observation


def compute_first_log_probs(agent, world, **observation_overrides):
    """Return the log-probability of every 40th cell as the first fixation."""
    core, observation = reset_agent(agent, world, 30)
    return agent.log_prob(observation | observation_overrides, core.actions.encode(torch.arange(30) * 40))


@pytest.fixture(scope="module", params=VARIANTS)
def evaluated_variant(request, make_objectives, small_dataset):
    """The objectives of one network variant, and its agent's result with all episodes in one batch."""
    objectives = make_objectives(**VARIANTS[request.param])
    return objectives, evaluate_on_validation(
        ScanpathAgent(objectives.network), small_dataset, batch_size=100
    )


@torch.no_grad()
def test_agent_and_training_give_the_same_likelihood(evaluated_variant):
    objectives, result = evaluated_variant
    expected = compute_bits_per_fixation(objectives.validation_runner)
    assert result["bits_per_fixation"] == pytest.approx(expected, abs=1e-4)


def test_metrics_are_independent_of_batch_size(evaluated_variant, small_dataset):
    objectives, expected = evaluated_variant
    result = evaluate_on_validation(ScanpathAgent(objectives.network), small_dataset, batch_size=3)
    assert_same(dict(result), dict(expected), 1e-5)


def test_log_prob_matches_sampling_frequencies(world):
    agent = ScanpathAgent(load_agent(STORED_RUN).network, temperature=0.4)
    core, observation = reset_agent(agent, world, 1200)
    frequencies = agent.act(observation)[:, 0].bincount(minlength=1200) / 1200
    core, observation = reset_agent(agent, world, 1200)
    probabilities = agent.log_prob(observation, core.actions.encode(torch.arange(1200))).exp()
    assert probabilities.sum() == pytest.approx(1, abs=1e-4)
    assert probabilities.max() > 0.05
    np.testing.assert_allclose(frequencies, probabilities, atol=0.03)


def test_supports_continuous_actions_and_more_steps_than_in_training(make_network, small_dataset):
    network = make_network()
    network.stop.linear.bias.data -= 9
    result = evaluate_on_validation(
        ScanpathAgent(network), small_dataset, actions="continuous", reward="answer", glimpses=9
    )
    assert result["length"] == 9


def test_cell_probabilities_are_independent_of_past_durations(make_network, world):
    agent = ScanpathAgent(make_network())
    core, observation = reset_agent(agent, world, 2)
    for cell in (100, 700, 420):
        action = core.actions.encode(torch.full((2,), cell), torch.tensor([100.0, 900.0]))
        after_short, after_long = agent.log_prob(observation, action).tolist()
        assert after_short == pytest.approx(after_long, abs=1e-6)
        observation, _ = core.step(action)


def test_scanpaths_are_never_empty(make_network, world):
    network = make_network()
    network.stop.linear.bias.data += 5
    samples = sample(ScanpathAgent(network), world.changed(view="full"), 3, 0)
    assert {len(scanpath) for scanpaths in samples for scanpath in scanpaths} == {1}


@pytest.mark.parametrize("overrides", [{"guidance": torch.zeros(30, 30, 40)}, {"task": torch.ones(30, 64)}])
def test_task_changes_the_prediction_only_with_guidance(make_network, world, overrides):
    guided, unguided = (ScanpathAgent(make_network(guidance=guidance)) for guidance in (True, False))
    log_probs = compute_first_log_probs(guided, world, **overrides)
    assert log_probs.isfinite().all()
    assert not torch.allclose(log_probs, compute_first_log_probs(guided, world))
    assert torch.equal(
        compute_first_log_probs(unguided, world, **overrides), compute_first_log_probs(unguided, world)
    )


def test_outcome_changes_the_prediction(make_network, world):
    agent = ScanpathAgent(make_network())
    predictions = {
        tuple(compute_first_log_probs(agent, world.changed(outcome=outcome)).tolist())
        for outcome in ("any", "correct", "incorrect")
    }
    assert len(predictions) == 3


@pytest.mark.parametrize("foveated", [True, False])
def test_only_the_full_view_depends_on_an_unseen_corner(
    make_network, world, small_dataset, tmp_path, foveated
):
    data = small_dataset.load("train")
    image = open_image(data.items[0].picture).resize((320, 240))
    image.save(tmp_path / "original.png")
    image.paste(Image.new("RGB", (60, 40), "red"))
    image.save(tmp_path / "marked.png")
    agent = ScanpathAgent(make_network(foveated=foveated))

    def predict_on_image(name):
        single_item = replace(data, items=(replace(data.items[0], picture=tmp_path / name),))
        dataset = replace(small_dataset, read=lambda *_: single_item)
        return compute_first_log_probs(agent, world.changed(dataset=dataset))

    assert agent.view == ("foveated" if foveated else "full")
    assert torch.equal(predict_on_image("original.png"), predict_on_image("marked.png")) == foveated


def test_stored_format_1_run_predicts_its_observers(small_dataset):
    assert evaluate_on_validation(load_agent(STORED_RUN), small_dataset)["bits_per_fixation"] > 2


def test_scanpaths_on_native_scenes_equal_those_in_the_frame(make_network, world):
    agent = ScanpathAgent(make_network())
    native_world = world.changed(frame_size="native", sensor="crop", glimpse_size=8)
    assert_same(*(sample(agent, adapt_world(agent, variant), 1, seed=0) for variant in (world, native_world)))


def test_agent_samples_a_cell_at_every_step_if_rectangles_cannot_stop(make_objectives, world):
    box_world = world.changed(sensor="box", actions="continuous", stop=False)
    agent = ScanpathAgent(make_objectives(world=box_world).network)
    torch.nn.init.constant_(list(agent.network.stop.parameters())[-1], 20)
    rollout = Rollout.from_world(adapt_world(agent, box_world), agent, torch.arange(4)).run_to_end()
    assert len(rollout.core.state.path[1:].flatten(0, 1).unique(dim=0)) > 12


def test_foveated_variant_refuses_centres_with_boxes(make_objectives, world):
    with pytest.raises(glimpse_gym.GlimpseError, match="set foveated=False"):
        make_objectives(world=world.changed(sensor="box"), foveated=True)
