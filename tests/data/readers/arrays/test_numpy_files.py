import numpy as np
import pytest
from data.builders import CHANNELS_LAST, IMAGES, LABELS

from glimpse_gym.data.arrays import from_file
from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.data.readers.arrays import numpy_files
from glimpse_gym.errors import GlimpseError


def test_npy_file_is_read(tmp_path):
    np.save(tmp_path / "a.npy", CHANNELS_LAST)
    assert (find_dataset("GlimpseImage-v0", str(tmp_path / "a.npy")).load("test").images == IMAGES[36:]).all()


@pytest.mark.parametrize(
    "keys",
    [
        "images labels",
        "arr_0 arr_1",
        "X y",
        "x_train y_train x_test y_test",
        "trainX trainY testX testY",
        "train_images train_labels val_images val_labels",
    ],
)
def test_npz_keys_are_recognised(tmp_path, keys):
    keys = keys.split()
    arrays = (
        (CHANNELS_LAST, LABELS)
        if len(keys) == 2
        else (CHANNELS_LAST[:36], LABELS[:36], CHANNELS_LAST[36:], LABELS[36:])
    )
    extra_arrays = {"classes": list("wxyz"), "notes": np.array([{}]), "masks": IMAGES[:, 0]}
    np.savez_compressed(tmp_path / "a.npz", **dict(zip(keys, arrays, strict=True)), **extra_arrays)
    dataset = find_dataset("GlimpseImage-v0", tmp_path / "a.npz")
    scenes = dataset.load(dataset.evaluation_split)
    assert (scenes.images == IMAGES[36:]).all()
    assert [scenes.classes[label] for label in scenes.labels] == list("wxyz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"left": IMAGES, "right": IMAGES}, r"Cannot infer .* left \(40, 3, 6, 8\), right"),
        ({"images": IMAGES, "test_rows": LABELS}, "Cannot infer which arrays are the test images"),
        ({"images": IMAGES, "split": LABELS}, "Cannot infer"),
        ({"images": IMAGES, "labels": LABELS.astype(object)}, "'labels' holds pickled objects"),
        ({"images": IMAGES, "labels": LABELS[1:]}, r"labels must have shape \(40,\).* got \(39,\)"),
    ],
)
def test_invalid_npz_error_names_the_file(tmp_path, arrays, message):
    np.savez(tmp_path / "a.npz", **arrays)
    with pytest.raises(GlimpseError, match=rf"a\.npz: {message}"):
        from_file(tmp_path / "a.npz")


@pytest.mark.parametrize(("name", "save"), [("a.npy", np.save), ("a.npz", np.savez)])
def test_truncated_or_oversized_file_is_rejected(tmp_path, monkeypatch, name, save):
    save(path := tmp_path / name, IMAGES)
    with monkeypatch.context() as patch:
        patch.setattr(numpy_files, "MAX_PIXELS", 47)
        with pytest.raises(GlimpseError, match="more than 47 pixels"):
            from_file(path)
    path.write_bytes(path.read_bytes()[:-100])
    with pytest.raises(GlimpseError, match=f"{name}: This is not a valid"):
        from_file(path)


def test_archive_size_is_checked_before_decompression(tmp_path, monkeypatch):
    np.savez_compressed(tmp_path / "a.npz", IMAGES)
    monkeypatch.setattr(numpy_files, "MAX_UNCOMPRESSED_BYTES", IMAGES.size - 1)
    with pytest.raises(GlimpseError, match="uncompressed arrays exceed"):
        from_file(tmp_path / "a.npz")
