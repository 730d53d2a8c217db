"""A policy joins the table in `out`, at the cost of only its own episodes."""

import shutil
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pytest
import torch
from support import MeanImage, make_small_dataset

from glimpse_agents import compare
from glimpse_gym import Comparison

IMAGE, VQA = "GlimpseImage-v0", "GlimpseVQA-v0"
ARGUMENTS = {"dataset": make_small_dataset(IMAGE, 6), "glimpses": 2, "perceiver": None, "out": "out"}
AGENTS_SOURCE = "def first(observation): return 100\ndef second(observation): return 200\n"


@pytest.fixture(autouse=True)
def enter_temporary_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("agents.py").write_text(AGENTS_SOURCE)


@dataclass(frozen=True)
class PositionSettings:
    position: int = 220


class PositionTrainer:
    def settings(self, preset, world):
        return PositionSettings()

    def train(self, world, settings, run):
        run.finish({"position": torch.tensor(settings.position + run.seed)})

    def load(self, run, device):
        return lambda observation: int(run.weights()["position"])


class ReferencedPerceiver(MeanImage):
    def score(self, truth):
        return {"accuracy": self.canvas.seen.mean((1, 2, 3))}

    def references(self, truth):
        return {"blind": truth.label == 0, "whole": truth.label >= 0}


def test_table_built_one_policy_at_a_time_equals_an_unbroken_one(computed_parts):
    policies = {"Sweep": "coverage", "random": "random", "center": "center"}
    arguments = {"dataset": make_small_dataset(VQA, 3), "glimpses": 2, "repeats": 2}
    expected = compare(policies, VQA, perceiver=ReferencedPerceiver, **arguments)
    assert {"observers", "references"} <= set(computed_parts)
    for index, (name, policy) in enumerate(policies.items()):
        computed_parts.clear()
        compare({name: policy}, VQA, perceiver=ReferencedPerceiver, out="out", **arguments)
        if index:
            assert computed_parts.count("episodes") == 1
            assert not {"observers", "references"} & set(computed_parts)
    actual = Comparison.load("out")
    assert actual.record == expected.record and list(actual) == list(policies)
    assert "center" in actual.record["differences"]["Sweep"]
    pd.testing.assert_frame_equal(actual.episodes, expected.episodes)
    assert not Path("out/earlier").exists()


def test_runs_of_one_trainer_join_with_their_own_settings_and_survive_a_move():
    settings = {"a": {"position": 10}, "b": {"position": 300}}
    policies = dict.fromkeys(settings, PositionTrainer)
    expected = compare(policies, settings=settings, seeds=2, **ARGUMENTS | {"out": None})
    compare({"a": PositionTrainer}, settings={"a": settings["a"]}, seeds=2, **ARGUMENTS)
    shutil.move("out", "moved")
    arguments = ARGUMENTS | {"out": "moved", "seeds": 2}
    actual = compare({"b": PositionTrainer}, settings={"b": settings["b"]}, **arguments)
    for key in ("policies", "intervals", "settings"):
        assert actual.record[key] == expected.record[key]
    assert actual.provenance["a"]["run"] == "moved/PositionTrainer"
    assert compare(policies, settings=settings, **arguments).record == actual.record


def test_stored_row_is_scored_by_a_new_perceiver_without_its_agent():
    compare({"object": lambda observation: 100}, **ARGUMENTS)
    actual = compare(["agents.py:first"], **ARGUMENTS | {"perceiver": MeanImage})
    assert actual["object"]["error"] == actual["agents.py:first"]["error"]


@pytest.mark.parametrize(
    ("old", "new", "is_kept"), [("200", "201", True), ("100", "101", False), ("first", "other", False)]
)
def test_stored_row_is_kept_only_while_its_agent_is_unchanged(old, new, is_kept):
    original = compare(["agents.py:first"], **ARGUMENTS)
    Path("agents.py").write_text(AGENTS_SOURCE.replace(old, new))
    assert ("agents.py:first" in compare(["agents.py:second"], **ARGUMENTS)) == is_kept
    if not is_kept:
        (archive_directory,) = Path("out/earlier").iterdir()
        pd.testing.assert_frame_equal(Comparison.load(archive_directory).episodes, original.episodes)


def test_new_name_replaces_the_row_and_plays_nothing(computed_parts):
    compare(["agents.py:first", "random"], **ARGUMENTS)
    computed_parts.clear()
    assert set(compare({"Ours": "agents.py:first"}, **ARGUMENTS)) == {"Ours", "random"}
    assert not computed_parts


def test_policies_on_other_episodes_do_not_join():
    compare(["random"], **ARGUMENTS)
    assert list(compare(["coverage"], seed=1, **ARGUMENTS)) == ["coverage"]
    assert list(compare(["agents.py:first"], **ARGUMENTS)) == ["random", "agents.py:first"]
    assert sorted(list(Comparison.load(path)) for path in Path("out/earlier").iterdir()) == [
        ["coverage"],
        ["random"],
    ]


def test_finished_policy_stays_after_a_later_one_fails():
    with pytest.raises(ZeroDivisionError):
        compare({"random": "random", "mine": lambda observation: 1 // 0}, **ARGUMENTS)
    assert list(compare({"mine": lambda observation: 1}, **ARGUMENTS)) == ["random", "mine"]
