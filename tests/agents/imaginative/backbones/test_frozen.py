"""The read-out on a frozen encoder, using small timm models with random weights."""

from unittest import mock

import numpy as np
import pytest
import timm
import torch

import glimpse_agents
import glimpse_gym
from glimpse_agents import pretrained
from glimpse_agents.imaginative.backbones.frozen import FrozenEncoder
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_gym.envs.world import make_world
from glimpse_gym.migrations import migrate_config

LABELS = np.arange(60) % 2
NOISE = np.random.default_rng(0).integers(60, size=(60, 3, 40, 40))
ENV_ARGUMENTS = {
    "dataset": ((NOISE + 150 * np.eye(3)[LABELS][..., None, None]).astype(np.uint8), LABELS),
    "sensor": "zoom",
    "glimpses": 3,
    "first_glimpse": "widest",
}


@pytest.fixture(scope="module", params=["test_vit", "test_resnet"])
def evaluate_infogain(request, train_run):
    """A function that evaluates the policy `infogain` of a run trained with this encoder."""
    create_timm_model = pretrained.create_timm_model
    with mock.patch.object(
        pretrained, "create_timm_model", lambda name, _, **options: create_timm_model(name, False, **options)
    ):
        overrides = {
            "encoder": request.param,
            "encoder_side": 32,
            "paths": 20,
            "detail_steps": 1,
            "readout_steps": (30, 5),
            "doubt": 0.3,
        }
        run_directory = train_run("GlimpseImage-v0", overrides, preset="full", **ENV_ARGUMENTS)
        agent = glimpse_agents.load_agent(run_directory, "infogain")
        perceiver = glimpse_agents.load_perceiver(run_directory)
        yield lambda **arguments: glimpse_gym.evaluate(
            agent, "GlimpseImage-v0", perceiver=perceiver, **ENV_ARGUMENTS, **arguments
        )
    pretrained.load_frozen_model.cache_clear()


def test_readout_learns_and_encodes_each_canvas_once(evaluate_infogain):
    result = evaluate_infogain()
    assert (result["accuracy"][-1], result["length"]) == (1, 3)
    with mock.patch.object(FrozenEncoder, "_encode_images") as encode_images:
        evaluate_infogain(stop=True, reward="label")
    encode_images.assert_not_called()


def test_infogain_stops_early_with_correct_answer(evaluate_infogain):
    result = evaluate_infogain(stop=True, reward="label")
    assert result["return"] == 1
    assert result["length"] < 2


def test_unknown_encoder_name_is_reported(train_run):
    with pytest.raises(glimpse_gym.GlimpseError, match="timm has no model 'dino'"):
        train_run("GlimpseImage-v0", {"encoder": "dino"})


@pytest.mark.parametrize(
    ("name", "stored_format", "input_size", "feature_count"),
    [
        ("vit_tiny_patch16_224", 3, 48, 192),
        ("vit_tiny_patch16_224", 2, 40, 192),
        ("mobilenetv3_small_050", 3, 64, 1024),
        ("mobilenetv3_small_050", 2, 40, 288),
    ],
)
def test_encoder_uses_all_pixels_and_features_unless_its_run_predates_that(
    tmp_path, name, stored_format, input_size, feature_count
):
    timm.models._hub.save_for_hf(timm.create_model(name), tmp_path, safe_serialization=True)
    settings = {"encoder": f"local-dir:{tmp_path}", "encoder_side": 40}
    config = migrate_config({"format": stored_format, "agent": "imaginative", "settings": settings}, ())
    encoder = FrozenEncoder(ImaginativeSettings(**config["settings"]))
    assert (encoder.input_size, encoder.feature_count) == ((input_size, input_size), feature_count)
    encoder.fit_statistics(make_world("GlimpseImage-v0", **ENV_ARGUMENTS, scenes=4))
    assert encoder(torch.ones(2, 4, 40, 40)).shape == (2, feature_count + 4800)
