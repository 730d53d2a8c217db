"""Imagenette, on a generated archive in its layout."""

import shutil

import numpy as np
import pytest
from PIL import Image

from glimpse_gym.data.datasets import imagenette
from glimpse_gym.envs.world import make_world


@pytest.fixture
def requested_urls(tmp_path, monkeypatch):
    """Replace the download with a small archive in the official layout, and record the requested URLs."""
    source, rng, urls = tmp_path / "source" / "imagenette2-320", np.random.default_rng(0), []
    for split, count in (("train", 3), ("val", 1)):
        for name in imagenette.CLASSES:
            (source / split / name).mkdir(parents=True)
            for number in range(count):
                pixels = np.full((32, 96, 3), 255, np.uint8)
                pixels[:, 24:72] = rng.integers(100, size=3)
                Image.fromarray(pixels).convert("RGB" if number else "L").save(
                    source / split / name / f"{number}.JPEG"
                )
    (source / "noisy_imagenette.csv").write_text("path,noisy_labels_0\n")
    archive = shutil.make_archive(tmp_path / "archive", "gztar", source.parent)
    monkeypatch.setattr(
        imagenette,
        "download_file",
        lambda url, checksum, path: urls.append(url) or shutil.copy(archive, path),
    )
    return urls


def test_downloads_once_and_defaults_to_centre_crops_with_zoom_sensor(requested_urls):
    world = make_world("GlimpseImage-v0", dataset="imagenette", split="validation")
    assert world.images.shape == (10, 3, 224, 224) and world.images.max() < 128
    assert [world.answers[label] for label in world.labels] == list(imagenette.CLASSES.values())
    assert (repr(world.sensor), world.glimpses) == ("Zoom(size=56, scales=3)", 4)
    assert world.first_look(world.labels)[0].tolist() == [112, 112, 2]
    assert (world.dataset.evaluation_split, world.dataset.tuning_split) == ("validation", "tuning")
    assert not np.isin(world.changed(split="tuning").picture_keys, world.training.picture_keys).any()
    assert world.changed(sensor="crop", frame_size="320x320").images.shape[2:] == (320, 320)
    native = world.changed(frame_size="native")
    assert native.frame.is_native and native.answers == world.answers
    assert native.labels.tolist() == world.labels.tolist()
    assert requested_urls == [imagenette.URL]
