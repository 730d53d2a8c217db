import numpy as np
import pytest
import torch

import glimpse_agents
import glimpse_gym
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation.rollout import Rollout


@torch.no_grad()
def test_fixed_noise_of_smooth_field_has_unit_covariance_in_every_cell(build_components):
    imagination = build_components("GlimpseFreeView-v0").model.imagination
    imagination.backbone.field.slopes.fill_(0.5)
    with torch.autocast("cpu", torch.bfloat16):  # as when paths are recorded
        noise = imagination.get_noise(8)[:, 0].transpose(0, 1)
    torch.testing.assert_close(noise.mT @ noise / 8, torch.eye(3).expand(len(noise), 3, 3), atol=1e-4, rtol=0)
    assert (noise[:-1] * noise[1:]).mean() > 0.5


def test_calibration_prefers_smooth_samples_of_smooth_scenes_to_white_noise(build_components):
    backbone = build_components("GlimpseFreeView-v0").model.imagination.backbone
    generator = torch.manual_seed(0)
    truth, smooth = torch.randn(3, 500, 1, 1, 1, generator=generator).expand(-1, -1, 1, 8, 8).split([1, 2])
    white_noise = torch.randn(smooth.shape, generator=generator)
    smooth_scores, noise_scores = (
        [
            float(errors.abs().mean() - 0.5 * (errors[0] - errors[1]).abs().mean())
            for errors in backbone.compute_calibration_features(samples - truth)
        ]
        for samples in (smooth, white_noise)
    )
    assert smooth_scores[0] == pytest.approx(noise_scores[0], abs=0.06)  # the pixel marginals are equal
    assert sum(smooth_scores) < sum(noise_scores) - 0.3


@pytest.fixture(scope="module")
def env_arguments():
    """Grey images with noise in one quadrant. The first glimpse shows the entire image at 1/4 scale."""
    generator = np.random.default_rng(0)
    images = np.full((80, 3, 64, 64), 128, np.uint8)
    for image, (top, left) in zip(images, 32 * generator.integers(2, size=(80, 2)), strict=True):
        image[:, top : top + 32, left : left + 32] = generator.integers(48, 208, (32, 32))
    return {"dataset": images, "sensor": "zoom", "glimpse_size": 16, "glimpses": 2, "first_glimpse": "widest"}


@pytest.fixture(scope="module")
def run_directory(train_run, env_arguments):
    return train_run("GlimpseImage-v0", {"detail_steps": 150}, **env_arguments)


def test_image_seen_entirely_at_low_resolution_is_calibrated(run_directory, env_arguments):
    agent = glimpse_agents.load_agent(run_directory)
    perceiver = glimpse_agents.load_perceiver(run_directory)
    result = glimpse_gym.evaluate(agent, "GlimpseImage-v0", perceiver=perceiver, **env_arguments)
    assert all(1 / 1.5 < ratio < 1.5 for ratio in result["calibration"])  # 0 without the detail variance


def test_uncertainty_policy_zooms_in_on_textured_region(run_directory, env_arguments):
    world = make_world("GlimpseImage-v0", split="test", **env_arguments)
    rollout = Rollout.from_world(
        world, glimpse_agents.load_agent(run_directory), torch.arange(len(world))
    ).run_to_end()
    for image, (x, y, level) in zip(world.images, rollout.core.state.centre.tolist(), strict=True):
        assert level < 2
        assert image[0, y - 4 : y + 4, x - 4 : x + 4].float().std() > 20
