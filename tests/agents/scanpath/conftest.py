from dataclasses import replace
from functools import cache
from types import SimpleNamespace

import pytest
import torch
from PIL import ExifTags, Image, ImageDraw

from glimpse_agents.scanpath import encoders
from glimpse_agents.scanpath.network import ScanpathNetwork
from glimpse_agents.scanpath.settings import get_preset
from glimpse_agents.scanpath.train import Objectives
from glimpse_agents.trainers import train
from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.data.dataset import Dataset
from glimpse_gym.envs.world import make_world

TINY_SETTINGS = {
    "channels": 8,
    "depth": 1,
    "components": 2,
    "hidden": 4,
    "context": 16,
    "batch_size": 4,
    "scst_batch_size": 2,
}


@pytest.fixture(scope="session")
def small_dataset():
    """The first 12 training items of `shapes-vqa` and 2 of each other split, with episodes of 6 fixations."""
    source = find_dataset("GlimpseVQA-v0")

    @cache
    def read_split(split, root):
        data = source.load(split)
        return replace(data, items=data.items[: 12 if split == "train" else 2])

    return Dataset("small", read_split, defaults={"glimpses": 6}, simulated=True)


@pytest.fixture(scope="session")
def world(small_dataset):
    return make_world("GlimpseVQA-v0", dataset=small_dataset)


@pytest.fixture(scope="session")
def make_network(world):
    """A factory of tiny networks. Every weight is perturbed, so that zero initialisation masks no layer."""

    def make_network(preset="quick", world=world, **overrides):
        torch.manual_seed(0)
        network = ScanpathNetwork(
            replace(get_preset(preset, world), **TINY_SETTINGS | overrides), world.steps
        )
        with torch.no_grad():
            for name, parameter in network.named_parameters():
                if not name.startswith("encoder.body"):
                    parameter.add_(0.05 * torch.randn_like(parameter))
        return network

    return make_network


@pytest.fixture(scope="session")
def make_objectives(make_network, world):
    def make_objectives(preset="quick", world=world, **overrides):
        return Objectives(make_network(preset, world, **overrides), world)

    return make_objectives


@pytest.fixture(scope="session")
def train_tiny(small_dataset):
    def train_tiny(run_directory, dataset=small_dataset, env_id="GlimpseVQA-v0", **overrides):
        settings = TINY_SETTINGS | {"steps": 4, "scst_steps": 3} | overrides
        return train("scanpath", env_id, run_directory, dataset=dataset, settings=settings, device="cpu")

    return train_tiny


@pytest.fixture
def fake_dino_inputs(tmp_path, monkeypatch):
    """Replace DINOv2 with average pooling, under a fresh cache key. The list records each input image."""
    inputs = []

    def forward_intermediates(image, indices, **_):
        inputs.append(image)
        return [torch.nn.functional.avg_pool2d(image, 14).repeat(1, 128, 1, 1) for _ in indices]

    model = SimpleNamespace(pos_embed=torch.zeros(1), forward_intermediates=forward_intermediates)
    monkeypatch.setattr(encoders, "load_frozen_model", lambda *_: model)
    monkeypatch.setattr(encoders.DinoEncoder, "MODEL_NAME", f"fake {tmp_path}")
    return inputs


@pytest.fixture
def photo_name(tmp_path, monkeypatch):
    """A JPEG in the working directory that is 900x300 once its EXIF rotation is applied."""
    monkeypatch.chdir(tmp_path)
    image = Image.new("RGB", (900, 300), "grey")
    ImageDraw.Draw(image).ellipse((690, 50, 790, 90), "red")
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.transpose(Image.Transpose.ROTATE_90).save("my café.JPG", exif=exif)
    return "my café.JPG"
