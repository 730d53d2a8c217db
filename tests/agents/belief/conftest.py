"""A detection set of image files, on which a belief trains in a second."""

import numpy as np
import pytest
import timm
import torch
from PIL import Image

from glimpse_agents import train
from glimpse_agents.belief import views
from glimpse_gym.data import Dataset, GazeSet, Item

COLOURS = {"red block": (255, 0, 0), "blue block": (0, 0, 255)}
SPLITS = {"train": slice(0, 48), "validation": slice(48, 52), "test": slice(52, 64)}


def create_random_model(name, pretrained, **options):
    torch.manual_seed(0)
    return timm.create_model(name, **options)


@pytest.fixture(scope="module", autouse=True)
def random_backbone():
    """The tests' backbone is timm's tiny `test_resnet`, with random weights that need no download."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(views, "create_timm_model", create_random_model)
        yield


@pytest.fixture(scope="session")
def block_arguments(tmp_path_factory):
    """The arguments of a search for either of two blocks, which lie anywhere on scenes of mixed sizes."""
    rng, directory, items = np.random.default_rng(0), tmp_path_factory.mktemp("blocks"), []
    for index in range(64):
        size = tuple(rng.integers((120, 90), (160, 130)).tolist())
        corners = rng.integers(np.subtract(size, 12), size=(2, 2))
        boxes, image = np.c_[corners, corners + 12], Image.new("RGB", size, "grey")
        for colour, box in zip(COLOURS.values(), boxes.tolist(), strict=True):
            image.paste(colour, box)
        image.save(path := directory / f"{index}.png")
        fields = {"boxes": boxes.astype(float), "classes": tuple(COLOURS)}
        items.append(
            [
                Item(path.name, path, size, (), name, needed=needed, **fields)
                for name, needed in zip(COLOURS, np.eye(2, dtype=bool), strict=True)
            ]
        )
    dataset = Dataset("blocks", lambda split, root: GazeSet(tuple(np.ravel(items[SPLITS[split]]))))
    return {
        **{"dataset": dataset, "frame_size": "native", "reward": "evidence_seen"},
        **{"sensor": "box", "glimpse_size": 32, "glimpses": 3},
    }


@pytest.fixture(scope="module")
def belief_run(block_arguments, random_backbone, tmp_path_factory):
    settings = {"width": 8, "steps": 60, "paths": 8, "update_steps": 4, "batch_size": 4, "tasks": 2}
    settings |= {"backbone": "test_resnet", "learning_rate": 0.03, "detail_size": 32}
    directory = tmp_path_factory.mktemp("belief")
    return train("belief", "GlimpseSearch-v0", directory, settings=settings, **block_arguments)
