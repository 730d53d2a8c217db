import numpy as np
import pytest
import torch
from support import VQA

from glimpse_agents import load_agent, train
from glimpse_agents.imaginative.fine_detail import FineDetailNetwork
from glimpse_agents.imaginative.presets import get_preset
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout


@pytest.mark.parametrize(("min_acuity", "expected"), [(1, 0.3**2), (0.5, 0.1**2)])
def test_loss_is_minimal_at_the_variance_that_only_min_acuity_resolves(min_acuity, expected, monkeypatch):
    columns = torch.arange(16)
    stripes = 0.5 + 0.3 * (-1) ** columns + 0.1 * (-1) ** (columns // 2)
    variance = torch.full((1, 4, 4), expected, requires_grad=True)
    monkeypatch.setattr(FineDetailNetwork, "forward", lambda self, canvas: variance)
    FineDetailNetwork((1, 16, 16), min_acuity).compute_loss(None, stripes.expand(1, 1, 16, 16)).backward()
    assert variance.grad.abs().max() < 0.01


def test_preset_seeks_fine_detail_only_if_an_evidence_scale_is_stated():
    world = make_world(VQA, dataset="shapes-vqa-small", split="validation")
    assert get_preset("quick", world).min_acuity == 0
    assert get_preset("full", world.changed(evidence_scale=0.5)).min_acuity == 0.5


def test_uncertainty_learns_to_fixate_marks(tmp_path):
    arguments = {"dataset": "shapes-detail", "scenes": 100, "glimpses": 4, "evidence_scale": 1}
    settings = {
        "autoencoder_steps": 0,
        "steps": 0,
        "calibration_steps": 0,
        "detail_steps": 15,
        "batch_size": 4,
    }
    train("uncertainty", VQA, tmp_path, settings=settings | {"paths": 16}, **arguments)
    world = make_world(VQA, split="validation", **arguments)
    paths = Rollout.from_world(world, load_agent(tmp_path), torch.arange(10)).run_to_end().core.state.path
    centres = np.array([item.boxes.reshape(-1, 2, 2).mean(1) for item in world.gaze_set.items[:10]])
    distances = np.abs(paths[1:, :, None].numpy() - centres).max(3).min(2)
    assert (distances <= 8).mean() > 0.5  # 4% of random positions are
