"""A run directory is locked, never overwritten, and checked for corruption."""

from unittest.mock import Mock

import pytest
import torch

from glimpse_agents import Run, load_agent
from glimpse_gym import GlimpseError


def test_directory_with_unrelated_files_is_not_modified(tmp_path):
    (tmp_path / "thesis.txt").write_text("text")
    with pytest.raises(GlimpseError, match=r"not empty \(contains thesis\.txt\)"):
        Run.claim(tmp_path, {"seed": 0}).__enter__()
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_locked_unfinished_and_different_runs_are_rejected(tmp_path):
    with Run.claim(tmp_path, {"seed": 1}), pytest.raises(GlimpseError, match="Another process"):
        Run.claim(tmp_path, {"seed": 1}).__enter__()
    with pytest.raises(GlimpseError, match="has not finished"):
        Run.open(tmp_path)
    with Run.claim(tmp_path, {"seed": 0}) as run:
        run.finish({"weight": torch.ones(1)})
    with pytest.raises(GlimpseError, match="seed was 0, got 1"):
        Run.claim(tmp_path, {"seed": 1}).__enter__()


def test_zeroed_block_inside_the_weights_is_detected(train_ppo, tmp_path):
    path = train_ppo(tmp_path).folder / "weights.safetensors"
    content = path.read_bytes()
    path.write_bytes(content[:-2000] + bytes(100) + content[-1900:])
    with pytest.raises(GlimpseError, match="is corrupt"):
        load_agent(tmp_path)


def test_interrupted_read_is_not_reported_as_corruption(tmp_path, monkeypatch):
    with Run.claim(tmp_path, {"seed": 0}) as run:
        run.finish({"weight": torch.ones(1)})
    # torch replaces a KeyboardInterrupt inside some of its functions with a ValueError.
    monkeypatch.setattr(torch.Tensor, "reshape", Mock(side_effect=ValueError("interrupted")))
    with pytest.raises(ValueError, match=r"^interrupted$"):
        run.weights()
