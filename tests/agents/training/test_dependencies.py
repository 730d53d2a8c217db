"""A run is reused only if all of its dependencies are unchanged."""

import sys
from dataclasses import replace

import pytest
from PIL import Image
from support import make_small_dataset

from glimpse_agents import load_agent
from glimpse_agents.experiments.user_modules import load_reference
from glimpse_gym import GlimpseError

VQA = "GlimpseVQA-v0"
REWARD_SOURCE = """
import numpy as np
import helper
TABLE = {"weights": np.array([1.0, 2.0])}
class StepReward:
    scale = 1
    def __call__(self, state, observation):
        import late
        is_rare = state.scene == 10**6
        return state.step * self.scale + is_rare * (TABLE["weights"][1] + helper.get_bonus() + late.BONUS + 7)
reward = StepReward()
"""
SOURCES = {"reward": REWARD_SOURCE, "helper": "def get_bonus(): return 3", "late": "BONUS = 4"}


@pytest.fixture(autouse=True)
def restore_sys_path(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())


def load_reward(directory, **replacements):
    """Write `SOURCES` to `directory` with an (old, new) replacement per module, and load the reward."""
    directory.mkdir()
    for name, text in SOURCES.items():
        (directory / f"{name}.py").write_text(text.replace(*replacements.get(name, ("", ""))))
    return load_reference(f"{directory / 'reward.py'}:reward")


@pytest.fixture(scope="module")
def reward_run(tmp_path_factory, train_ppo):
    directory = tmp_path_factory.mktemp("reward")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "path", sys.path.copy())
        return train_ppo(directory / "run", reward=load_reward(directory / "source"))


def test_comments_and_unreferenced_code_do_not_prevent_reuse(reward_run, train_ppo, tmp_path):
    weights_path = reward_run.folder / "weights.safetensors"
    modification_time = weights_path.stat().st_mtime_ns
    replacements = {"reward": ("class", "# a comment\nunused = 1\nclass"), "late": ("4", "4  # a comment")}
    train_ppo(reward_run.folder, reward=load_reward(tmp_path / "source", **replacements))
    assert weights_path.stat().st_mtime_ns == modification_time


@pytest.mark.parametrize(
    "replacements",
    [
        {"reward": ("+ 7", "- 7")},
        {"reward": ("2.0", "5.0")},
        {"reward": ("= 1", "= 2")},
        {"helper": ("3", "5")},
        {"late": ("4", "5")},
    ],
)
def test_reward_edit_is_detected_in_code_that_no_episode_reaches(
    reward_run, train_ppo, tmp_path, replacements
):
    with pytest.raises(GlimpseError, match="the reward changed"):
        train_ppo(reward_run.folder, reward=load_reward(tmp_path / "source", **replacements))


def test_reward_that_mutates_itself_still_matches_its_run(train_ppo, tmp_path):
    calls = []

    def count_calls(state, observation):
        calls.append(1)
        return state.step

    assert train_ppo(tmp_path, reward=count_calls).config == train_ppo(tmp_path, reward=count_calls).config
    assert calls


def test_reward_without_source_trains_and_loads_but_is_never_reused(train_ppo, tmp_path):
    reward = eval("lambda state, observation: state.step")
    load_agent(train_ppo(tmp_path, reward=reward).folder)
    with pytest.raises(GlimpseError, match=r"Cannot verify .* this reward.*To score the run, pass"):
        train_ppo(tmp_path, reward=reward)


def make_dataset_with_target(intensity, directory):
    source = make_small_dataset(VQA, 3)
    target = directory / "target.png"
    Image.new("L", (9, 9), intensity).save(target)

    def read_split(split, root):
        data = source.read(split, root)
        return replace(data, items=tuple(replace(item, target=target) for item in data.items))

    return replace(source, read=read_split)


def test_changed_view_or_target_is_detected(train_ppo, tmp_path):
    train_ppo(tmp_path / "run", VQA, dataset=make_dataset_with_target(0, tmp_path), glimpses=2)
    with pytest.raises(GlimpseError, match="view was 'foveated', got 'full'"):
        train_ppo(
            tmp_path / "run", VQA, dataset=make_dataset_with_target(0, tmp_path), glimpses=2, view="full"
        )
    with pytest.raises(GlimpseError, match="targets or boxes changed"):
        train_ppo(tmp_path / "run", VQA, dataset=make_dataset_with_target(200, tmp_path), glimpses=2)


def test_changed_validation_split_is_detected(train_ppo, images, tmp_path):
    splits = {"train": images[:20], "validation": images[20:30], "test": images[30:]}
    train_ppo(tmp_path, dataset=splits)
    with pytest.raises(GlimpseError, match="validation split changed"):
        train_ppo(tmp_path, dataset=splits | {"validation": splits["test"], "test": splits["validation"]})
