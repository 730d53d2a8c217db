"""`show --results` replays recorded episodes."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from support import FORMAT_1_DIRECTORY

from glimpse_agents.cli import main
from glimpse_gym import Comparison
from glimpse_gym.viz import report

AGENT = """
class Mine:
    def reset(self, episodes):
        self.episodes = episodes

    def act(self, observation):
        scores = self.episodes.uniform(observation, len(self.episodes.positions))
        return self.episodes.choose(scores, observation, answer=0)
"""
OPTIONS = ["--dataset", "images.npz", "--env", "glimpse_size=4", "reward=label"]


def run_compare(*arguments):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(report, "render_plots", lambda comparison: [])
        patch.setattr(report, "_draw_episodes", lambda gallery, perceiver: {})
        main(["compare", "--perceiver", "none", *arguments])


def save_images(seed):
    images = np.random.default_rng(seed).integers(256, size=(30, 12, 12), dtype=np.uint8)
    np.savez("images.npz", images=images, labels=np.arange(30) % 2)


@pytest.fixture(scope="module")
def sweep_directory(tmp_path_factory):
    """A directory with the sweep `results`, and a GIF of one of its episodes from the deleted agent."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("show"))
        save_images(0)
        Path("agent.py").write_text(AGENT)
        sweep = ["--sweep", "glimpses=3,2", "--repeats", "2", "--seed", "5", "--out", "results"]
        run_compare("--policies", "random", "mine=agent.py:Mine", *sweep, *OPTIONS)
        episode = ["--scene", "2", "--repeat", "1", "--seed", "5", "--split", "test", "--out", "live.gif"]
        main(["show", "--policy", "agent.py:Mine", *episode, *OPTIONS, "glimpses=3"])
        Path("agent.py").unlink()
        return Path.cwd()


def test_replay_equals_the_live_episode_without_the_agent_or_the_options(sweep_directory, tmp_path):
    arguments = ["show", "--results", str(sweep_directory / "results"), "--policy", "mine", "--scene", "2"]
    main([*arguments, "--repeat", "1", "--env", "glimpses=3", "--out", str(tmp_path / "replay.gif")])
    assert (tmp_path / "replay.gif").read_bytes() == (sweep_directory / "live.gif").read_bytes()
    main([*arguments, "--out", str(tmp_path / "last.gif")])
    assert Image.open(tmp_path / "last.gif").n_frames == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--policy mien", "Did you mean 'mine'"),
        ("--scene 99", "scene must be an integer from 0 to"),
        ("--repeat 2", "repeat must be an integer from 0 to 1"),
        ("--seed 0", "seed must be an integer from 5 to 5"),
        ("--env glimpses=9", "one of the swept values [3, 2], got 9"),
        ("--env glimpse_size=6", "recorded with sensor="),
        ("--dataset images.npz", "recorded with data="),
    ],
)
def test_episode_that_was_not_recorded_is_rejected(
    sweep_directory, arguments, message, capsys, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    save_images(1)
    with pytest.raises(SystemExit):
        main(["show", "--results", str(sweep_directory / "results"), *arguments.split()])
    assert message in capsys.readouterr().err


def test_results_without_records_are_rejected(capsys):
    with pytest.raises(SystemExit):
        main(["show", "--results", str(FORMAT_1_DIRECTORY / "comparison")])
    assert "has no episode records" in capsys.readouterr().err


def test_observer_of_one_outcome_is_replayed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = ["--scenes", "2", "--repeats", "1", "--env", "glimpses=3", "--out", "results"]
    run_compare("GlimpseVQA-v0", "--policies", "random", *options)
    row = Comparison.load("results").outcomes["incorrect"].observer_episodes.iloc[-1]
    episode = ["--scene", str(row["scene"]), "--repeat", str(row["repeat"]), "--env", "outcome=incorrect"]
    main(["show", "--results", "results", "--policy", "simulated observers", *episode])
    assert Image.open("episode.gif").n_frames == row["length"] + 1
