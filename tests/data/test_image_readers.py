"""Every reader of images gives the same pixels for the same files."""

import numpy as np
import pytest
from PIL import Image

from glimpse_gym.data import GazeSet, Item
from glimpse_gym.data.arrays import from_memory
from glimpse_gym.data.frames import load_frames, open_image
from glimpse_gym.data.guidance import guidance_map
from glimpse_gym.data.image_folder import from_folder


def read_with_every_reader(directory):
    """Return the first channel of the images in `directory`, as (readers, images, height, width)."""
    files = sorted(directory.iterdir())
    scenes = from_folder(directory).load("all").images
    size = scenes.shape[:1:-1]
    return np.array(
        [
            scenes,
            from_memory([Image.open(file).copy() for file in files]).load("all").images,
            load_frames(GazeSet(tuple(Item(file.name, file, size, ()) for file in files)), size)[0][:, :1],
            [np.asarray(open_image(file))[None, ..., 0] for file in files],
        ]
    )[:, :, 0]


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([4000], [16]),
        ([4000, 3000], [16, 12]),
        ([4000, 200, 65535], [16, 1, 255]),
        ([4000] * 10 + [60000], [16] * 10 + [233]),
        ([4095, 200], [255, 12]),
        ([2000] * 9 + [200], [125] * 9 + [12]),
        ([200, 3], [200, 3]),
    ],
)
def test_16_bit_images_share_one_white_level(tmp_path, values, expected):
    for index, value in enumerate(values):
        Image.fromarray(np.full((6, 8), value, np.uint16)).save(tmp_path / f"{index:02}.png")
    assert read_with_every_reader(tmp_path)[..., 0, 0].tolist() == [expected] * 4


def test_dark_16_bit_image_among_8_bit_images_stays_dark(tmp_path):
    Image.fromarray(np.full((6, 8), 4000, np.uint16)).save(tmp_path / "dark.png")
    for index in range(10):
        Image.new("L", (8, 6), 90).save(tmp_path / f"other {index}.png")
    assert read_with_every_reader(tmp_path)[:, :2, 0, 0].tolist() == [[16, 90]] * 4


def test_orientation_and_transparency_are_applied(tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 2), np.uint8)
    pixels[..., 1] = 255 * (pixels[..., 1] > 99)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(pixels)).save(tmp_path / "a.png", exif=exif)
    assert (read_with_every_reader(tmp_path) == np.where(pixels[..., 1], pixels[..., 0], 255)).all()


def test_images_in_memory_are_not_clipped():
    image = Image.fromarray(np.array([[4000, 65535]], np.uint16).repeat(20, 1))
    assert np.asarray(open_image(lambda: image))[0, 0].tolist() == [16] * 3
    heatmap = guidance_map(image, "", lambda image, task: np.asarray(image.convert("L")))
    assert heatmap[0, 0] == pytest.approx(16 / 255)
