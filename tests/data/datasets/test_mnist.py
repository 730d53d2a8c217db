"""MNIST and cluttered MNIST, and through them the locating and downloading of source files."""

import gzip
import hashlib
import logging

import numpy as np
import pooch
import pytest

from glimpse_gym.data.cache import get_cache_directory
from glimpse_gym.data.cluttered_mnist import CLUTTERED_MNIST, UNIFORMS_PER_SCENE, compose
from glimpse_gym.data.datasets import mnist
from glimpse_gym.data.datasets.mnist import MNIST
from glimpse_gym.errors import GlimpseError

DIGITS = np.random.default_rng(0).integers(0, 256, (24, 28, 28), np.uint8)
LABELS = np.arange(24, dtype=np.uint8) % 10


def encode_idx(array):
    return np.array([0x800 + array.ndim, *array.shape], ">u4").tobytes() + array.tobytes()


FILES = dict(
    zip(mnist.CHECKSUMS, map(encode_idx, (DIGITS, LABELS, 255 - DIGITS[:5], LABELS[:5])), strict=True)
)


@pytest.fixture
def directory(tmp_path):
    (tmp_path / "MNIST").mkdir()
    for name, data in FILES.items():
        (tmp_path / "MNIST" / name).write_bytes(data)
    return tmp_path / "MNIST"


@pytest.fixture
def mirror(server, monkeypatch):
    server.files = {f"{name}.gz": gzip.compress(data) for name, data in FILES.items()}
    checksums = {name: hashlib.md5(server.files[f"{name}.gz"]).hexdigest() for name in FILES}
    monkeypatch.setattr(mnist, "URL", server.url)
    monkeypatch.setattr(mnist, "CHECKSUMS", checksums)
    return server


def test_mnist_is_located_from_root_its_parent_or_the_data_directory(directory, monkeypatch):
    assert (MNIST.load("train", directory).images[:, 0] == DIGITS[:22]).all()
    assert MNIST.load("validation", directory.parent).labels.tolist() == [2, 3]
    monkeypatch.setenv("GLIMPSE_GYM_DATA", str(directory.parent))
    assert len(MNIST.load("test")) == 5
    with pytest.raises(GlimpseError, match=r"not in .*mistyped.*four files"):
        MNIST.load("test", directory / "mistyped")


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("train-images-idx3-ubyte", encode_idx(DIGITS)[:-1], "not a valid IDX"),
        ("train-images-idx3-ubyte", b"", "not a valid IDX"),
        ("train-images-idx3-ubyte", encode_idx(LABELS), "magic"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS[1:]), "different numbers"),
        ("train-labels-idx1-ubyte", encode_idx(LABELS + 1), "digit 10"),
    ],
    ids=range(5),
)
def test_corrupt_mnist_file_raises_with_its_name(directory, name, data, message):
    (directory / name).write_bytes(data)
    with pytest.raises(GlimpseError, match=f"{name}.*{message}"):
        MNIST.load("train", directory)


@pytest.mark.parametrize("dataset", [MNIST, CLUTTERED_MNIST])
def test_other_data_in_mnist_layout_is_named_after_its_directory(directory, dataset):
    (parent := directory.parent / "FashionMNIST").mkdir()
    for root in (parent, directory.rename(parent / "raw")):
        renamed = dataset.as_read(dataset.load("test", root))
        assert (renamed.name, renamed.credit) == (f"FashionMNIST (laid out as {dataset.name})", "")


def test_files_are_downloaded_once(mirror):
    assert (MNIST.load("train").images[:, 0] == DIGITS[:22]).all()
    MNIST.load("test")
    assert len(mirror.requested_paths) == 4


def test_download_restores_the_pooch_log_level(mirror, monkeypatch):
    monkeypatch.setattr(pooch.get_logger(), "level", logging.DEBUG)
    MNIST.load("test")
    assert pooch.get_logger().level == logging.DEBUG


@pytest.mark.parametrize("failure", ["truncated", "modified", "missing"])
def test_failed_download_is_not_loaded(mirror, failure):
    name, valid_files = "train-labels-idx1-ubyte.gz", dict(mirror.files)
    mirror.missing_byte_count = 10 if failure == "truncated" else 0
    mirror.files[name] = {
        "truncated": valid_files[name],
        "modified": gzip.compress(encode_idx(LABELS[::-1])),
    }.get(failure)
    with pytest.raises(GlimpseError, match="download failed"):
        MNIST.load("train")
    assert {path.name for path in get_cache_directory().glob("MNIST/raw/*")} <= {"train-images-idx3-ubyte.gz"}
    mirror.files, mirror.missing_byte_count = valid_files, 0
    assert (MNIST.load("train").labels == LABELS[:22]).all()


def test_unwritable_cache_is_not_reported_as_a_failed_download(mirror, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GLIMPSE_GYM_CACHE", str(tmp_path / "file"))
    with pytest.raises(GlimpseError, match="Cannot write to the cache directory"):
        MNIST.load("train")


def test_real_mnist(get_real_directory):
    train, validation, test = (MNIST.load(split, get_real_directory("MNIST")) for split in MNIST.splits)
    assert (len(train), len(validation), len(test)) == (55000, 5000, 10000)
    assert train.foreign == test.foreign == ""
    assert train.labels[:10].tolist() == [5, 0, 4, 1, 9, 2, 1, 3, 1, 4]
    assert np.bincount(test.labels).tolist() == [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]
    assert (train.images.sum() + validation.images.sum()) / (60000 * 784 * 255) == pytest.approx(0.1307, 1e-3)


def test_cluttered_scenes_equal_a_reference_loop():
    indices, uniforms = np.arange(24)[::-1], np.random.default_rng(1).random((24, UNIFORMS_PER_SCENE))
    uniforms[0], uniforms[1] = 0, np.nextafter(1, 0)
    for scene, index, (y, x, *patch_uniforms) in zip(
        compose(DIGITS[:, None], indices, uniforms), indices, uniforms, strict=True
    ):
        expected = np.zeros((60, 60), int)
        expected[int(y * 33) :, int(x * 33) :][:28, :28] += DIGITS[index]
        for source_uniform, top, left, y, x in np.reshape(patch_uniforms, (4, 5)):
            source_digit = np.roll(DIGITS, -index, 0)[1:][int(source_uniform * 23)]
            expected[int(y * 53) :, int(x * 53) :][:8, :8] += source_digit[int(top * 21) :, int(left * 21) :][
                :8, :8
            ]
        assert (scene[0] == expected.clip(0, 255)).all()


def test_clutter_comes_from_the_same_split(directory):
    digits = np.zeros_like(DIGITS)
    digits[22:] = 255
    (directory / "train-images-idx3-ubyte").write_bytes(encode_idx(digits))
    train, validation = (CLUTTERED_MNIST.load(split, directory) for split in ("train", "validation"))
    assert train.images.shape == (22, 1, 60, 60)
    assert not train.images.any()
    assert (np.count_nonzero(validation.images, (1, 2, 3)) > 784).all()
    assert validation.labels.tolist() == [2, 3]
