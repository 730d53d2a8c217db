import pytest
from data.builders import save_noise
from PIL import Image, ImageFile

from glimpse_gym.data import assign_ids
from glimpse_gym.data.readers import compute_encoded_key, compute_image_keys


def compute_ids(paths, **options):
    return assign_ids(compute_image_keys(dict(enumerate(paths)), **options).values()).tolist()


@pytest.mark.parametrize(
    ("suffix", "metadata"), [("jpg", {"comment": "x" * 9000}), ("png", {"dpi": (300, 300)})]
)
def test_copies_with_other_metadata_are_found_without_decoding(tmp_path, monkeypatch, suffix, metadata):
    paths = [
        save_noise(tmp_path / f"a.{suffix}", (200, 150)),
        save_noise(tmp_path / f"b.{suffix}", (200, 150), seed=1),
        save_noise(tmp_path / f"c.{suffix}", (200, 150), **metadata),
    ]
    paths[2].write_bytes(paths[2].read_bytes() + b"a trailer")
    if suffix == "png":
        monkeypatch.setattr("glimpse_gym.data.readers.images.duplicates.MAX_COMPARED_PIXELS", 0)
    monkeypatch.setattr(ImageFile.ImageFile, "load", None)
    assert compute_ids(paths) == [0, 1, 0]


def test_other_encodings_of_equal_pixels_are_found_by_decoding(tmp_path):
    paths = [
        save_noise(tmp_path / name, (20, 15), progressive=name == "b.jpg") for name in ("a.jpg", "b.jpg")
    ]
    assert (compute_ids(paths), compute_ids(paths, decode_all=True)) == ([0, 1], [0, 0])
    Image.open(paths[0]).save(tmp_path / "c.bmp")
    assert compute_ids([*paths, tmp_path / "c.bmp"]) == [0, 0, 0]


@pytest.mark.parametrize("suffix", ["jpg", "png", "bmp", "tif"])
def test_encoded_key_changes_with_one_small_region(tmp_path, suffix):
    image = Image.open(save_noise(tmp_path / "original.bmp", (300, 200)))
    image.save(tmp_path / f"a.{suffix}")
    image.paste("white", (150, 50, 154, 54))
    image.save(tmp_path / f"b.{suffix}")
    assert compute_encoded_key(tmp_path / f"a.{suffix}") != compute_encoded_key(tmp_path / f"b.{suffix}")
