"""SVHN, on generated and real MATLAB files."""

import hashlib

import numpy as np
import pytest
from scipy.io import savemat

from glimpse_gym.data.datasets import svhn
from glimpse_gym.data.datasets.svhn import SVHN, SVHN_EXTRA
from glimpse_gym.errors import GlimpseError


def test_sample_axis_is_first_and_label_10_is_digit_0(tmp_path, server, monkeypatch):
    images = np.random.default_rng(0).integers(0, 256, (32, 32, 3, 10), np.uint8)
    savemat(tmp_path / "source.mat", {"X": images, "y": np.arange(1, 11, dtype=np.uint8)[:, None]})
    data = server.files["train_32x32.mat"] = (tmp_path / "source.mat").read_bytes()
    monkeypatch.setattr(svhn, "URL", server.url)
    monkeypatch.setitem(svhn.CHECKSUMS, "train_32x32.mat", hashlib.md5(data).hexdigest())
    assert (SVHN.load("train").images[4, 2] == images[:, :, 2, 4]).all()
    assert SVHN.load("validation").labels.tolist() == [0]


def test_extra_digits_are_appended_only_to_train(tmp_path):
    images = np.random.default_rng(0).integers(0, 256, (32, 32, 3, 13), np.uint8)
    savemat(tmp_path / "train_32x32.mat", {"X": images[..., :10], "y": np.arange(1, 11)})
    with pytest.raises(GlimpseError, match=r"Expected the file extra_32x32\.mat"):
        SVHN_EXTRA.load("train", tmp_path)
    savemat(tmp_path / "extra_32x32.mat", {"X": images[..., 10:], "y": [10, 4, 2]})
    train = SVHN_EXTRA.load("train", tmp_path)
    assert (train.images.transpose(2, 3, 1, 0) == np.delete(images, 9, 3)).all()
    assert train.labels.tolist() == [*range(1, 10), 0, 4, 2]
    assert SVHN_EXTRA.load("validation", tmp_path).labels.tolist() == [0]
    assert len(SVHN.load("train", tmp_path)) == 9


def test_corrupt_file_raises_a_specific_error(tmp_path):
    path = tmp_path / "test_32x32.mat"
    savemat(path, {"X": np.zeros((32, 32, 3, 2), np.uint8), "y": [1, 0]})
    with pytest.raises(GlimpseError, match="digit 2: the label 0"):
        SVHN.load("test", tmp_path)
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(GlimpseError, match=r"test_32x32\.mat is not a readable MATLAB file"):
        SVHN.load("test", tmp_path)
    savemat(path, {"X": np.zeros((32, 32, 3, 2)), "y": [1, 2]})
    with pytest.raises(GlimpseError, match=r"X must be uint8 of shape \(32, 32, 3, 2\).* got float64"):
        SVHN.load("test", tmp_path)
    savemat(path, {"images": [1]})
    with pytest.raises(GlimpseError, match="has no variable 'X'"):
        SVHN.load("test", tmp_path)


@pytest.mark.parametrize(("split", "expected"), [("train", "1923259331"), ("test", "5210619118")])
def test_real_svhn(get_real_directory, split, expected):
    assert SVHN.load(split, get_real_directory("SVHN")).labels[:10].tolist() == list(map(int, expected))
