"""A custom id works wherever a built-in one does."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.wrappers import ClipReward

import glimpse_gym
from glimpse_agents import compare, load_agent, train
from glimpse_agents.cli import main
from glimpse_gym import Catalog, Dataset, GlimpseError, evaluate
from glimpse_gym.data.scenes import Scenes
from glimpse_gym.envs.image import ImageWorld

ID_ARGUMENTS = {"glimpse_size": 5, "glimpses": 3}
PPO_SETTINGS = {"steps": 24, "envs": 2, "rollout": 6, "batch_size": 6, "width": 8}
IMAGINATIVE_SETTINGS = {"paths": 4} | dict.fromkeys(
    ["steps", "autoencoder_steps", "calibration_steps", "samples", "policy_samples"], 2
)


@pytest.fixture(autouse=True)
def restore_registry():
    original_ids = set(gym.registry)
    yield
    for env_id in set(gym.registry) - original_ids:
        del gym.registry[env_id]


def choose_corner(observation):
    return 30


@pytest.mark.parametrize(
    "registration",
    [
        {"entry_point": gym.spec("GlimpseImage-v0").entry_point, "kwargs": ID_ARGUMENTS | {"split": "train"}},
        {"entry_point": lambda **arguments: gym.make("GlimpseImage-v0", **ID_ARGUMENTS | arguments)},
    ],
)
def test_id_with_default_arguments(registration, tmp_path):
    gym.register("Custom-v0", **registration)
    result = evaluate(choose_corner, "Custom-v0", scenes=20)
    assert result.metrics == evaluate(choose_corner, "GlimpseImage-v0", scenes=20, **ID_ARGUMENTS).metrics
    assert (result.settings["env_id"], result.settings["split"]) == ("Custom-v0", "test")
    agent = load_agent(train("ppo", "Custom-v0", tmp_path, settings=PPO_SETTINGS).folder)
    assert evaluate(agent, "Custom-v0", scenes=20)["length"] == 3


def test_id_with_a_custom_world():
    def read_split(split, root):
        return Scenes(np.random.default_rng(len(split)).integers(0, 256, (9, 1, 12, 12), np.uint8))

    class Centred(ImageWorld):
        DATASETS = Catalog({"noise": Dataset("noise", read_split)})

        def first_look(self, bits):
            return self.positions[55].expand(len(bits), 2)

    glimpse_gym.register("Centred-v0", Centred, glimpses=2)
    assert gym.make("Centred-v0").reset()[0]["location"].tolist() == [0, 0]
    assert not gym.make_vec("Centred-v0", 3).reset()[0]["location"].any()
    comparison = compare(
        ["coverage", "uncertainty", "ppo"],
        "Centred-v0",
        settings={"ppo": PPO_SETTINGS, "imaginative": IMAGINATIVE_SETTINGS},
    )
    assert [len(result["error"]) for result in comparison.values()] == [2, 2, 2]


def test_command_line_id_can_be_registered_by_a_file(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "ids.py").write_text(
        "import glimpse_gym\nfrom glimpse_gym.envs.image import ImageWorld\n"
        "glimpse_gym.register('Short-v0', ImageWorld, glimpses=2)"
    )
    main(["compare", "ids.py:Short-v0", "--policies", "random", "--perceiver", "none"])
    assert "Short-v0 on digits" in capsys.readouterr().out


@pytest.mark.parametrize(
    "registration",
    [
        {"entry_point": lambda: ClipReward(gym.make("GlimpseImage-v0"), 0, 0)},
        {"entry_point": gym.spec("GlimpseImage-v0").entry_point, "max_episode_steps": 2},
    ],
)
def test_id_that_adds_a_wrapper_is_rejected(registration):
    gym.register("Wrapped-v0", **registration)
    with pytest.raises(GlimpseError, match=r"adds (ClipReward|TimeLimit)"):
        evaluate(choose_corner, "Wrapped-v0")
