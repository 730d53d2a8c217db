"""Runs of format 2 load and score as they did, and are reused unless they depend on a bytecode hash."""

import json
import runpy
import shutil
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import pytest
from support import assert_same, make_small_dataset

import glimpse_gym
from glimpse_agents import load_agent, train
from glimpse_gym import Comparison, GlimpseError
from glimpse_gym.evaluation.tables import DISTRIBUTION_COLUMNS, PAPER_COLUMNS

STORED = Path(__file__).with_name("format-2")
SCORES = json.loads((STORED / "scores.json").read_text())
QUESTIONS = make_small_dataset("GlimpseVQA-v0", 3)
cases = SimpleNamespace(**runpy.run_path(str(STORED / "cases.py")))
# The preset of `ppo` for tasks with boxes has changed, so the stored run matches only with its former values.
cases.QUESTION_SETTINGS["ppo"] |= {"network": "flat", "features": False, "learning_rate": 0.002, "epochs": 3}
cases.SB3_SETTINGS["features"] = False


@pytest.fixture(autouse=True)
def enter_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(STORED, tmp_path / "stored"))
    monkeypatch.setattr("glimpse_agents.experiments.output.write_report", lambda *arguments: None)
    glimpse_gym.register("CornerWorld-v0", cases.CornerWorld)
    yield
    del gymnasium.registry["CornerWorld-v0"]


def assert_runs_unchanged():
    paths = [path.relative_to(STORED) for path in STORED.rglob("*") if path.stem in ("config", "weights")]
    assert [path for path in paths if path.read_bytes() != (STORED / path).read_bytes()] == []


@pytest.mark.parametrize("name", ["images", "questions"])
def test_comparison_of_built_in_policies_is_reused_and_scores_as_before(name):
    comparison = cases.compare_images() if name == "images" else cases.compare_questions(QUESTIONS)
    expected = Comparison.load(STORED / name).record
    for policy, metrics in expected["policies"].items():
        # Format 2 compared scanpaths with observers that were not truncated at `glimpses`.
        names = metrics.keys() - {*PAPER_COLUMNS, *DISTRIBUTION_COLUMNS}
        assert_same(
            {key: comparison[policy][key] for key in names}, {key: metrics[key] for key in names}, 1e-4
        )
    assert all(
        origin.items() <= comparison.provenance[key].items() for key, origin in expected["provenance"].items()
    )
    assert Comparison.load(STORED / name).episodes is None
    assert_runs_unchanged()


def test_policy_is_not_reused_after_its_reward_model_was_retrained():
    shutil.rmtree("questions/answerer")
    with pytest.raises(GlimpseError, match=r"Cannot verify that the run in questions.ppo .* this reward"):
        cases.compare_questions(QUESTIONS)


def test_policy_is_not_reused_with_another_glimpse_cost():
    with pytest.raises(GlimpseError, match=r"Cannot verify that the run in questions.ppo .* this reward"):
        cases.compare_questions(QUESTIONS, glimpse_cost=0.1)


def test_scanpath_run_is_reused_and_scores_as_before():
    agent = load_agent(cases.train_scanpath(QUESTIONS).folder)
    result = glimpse_gym.evaluate(agent, "GlimpseVQA-v0", dataset=QUESTIONS, glimpses=2, repeats=1)
    assert result["return"] == pytest.approx(SCORES["scanpath"], rel=1e-4)
    assert_runs_unchanged()


@pytest.mark.parametrize("name", cases.CUSTOM_RUNS)
def test_run_with_a_custom_component_scores_as_before(name):
    is_input = name in ("sensor", "guidance")
    with pytest.warns(UserWarning, match="Cannot verify") if is_input else nullcontext():
        assert cases.evaluate_run(name, QUESTIONS) == pytest.approx(SCORES[name], rel=1e-4)


@pytest.mark.parametrize("name", ["sensor", "reward", "guidance", "world", "trainer"])
def test_run_with_a_bytecode_hash_is_not_reused(name):
    with pytest.raises(
        GlimpseError, match=rf"Cannot verify .* this {name}:.*To score the run, pass {name} as"
    ):
        cases.train_run(name, QUESTIONS)
    assert_runs_unchanged()


def test_run_with_a_sensor_subclass_is_not_reused_for_its_base_class():
    """The subclass inherits its repr, so only the hashes tell the sensors apart."""
    settings = json.loads(Path("sensor/config.json").read_text())["settings"]
    with pytest.raises(GlimpseError, match=r"Cannot verify .* this sensor"):
        train("ppo", out="sensor", settings=settings, **cases.get_arguments("built-in-sensor", QUESTIONS))


def test_run_with_a_built_in_sensor_object_is_reused():
    assert cases.train_run("built-in-sensor", QUESTIONS).finished
    assert_runs_unchanged()
