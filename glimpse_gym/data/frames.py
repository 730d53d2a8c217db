"""The images of a gaze data set, at source resolution or stretched to an environment's frame."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from glimpse_gym.data.cache import Allocate, load_or_build
from glimpse_gym.data.gaze import GazeSet, ImageSource, require_files
from glimpse_gym.data.keys import assign_ids
from glimpse_gym.data.readers.images.decoding import convert_to_8bit, explain_decoding_errors, read_image
from glimpse_gym.data.readers.parallel import run_in_threads
from glimpse_gym.data.scanpath import FRAME
from glimpse_gym.errors import GlimpseError

TARGET_SIZE = (32, 32)


def open_image(source: ImageSource, min_size: int | None = None) -> Image.Image:
    """Return the image in RGB at its source resolution, or reduced as `read_image` does for `min_size`."""
    if isinstance(source, Path):
        image = read_image(source, min_size=min_size)
        return image if image.mode == "RGB" else image.convert("RGB")
    with explain_decoding_errors(source):
        image = source()
        if min_size is not None:
            image.draft(None, (min_size, min_size))
        return convert_to_8bit(image).convert("RGB")


def stretch_image(image: Image.Image, size: tuple[int, int] = FRAME) -> np.ndarray:
    """Resize an 8-bit `image` to `size` (width, height) and return it as (3, height, width) uint8."""
    return np.asarray(image.convert("RGB").resize(size, Image.Resampling.BILINEAR)).transpose(2, 0, 1)


def load_frames(gaze_set: GazeSet, size: tuple[int, int] = FRAME) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct images as (images, 3, height, width) uint8, and each item's index into them."""
    sources, image_indices = list_image_sources(gaze_set)
    return _load_stretched_images("frames", sources, size), image_indices


def list_image_sources(gaze_set: GazeSet) -> tuple[list[ImageSource], np.ndarray]:
    """Return the sources of the distinct images, and each item's index into them."""
    sources = [item.picture for item in gaze_set.items]
    return list(dict.fromkeys(sources)), assign_ids(sources)


def load_target_patches(gaze_set: GazeSet) -> np.ndarray | None:
    """Return the target images as (items, 3, 32, 32) uint8, or None if no item has one."""
    targets = [item.target for item in gaze_set.items if item.target is not None]
    if not targets:
        return None
    if invalid := next((item for item in gaze_set.items if item.target is None), None):
        raise GlimpseError(
            f"Expected a target image for every item or for none, but {invalid.task!r} on {invalid.name} "
            "has none."
        )
    return _load_stretched_images("targets", targets, TARGET_SIZE)


def require_image_files(sources: Iterable[ImageSource | None]) -> list[Path]:
    """Return the distinct paths among `sources`, raising `GlimpseError` if a file is missing."""
    files = list(dict.fromkeys(source for source in sources if isinstance(source, Path)))
    require_files(files, "images")
    return files


def _load_stretched_images(
    cache_name: str, sources: Sequence[ImageSource], size: tuple[int, int]
) -> np.ndarray:
    def build_images(allocate: Allocate) -> dict[str, np.ndarray]:
        images = allocate("images", (len(sources), 3, size[1], size[0]), np.uint8)

        def store_image(index: int) -> None:
            images[index] = stretch_image(open_image(sources[index]), size)

        run_in_threads(store_image, len(sources), "Preparing images")
        return {"images": images}

    return load_or_build(
        cache_name, build_images, sources=require_image_files(sources), settings=[size, *map(repr, sources)]
    )["images"]
