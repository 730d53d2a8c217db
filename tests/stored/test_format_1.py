"""Runs and results of format 1 load and score as they did. Every Stable-Baselines3 baseline has a run."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from support import FORMAT_1_DIRECTORY

from glimpse_agents import compare, load_agent, train
from glimpse_gym import Comparison, GlimpseError
from glimpse_gym.migrations import RUN_FORMAT, migrate_results

COMPARISON_DIRECTORY = FORMAT_1_DIRECTORY / "comparison"
IMAGES = (np.arange(30 * 36).reshape(30, 1, 6, 6) ** 2 % 251).astype(np.uint8)
ALGORITHMS = ["ppo", "recurrent-ppo", "a2c", "dqn"]
ARGUMENTS = {"dataset": IMAGES, "glimpse_size": 3, "glimpses": 3, "perceiver": None, "device": "cpu"}


def test_stored_runs_reproduce_the_stored_results():
    expected = Comparison.load(COMPARISON_DIRECTORY)
    actual = compare({name: COMPARISON_DIRECTORY / name for name in ALGORITHMS}, **ARGUMENTS)
    for name in ALGORITHMS:
        assert actual[name]["return"] == pytest.approx(expected[name]["return"], rel=1e-5)
        assert name in str(expected)
    assert len(expected.to_frame()) == 2 * len(ALGORITHMS)


def test_stored_gaze_results_load_with_all_outcomes():
    comparison = Comparison.load(FORMAT_1_DIRECTORY / "gaze-results.json")
    assert list(comparison.outcomes) == ["correct", "incorrect"]
    assert set(comparison.to_frame()["policy"]) == {"simulated observers", "center"}
    assert comparison.to_markdown().count("| center |") == 10
    assert comparison.to_latex().count("center &") == 1


def test_migrated_results_keep_their_seed_count():
    record = json.loads((COMPARISON_DIRECTORY / "results.json").read_text())
    record["settings"]["seeds"] = 3
    assert {origin["seeds"] for origin in migrate_results(record)["provenance"].values()} == {None, 3}


def test_run_is_reused_only_without_custom_components(tmp_path):
    directory = shutil.copytree(FORMAT_1_DIRECTORY / "digits-ppo", tmp_path / "run")
    contents = {path: path.read_bytes() for path in directory.iterdir()}
    settings = json.loads((directory / "config.json").read_text())["settings"]
    train("ppo", "GlimpseImage-v0", directory, settings=settings)
    assert contents == {path: path.read_bytes() for path in contents}
    with pytest.raises(GlimpseError, match="did not record"):
        train("ppo", "GlimpseImage-v0", directory, settings=settings, reward=lambda state, _: state.step)


def test_run_of_a_newer_format_is_rejected(tmp_path):
    path = Path(shutil.copytree(COMPARISON_DIRECTORY / "ppo", tmp_path / "ppo"), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": RUN_FORMAT + 1}))
    with pytest.raises(GlimpseError, match=rf"format {RUN_FORMAT + 1}.*Upgrade"):
        load_agent(path.parent)
