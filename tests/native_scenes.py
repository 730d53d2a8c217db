"""Image files of mixed sizes, and a search data set on them."""

from functools import partial

import numpy as np
from PIL import ExifTags, Image

from glimpse_gym.data import Dataset, GazeSet, Item, Trial

SIZES = [(701, 403), (333, 650), (1000, 90), (40, 30)]
"""The width and height of each scene. The second is stored rotated, with an EXIF orientation."""


def write_scenes(directory):
    """Write noise on a gradient for each of `SIZES`, and return the paths and the upright images."""
    rng, paths, images = np.random.default_rng(0), [], []
    for index, (width, height) in enumerate(SIZES):
        gradient = np.linspace(0, 150, width)[None, :, None]
        image = Image.fromarray((gradient + rng.integers(100, size=(height, width, 3))).astype(np.uint8))
        exif = Image.Exif()
        exif[ExifTags.Base.Orientation] = 6 if index == 1 else 1
        paths.append(directory / f"{index}.png")
        (image.transpose(Image.Transpose.ROTATE_90) if index == 1 else image).save(paths[-1], exif=exif)
        images.append(image)
    return paths, images


def read_split(items, split, root):
    return GazeSet(items)


def make_search_dataset(paths, has_observers=False, **fields):
    """Return a set whose targets are the squares of 10 pixels around (0.7, 0.4) of each scene."""
    items = []
    for path, size in zip(paths, SIZES, strict=True):
        x, y = int(0.7 * size[0]), int(0.4 * size[1])
        scanpaths = [np.array([[x / 2, y, 200], [x, y + offset, 300]]) for offset in (0, 5)]
        trials = (
            tuple(Trial(str(index), path) for index, path in enumerate(scanpaths)) if has_observers else ()
        )
        boxes = np.array([[x - 5, y - 5, x + 5, y + 5]], float)
        items.append(Item(path.name, path, size, trials, "square", boxes=boxes, needed=np.ones(1, bool)))
    return Dataset("squares", partial(read_split, tuple(items)), simulated=has_observers, **fields)
