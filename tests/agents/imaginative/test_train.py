from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
from support import EXPLORATION_IDS, make_small_dataset

import glimpse_agents
import glimpse_gym
from glimpse_agents.imaginative.backbones.streets import ResNetTrunk
from glimpse_agents.imaginative.train import build_stages
from glimpse_gym.errors import GlimpseError

IMAGE, VIEW_GRID, STREET = EXPLORATION_IDS
PIXEL_METRICS = {"error", "mean_error", "calibration", "uncertainty"}
CLASS_METRICS = PIXEL_METRICS | {"class_entropy", "latent_accuracy", "accuracy"}
GLIMPSE_COUNT = 3
LABELS = np.arange(20) % 2


def make_images(*shape):
    return np.random.default_rng(0).integers(256, size=(20, *shape), dtype=np.uint8)


class Case(NamedTuple):
    env_id: str
    arguments: dict
    metrics: set[str] = CLASS_METRICS
    overrides: dict | None = None


CASES = {
    "retina": Case(IMAGE, {"scales": 2, "actions": "continuous"}),
    "large-colour": Case(
        IMAGE, {"dataset": (make_images(3, 70, 131), LABELS)}, overrides={"detail_steps": 2}
    ),
    "one-pixel-glimpse": Case(IMAGE, {"dataset": (make_images(1, 5, 90), LABELS), "glimpse_size": 1}),
    "unlabelled": Case(IMAGE, {"dataset": make_images(3, 9, 7), "glimpse_size": 7}, PIXEL_METRICS),
    "zoom": Case(
        IMAGE,
        {"dataset": (make_images(3, 40, 48), LABELS), "sensor": "zoom", "stop": True},
        overrides={"detail_steps": 2},
    ),
    "view-grid": Case(VIEW_GRID, {"moves": "neighbours", "azimuth": "hidden"}),
    "street": Case(STREET, {"scales": 2}, CLASS_METRICS | {"miou"}),
}
CASES_AND_POLICIES = [
    (name, policy)
    for name, case in CASES.items()
    for policy in ("uncertainty", "uncertainty-pixel", "infogain")
    if policy != "infogain" or "accuracy" in case.metrics
]


class UnseenPixelCounter:
    """Wraps a perceiver, and adds the metric `unseen_pixels`, which it counts on a separate canvas."""

    def __init__(self, perceiver):
        self.perceiver = perceiver

    def reset(self, episodes):
        self.perceiver.reset(episodes)
        self.episodes, self.canvas = episodes, episodes.canvas()

    def observe(self, observation):
        self.perceiver.observe(observation)
        self.canvas.paste(observation["glimpse"], self.episodes.centre(observation))

    def score(self, truth):
        return self.perceiver.score(truth) | {
            "unseen_pixels": (self.canvas.acuity < 1).sum((1, 2, 3)).float()
        }


def drop_undefined(curve):
    return [value for value in curve if value is not None]


@pytest.fixture(scope="module")
def evaluate_case(train_run):
    """A function that returns a policy's metrics. It trains each case and runs each evaluation only once."""

    @cache
    def train_case(name):
        case = CASES[name]
        arguments = {
            "dataset": make_small_dataset(case.env_id, 3),
            "glimpses": GLIMPSE_COUNT,
        } | case.arguments
        run_directory = train_run(case.env_id, case.overrides, **arguments)
        return run_directory, UnseenPixelCounter(glimpse_agents.load_perceiver(run_directory)), arguments

    @cache
    def evaluate_policy(name, policy, batch_size=6):
        run_directory, perceiver, arguments = train_case(name)
        agent = glimpse_agents.load_agent(run_directory, policy)
        return glimpse_gym.evaluate(
            agent, CASES[name].env_id, perceiver=perceiver, batch_size=batch_size, **arguments
        ).metrics

    return evaluate_policy


@pytest.mark.parametrize(("name", "policy"), CASES_AND_POLICIES)
def test_metrics_are_finite_except_calibration_of_fully_seen_scenes(evaluate_case, name, policy):
    """`calibration` is a ratio of sums over all unseen pixels, so it is None exactly if there are none."""
    metrics = evaluate_case(name, policy)
    assert metrics.keys() == CASES[name].metrics | {"return", "length", "pixel_share", "unseen_pixels"}
    fully_seen_indices = [index for index, count in enumerate(metrics["unseen_pixels"]) if count == 0]
    assert name == "unlabelled" or not fully_seen_indices, "only the 9x7 images can be covered"
    for metric in CASES[name].metrics:
        curve = metrics[metric]
        undefined_indices = [index for index, value in enumerate(curve) if value is None]
        assert undefined_indices == (fully_seen_indices if metric == "calibration" else []), metric
        assert len(curve) == GLIMPSE_COUNT and np.isfinite(drop_undefined(curve)).all(), metric


def test_calibration_is_undefined_from_the_glimpse_that_covers_every_scene(evaluate_case):
    # Each 9x7 test scene starts with the 7x7 window at one edge, and the policy then selects the other edge.
    metrics = evaluate_case("unlabelled", "uncertainty")
    assert metrics["unseen_pixels"] == [14, 0, 0]
    assert metrics["calibration"][0] > 0 and metrics["calibration"][1:] == [None, None]


@pytest.mark.parametrize(("name", "policy"), CASES_AND_POLICIES)
def test_metrics_do_not_depend_on_batch_size(evaluate_case, name, policy):
    batched, unbatched = evaluate_case(name, policy), evaluate_case(name, policy, batch_size=1)
    for metric in CASES[name].metrics:
        assert [value is None for value in batched[metric]] == [value is None for value in unbatched[metric]]
        np.testing.assert_allclose(
            drop_undefined(batched[metric]),
            drop_undefined(unbatched[metric]),
            rtol=1e-3,
            atol=1e-6,
            equal_nan=False,
            err_msg=metric,
        )


def test_infogain_is_rejected_without_classes(evaluate_case):
    with pytest.raises(GlimpseError, match="have none"):
        evaluate_case("unlabelled", "infogain")


@pytest.mark.parametrize("preset", ["quick", "full", "paper"])
@pytest.mark.parametrize("env_id", EXPLORATION_IDS)
def test_every_parameter_gets_a_gradient(build_components, make_batch, monkeypatch, env_id, preset):
    monkeypatch.setattr(ResNetTrunk, "load_pretrained", lambda self: None)
    _, settings, model, buffer = build_components(env_id, preset, {"readout_width": 8}, glimpses=3)
    with torch.no_grad():  # a zero-initialised layer would block the gradient of the layers before it
        for parameter in model.parameters():
            parameter += 0.01 * torch.randn_like(parameter)
    trained = set()
    for stage in build_stages(model, settings, buffer):
        with torch.no_grad():
            stage.prepare()
        model.train().zero_grad()
        loss = stage.loss(make_batch(4))
        (loss if torch.is_tensor(loss) else loss["loss"]).backward()
        groups = [group["params"] if isinstance(group, dict) else [group] for group in stage.parameters]
        optimised = {parameter for group in groups for parameter in group}
        with_gradient = {parameter for parameter in model.parameters() if parameter.grad is not None}
        assert with_gradient <= optimised, stage.name
        trained |= {p for p in with_gradient if p.grad.isfinite().all() and p.grad.any()}
        if stage.name in ("imagination", "calibration") and settings.objective == "likelihood":
            assert with_gradient.isdisjoint(model.imagination.backbone.encoder.parameters())
    assert [name for name, p in model.named_parameters() if p.requires_grad and p not in trained] == []


def test_training_learns_to_use_glimpses(tmp_path):
    """Each scene is one of four patterns, and any glimpse identifies the pattern."""
    generator = np.random.default_rng(0)
    labels = np.arange(200) % 4
    patterns = 235 * generator.integers(2, size=(4, 1, 12, 12))
    images = (patterns[labels] + generator.integers(20, size=(200, 1, 12, 12))).astype(np.uint8)
    settings = {
        "latent": 2,
        "width": 32,
        "hidden": 32,
        "keep_seen": False,
        "autoencoder_steps": 60,
        "steps": 60,
        "calibration_steps": 10,
        "batch_size": 32,
        "learning_rate": 1e-2,
        "paths": 100,
        "readout_width": 8,
        "readout_steps": (1, 80),
        "readout_batch_size": 32,
        "gain_steps": 1,
        "latent_steps": 40,
    }
    arguments = {"dataset": (images, labels), "glimpse_size": 5, "glimpses": 3}
    glimpse_agents.train("imaginative", IMAGE, tmp_path, settings=settings, device="cpu", **arguments)
    agent, perceiver = glimpse_agents.load_agent(tmp_path), glimpse_agents.load_perceiver(tmp_path)
    metrics = glimpse_gym.evaluate(agent, IMAGE, perceiver=perceiver, **arguments).metrics
    assert metrics["error"][-1] < 0.3, "the mean image scores about 0.55"
    assert min(metrics["latent_accuracy"][-1], metrics["accuracy"][-1]) > 0.9


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"samples": 1}, "samples .* equal to 2"),
        ({"learning_rate": float("nan")}, "learning_rate"),
        ({"readout_steps": (5,)}, "at least 2 items"),
        ({"classes": 3}, "classes must be the data set's 10, got 3"),
        ({"levels": 2}, "levels must be the sensor's 1, got 2"),
        ({"detail_steps": 1}, "detail_steps requires backbone='large-images' .* got backbone='images'"),
    ],
)
def test_invalid_settings_are_rejected(train_run, overrides, message):
    with pytest.raises(GlimpseError, match=message):
        train_run(IMAGE, overrides)
