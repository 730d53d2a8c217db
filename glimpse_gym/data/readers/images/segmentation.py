"""Reading of street scenes from pairs of image and mask files."""

import re
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from glimpse_gym.data import Allocate, Scenes, assign_ids, load_or_build
from glimpse_gym.data.readers.images.decoding import open_image_file, read_image
from glimpse_gym.data.readers.parallel import run_in_threads
from glimpse_gym.errors import GlimpseError

SEGMENT_SECONDS = 20  # frames of CamVid's training drives stay correlated for about this long


@dataclass(frozen=True)
class SegmentationSample:
    image: Path
    mask: Path
    class_ids: Mapping[int, int]  # each valid mask value -> class index or `VOID`
    group: Hashable  # equal for samples that are not independent


def parse_drive_segment(stem: str, frame_rate: int) -> tuple[str, int]:
    """Return the drive and the index of its time segment for a file named `<drive>_<frame number>`."""
    match = re.fullmatch(r"(.+)_f?(\d+)", stem)
    return (match[1], int(match[2]) // (frame_rate * SEGMENT_SECONDS)) if match else (stem, 0)


def pair_images_with_masks(
    images: Iterable[Path],
    get_mask_path: Callable[[Path], Path],
    class_ids: Mapping[int, int],
    get_group: Callable[[Path], Hashable],
) -> list[SegmentationSample]:
    samples: dict[Path, SegmentationSample] = {}
    for image in images:
        mask = get_mask_path(image)
        if not mask.is_file():
            raise GlimpseError(f"{image} has no mask: {mask} is missing.")
        if mask in samples:
            raise GlimpseError(f"{samples[mask].image} and {image} share one mask. Remove one of them.")
        samples[mask] = SegmentationSample(image, mask, class_ids, get_group(image))
    return list(samples.values())


def read_segmentation_samples(
    name: str, samples: Sequence[SegmentationSample], size: tuple[int, int], classes: tuple[str, ...]
) -> Scenes:
    """Load `samples` at `size` (width, height), with area-averaged images and nearest-neighbour masks."""

    def build_arrays(allocate: Allocate) -> dict[str, np.ndarray]:
        images = allocate("images", (len(samples), 3, *size[::-1]), np.uint8)
        class_maps = allocate("class_maps", (len(samples), *size[::-1]), np.uint8)

        def store_sample(index: int) -> None:
            images[index], class_maps[index] = _decode_sample(samples[index], size)

        run_in_threads(store_sample, len(samples), f"Reading {name}")
        return {"images": images, "class_maps": class_maps}

    sources = [path for sample in samples for path in (sample.image, sample.mask)]
    arrays = load_or_build(name, build_arrays, sources=sources, settings=[size, classes])
    return Scenes(
        arrays["images"],
        class_maps=arrays["class_maps"],
        classes=classes,
        groups=assign_ids(sample.group for sample in samples),
    )


def _decode_sample(sample: SegmentationSample, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    image = read_image(sample.image)
    with open_image_file(sample.mask) as mask:
        mask.load()
    if mask.mode not in ("L", "P"):  # palette indices are class ids, so the mask must not be converted
        raise GlimpseError(f"{sample.mask} is in mode {mask.mode}, expected one 8-bit channel of class ids.")
    if mask.size != image.size:
        raise GlimpseError(
            f"{sample.image} is {image.width}x{image.height}, but its mask {sample.mask} is "
            f"{mask.width}x{mask.height}."
        )
    if invalid := [value for value in np.flatnonzero(mask.histogram()) if value not in sample.class_ids]:
        raise GlimpseError(f"{sample.mask} holds the value {invalid[0]}, which is not a valid class id.")
    lookup_table = np.array([sample.class_ids.get(value, 0) for value in range(256)], np.uint8)
    pixels = np.asarray(image.resize(size, Image.Resampling.BOX).convert("RGB"))
    return pixels.transpose(2, 0, 1), lookup_table[np.asarray(mask.resize(size, Image.Resampling.NEAREST))]
