"""The imaginative agent on native scenes and with the box sensor."""

import json

import numpy as np
import pytest
import torch
from fake_device import DEVICE, FakeDeviceMode, Generator
from PIL import Image
from support import IMAGE

import glimpse_gym
from glimpse_agents import compare, load_agent, load_perceiver, train
from glimpse_agents.baselines.random import Random
from glimpse_agents.imaginative.backbones.base import Examples
from glimpse_agents.imaginative.backbones.frozen import TOKEN_CHANNELS, TOKEN_GRID_SIZE, FrozenGainNetwork
from glimpse_agents.imaginative.glimpses import Geometry, GlimpseSequence
from glimpse_agents.imaginative.native_scenes import compute_resolved_variance, sample_layers
from glimpse_agents.imaginative.presets import get_preset
from glimpse_agents.imaginative.trajectories import TrajectoryBuffer
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation import Rollout

SENSORS = {
    "box": {"sensor": "box", "glimpse_size": 64, "scales": 2},
    "crop": {"sensor": "crop", "glimpse_size": 64},
    "retina": {"sensor": "retina", "glimpse_size": 32, "scales": 3},
    "zoom": {"sensor": "zoom", "glimpse_size": 32, "scales": 3},
}
PATCH_SIZE = 100


@pytest.fixture(scope="module")
def arguments(tmp_path_factory):
    """Light images of two orientations and two classes, each with a darker patch of fine noise."""
    directory, rng = tmp_path_factory.mktemp("photographs"), np.random.default_rng(0)
    for index in range(16):
        height, width = (330, 440) if index % 3 else (480, 340)
        pixels = np.full((height, width, 3), 220, np.uint8)
        top, left = rng.integers(height - PATCH_SIZE), rng.integers(width - PATCH_SIZE)
        pixels[top : top + PATCH_SIZE, left : left + PATCH_SIZE] = rng.integers(
            200, size=(PATCH_SIZE, PATCH_SIZE, 1)
        )
        path = directory / ("train" if index < 12 else "test") / "ab"[index % 2] / f"{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(path, compress_level=1)
    return {"dataset": str(directory), "frame_size": "native", "glimpses": 3}


@pytest.mark.parametrize("sensor", SENSORS)
def test_layers_give_the_canvases_of_real_glimpses(arguments, sensor):
    world, scenes = make_world(IMAGE, **arguments | SENSORS[sensor] | {"glimpses": 12}), torch.arange(6)
    buffer = TrajectoryBuffer(world, get_preset("quick", world), seed=0)
    path = Rollout.from_world(buffer.world, Random(), scenes).run_to_end().core.state.path
    glimpses = torch.stack([world.sense(scenes, centres) for centres in path])
    expected = torch.stack(GlimpseSequence(glimpses, path, buffer.geometry).render_canvas_history(2))
    layers = sample_layers(world, scenes, min_acuity=0)
    sequence = buffer.sense(Examples(layers, None, None, path, scenes), path)
    actual = torch.stack(sequence.render_canvas_history(2))
    assert torch.equal(actual[:, :, 3], expected[:, :, 3])
    assert torch.equal(sequence.render_canvas(2), actual[-1])
    # The two sample different pixels of the noise, so their errors are compared and not their values.
    true_samples = world.pixels.read_samples(scenes, range(1, 320, 2), range(1, 240, 2))
    actual_errors, expected_errors = (
        ((canvases[:, :, :3] - truth / 255).square() * canvases[:, :, 3:].sign()).mean((1, 2, 3, 4))
        for canvases, truth in ((actual, layers[:, :3]), (expected, true_samples))
    )
    torch.testing.assert_close(actual_errors, expected_errors, rtol=0.15, atol=2e-5)


@pytest.mark.parametrize(("sensor", "resolved_fraction"), [("box", 1 - 1 / 5**2), ("crop", 1 - 1 / 2**2)])
def test_resolved_variance_of_noise_is_that_within_blocks(tmp_path, sensor, resolved_fraction):
    noise = np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8)
    Image.fromarray(noise).save(tmp_path / "noise.png")
    world = make_world(IMAGE, dataset=tmp_path, split="all", frame_size="native", **SENSORS[sensor])
    layers = sample_layers(world, torch.arange(1), min_acuity=1)
    variance = compute_resolved_variance(layers, world.sensor, min_acuity=1)
    assert variance.mean() == pytest.approx(resolved_fraction * 3 / 12, rel=0.03)


def test_uncertainty_resolves_more_detail_than_random_after_an_overview(arguments, train_run):
    arguments = arguments | {"sensor": "box", "glimpse_size": 64}
    stages = {"autoencoder_steps": 0, "steps": 0, "calibration_steps": 0, "detail_steps": 6}
    run_directory = train_run(IMAGE, stages, **arguments)
    assert json.loads((run_directory / "config.json").read_text())["settings"]["classes"] == 0
    agents = [Random(), *(load_agent(run_directory, name) for name in ("uncertainty", "uncertainty-pixel"))]
    perceiver = load_perceiver(run_directory)
    random, uncertainty, pixel = (
        glimpse_gym.evaluate(agent, IMAGE, perceiver=perceiver, repeats=1, **arguments) for agent in agents
    )
    assert min(uncertainty["return"], pixel["return"]) > 2 * random["return"]
    assert "accuracy" not in uncertainty.metrics
    # The reward measures the same error, at a quarter of the pixels.
    errors = uncertainty["mean_error"]
    assert errors[0] - errors[-1] == pytest.approx(uncertainty["return"], rel=0.1)


@pytest.mark.parametrize("is_native", [True, False])
def test_all_stages_train_on_centres_with_boxes(arguments, train_run, is_native):
    arguments = arguments | (SENSORS["zoom"] if is_native else {"sensor": "box", "frame_size": (24, 24)})
    run_directory = train_run(IMAGE, {"detail_steps": int(is_native)}, **arguments)
    agent, perceiver = load_agent(run_directory, "infogain"), load_perceiver(run_directory)
    result = glimpse_gym.evaluate(agent, IMAGE, perceiver=perceiver, repeats=1, **arguments)
    assert len(result["accuracy"]) == 3
    assert result["mean_error"][-1] < result["mean_error"][0]


@pytest.mark.parametrize(
    ("policy", "preset", "message"),
    [("infogain", "quick", "overview of sensor='box'"), ("uncertainty", "paper", "preset='quick' or 'full'")],
)
def test_unsupported_policy_is_refused_before_training(arguments, tmp_path, policy, preset, message):
    with pytest.raises(glimpse_gym.GlimpseError, match=message):
        compare([policy], IMAGE, preset=preset, out=tmp_path / "out", sensor="box", **arguments)
    assert not list(tmp_path.rglob("*.safetensors"))


def test_frozen_gain_sums_the_unseen_area_of_each_scenes_windows(arguments):
    world, scenes = make_world(IMAGE, **arguments | SENSORS["zoom"] | {"glimpse_size": 64}), torch.arange(3)
    gain = FrozenGainNetwork(get_preset("quick", world)).requires_grad_(False)
    for parameter in gain.parameters():
        parameter.zero_()  # every pixel then has the relevance log 2 at each level
    centres = world.locate(scenes, world.positions[:1].expand(3, -1))
    geometry = Geometry(world.sensor, world.frame, world.grid).with_sources(centres)
    features = [torch.zeros(3, TOKEN_GRID_SIZE**2, TOKEN_CHANNELS), torch.zeros(3, 1, 120, 160)]
    gains = gain(torch.zeros(3, 2), features, geometry).view(3, 3, -1)[:, :, 620]
    areas = (64 << np.arange(3)) ** 2 / world.pixels.sizes[:3].prod(1, keepdims=True)
    assert gains.numpy() == pytest.approx(np.log(2) * areas * [3, 2, 1], rel=0.1)


def test_overview_trains_and_is_scored_on_a_device(arguments, tiny_settings, tmp_path, monkeypatch):
    monkeypatch.setattr(torch, "Generator", Generator)
    arguments = arguments | SENSORS["box"] | {"device": DEVICE, "glimpses": 2, "scenes": 2}
    with FakeDeviceMode():
        train("uncertainty", IMAGE, tmp_path, settings=tiny_settings | {"detail_steps": 1}, **arguments)
        agent, perceiver = load_agent(tmp_path, device=DEVICE), load_perceiver(tmp_path, DEVICE)
        errors = glimpse_gym.evaluate(agent, IMAGE, perceiver=perceiver, **arguments)["mean_error"]
    assert errors[1] <= errors[0]
