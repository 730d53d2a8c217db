"""Training the answerer and `infogain`, and comparing policies with them."""

from dataclasses import replace
from functools import partial
from unittest import mock

import pytest
import torch
from support import make_small_dataset

from glimpse_agents import compare, load_agent, load_perceiver
from glimpse_agents.answerer.train import FEATURES
from glimpse_agents.experiments import output
from glimpse_agents.sb3 import train as sb3_train
from glimpse_agents.training import Run
from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.errors import GlimpseError

VQA, SEARCH = "GlimpseVQA-v0", "GlimpseSearch-v0"
TINY_SETTINGS = {"width": 8, "hidden": 16, "steps": 3, "batch_size": 4, "gain_steps": 2}


@pytest.fixture(scope="module")
def output_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("comparison")


@pytest.fixture(scope="module")
@mock.patch.object(sb3_train, "_sample_returns", partial(sb3_train._sample_returns, episode_count=8))
def comparison(output_directory):
    return compare(
        ["random", "infogain", "ppo"],
        VQA,
        out=output_directory,
        settings={"answerer": TINY_SETTINGS, "ppo": {"steps": 16, "envs": 4, "rollout": 4, "batch_size": 16}},
        reward="answerer",
        dataset="shapes-vqa-small",
        glimpses=3,
        scenes=4,
        repeats=1,
    )


def test_comparison_reports_accuracy_references_and_observers(comparison, output_directory):
    assert len(comparison["random"]["accuracy"]) == len(comparison["infogain"]["own_accuracy"]) == 4
    assert comparison["random"]["accuracy"][0] == comparison["infogain"]["accuracy"][0]
    assert comparison.record["references"].keys() == {"blind", "whole"}
    assert (comparison.settings["reward"], comparison.settings["scenes"]) == ("answerer", 4)
    is_guided = {name: comparison.provenance[name]["guidance"] for name in ("ppo", "infogain", "perceiver")}
    assert is_guided == {"ppo": True, "infogain": False, "perceiver": False}
    text = repr(comparison)
    for label in ("blind", "whole", "simulated observers", "incorrect ones", "ppo (guided)"):
        assert label in text
    assert "belief" in (output_directory / "report.html").read_text("utf-8")
    assert sorted(path.parent.name for path in output_directory.glob("*/config.json")) == ["answerer", "ppo"]


@pytest.mark.usefixtures("comparison")
def test_infogain_shares_no_weights_with_the_evaluator(output_directory):
    evaluator = load_perceiver(output_directory / "answerer").model.network
    agent = load_agent(output_directory / "answerer")
    networks = [value for value in vars(agent).values() if isinstance(value, torch.nn.Module)]
    assert networks
    for network in networks:
        for parameter, evaluator_parameter in zip(network.parameters(), evaluator.parameters(), strict=False):
            assert not torch.equal(parameter, evaluator_parameter)


@pytest.mark.usefixtures("comparison")
def test_frozen_features_are_those_of_the_policy_model(output_directory):
    run = Run.open(output_directory / "answerer")
    weights = run.weights()
    for name, parameter in FEATURES.load(run, torch.device("cpu")).named_parameters():
        assert torch.equal(parameter, weights[f"scout.encoder.{name}"])
        assert not torch.equal(parameter, weights[f"judge.encoder.{name}"])


@mock.patch.object(output, "write_report", lambda *_: None)
def test_answerer_reads_the_marks_that_were_fixated_and_trains_no_unused_stage(tmp_path):
    settings = {"answerer": {"width": 24, "hidden": 32, "steps": 350, "batch_size": 10, "gain_steps": 10**6}}
    # The validation split has enough images to train on, and is generated faster.
    source = find_dataset(VQA, "shapes-detail")
    dataset = replace(
        source, read=lambda split, root: source.read(split.replace("train", "validation"), root)
    )
    arguments = {"dataset": dataset, "scenes": 60, "glimpses": 2}
    comparison = compare(["oracle", "random"], VQA, out=tmp_path, settings=settings, repeats=1, **arguments)
    assert comparison["oracle"]["accuracy"][-1] > 0.6
    assert comparison["random"]["accuracy"][-1] < 0.35
    with pytest.raises(GlimpseError, match="scout"):
        load_agent(tmp_path / "answerer")


@mock.patch.object(output, "write_report", lambda *_: None)
def test_search_run_has_infogain_and_no_perceiver(tmp_path):
    comparison = compare(
        ["infogain"],
        SEARCH,
        out=tmp_path,
        settings={"answerer": TINY_SETTINGS},
        dataset=make_small_dataset(SEARCH, 8),
        repeats=1,
    )
    target_found = comparison["infogain"]["target_found"]
    assert target_found[0] == 0
    assert target_found == sorted(target_found)
    with pytest.raises(GlimpseError, match="no answers to evaluate"):
        load_perceiver(tmp_path / "answerer")
