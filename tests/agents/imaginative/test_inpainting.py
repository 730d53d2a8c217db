"""Inpainting, using a tiny masked autoencoder with random weights."""

import re
import runpy

import numpy as np
import pytest
import torch
from support import ROOT

import glimpse_agents
from glimpse_agents.baselines.random import Random
from glimpse_agents.imaginative.inpainting import inpaint_canvas, load_inpainter
from glimpse_gym import GlimpseError
from glimpse_gym.envs.world import make_world
from glimpse_gym.evaluation.rollout import Rollout

transformers = pytest.importorskip("transformers")


def save_tiny_inpainter(directory, class_name="ViTMAEForPreTraining", **options):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    sizes |= {f"decoder_{name}": size for name, size in sizes.items()}
    config = transformers.ViTMAEConfig(image_size=40, patch_size=8, **sizes, **options)
    torch.manual_seed(0)
    getattr(transformers, class_name)(config).save_pretrained(directory)
    return str(directory)


@pytest.fixture(scope="module")
def inpainter(tmp_path_factory):
    return save_tiny_inpainter(tmp_path_factory.mktemp("inpainter"))


def test_inpainting_preserves_seen_patches_and_ignores_unseen_pixels_and_batch(inpainter):
    acuity = torch.zeros(3, 1, 40, 40)
    acuity[0, :, :16, :16] = acuity[1, :, 8:32, 16:] = acuity[2, :, 3:5, 3:5] = 1
    images = torch.rand(3, 3, 40, 40, generator=torch.Generator().manual_seed(0))
    inpainted = inpaint_canvas(inpainter, images, acuity)
    torch.testing.assert_close(inpainted * acuity, images * acuity)
    for index in range(3):
        unbatched = inpaint_canvas(inpainter, (images * acuity)[index, None], acuity[index, None])
        torch.testing.assert_close(unbatched[0], inpainted[index], atol=0.01, rtol=0)


def test_perceiver_centres_samples_on_inpainted_image(inpainter, train_run, make_photographs):
    arguments = {"dataset": make_photographs(40), "glimpse_size": 16, "glimpses": 2}
    run_directory = train_run(
        "GlimpseImage-v0", {"inpainter": inpainter, "side": 40, "detail_steps": 1}, **arguments
    )
    perceiver = glimpse_agents.load_perceiver(run_directory)
    world = make_world("GlimpseImage-v0", **arguments)
    rollout = Rollout.from_world(world, Random(), torch.arange(4))
    perceiver.reset(rollout.episodes)
    observation = next(iter(rollout))
    perceiver.observe(observation)
    canvas = rollout.episodes.canvas()
    canvas.paste(observation["glimpse"], rollout.episodes.centre(observation))
    inpainted = inpaint_canvas(inpainter, canvas.picture, canvas.acuity).lerp(canvas.picture, canvas.acuity)
    expected = (inpainted - world.images[:4] / 255).square().mean((1, 2, 3))
    torch.testing.assert_close(
        perceiver.score(rollout.core.get_truth())["mean_error"], expected, atol=1e-3, rtol=0
    )


def test_unsuitable_inpainter_or_dataset_is_rejected_before_training(tmp_path, train_run, make_photographs):
    overrides = {"inpainter": save_tiny_inpainter(tmp_path, norm_pix_loss=True)}
    for dataset, message in ((make_photographs(40), "not its colour"), ("digits", "large colour images")):
        with pytest.raises(GlimpseError, match=message):
            train_run("GlimpseImage-v0", overrides, dataset=dataset)


def test_masked_autoencoder_without_a_decoder_is_rejected(tmp_path):
    with pytest.raises(GlimpseError, match=r"not a complete ViTMAEForPreTraining: .* weights of decoder"):
        load_inpainter(save_tiny_inpainter(tmp_path, "ViTMAEModel"), torch.device("cpu"))


def test_example_scores_imagination_and_interpolation(tmp_path, tiny_settings, capsys):
    example = runpy.run_path(str(ROOT / "examples" / "inpainting.py"))
    example["NO_READOUTS"].update(tiny_settings | {"detail_steps": 1} | example["NO_READOUTS"])
    images = np.broadcast_to(np.arange(0, 200, 10, dtype=np.uint8)[:, None, None, None], (20, 3, 40, 40))
    example["main"](images.copy(), out=tmp_path)
    errors = dict(re.findall(r"(\w+) mean_error .* (\S+) ±\S+$", capsys.readouterr().out, re.MULTILINE))
    assert float(errors["interpolated"]) < 0.001 < float(errors["imagined"])  # each image has one colour
