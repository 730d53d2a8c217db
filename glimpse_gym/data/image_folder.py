"""A data set from a directory of image files."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image

from glimpse_gym.data import Allocate, Dataset, Scenes, compute_content_key, load_or_build, select_scenes
from glimpse_gym.data.custom_scenes import ReaderOptions
from glimpse_gym.data.image_files import ImageFiles
from glimpse_gym.data.readers import (
    SUFFIXES,
    compute_encoded_key,
    compute_image_keys,
    infer_white_level,
    is_jpeg_name,
    read_high_depth_peak,
    read_image,
    read_image_header,
    read_image_size,
    run_in_threads,
)
from glimpse_gym.data.readers.directories.layout import read_layout
from glimpse_gym.data.readers.directories.loading import (
    encode_labels,
    make_directory_dataset,
    read_directory,
    select_split,
)
from glimpse_gym.data.readers.images.resizing import MAX_UNSCALED_SIZE, choose_image_format
from glimpse_gym.validation import validate_settings

# At its native size, an image whose sides are both this long is hashed without decoding. A smaller one, which
# `_create_reader` never reduces, is hashed by its pixels, and so has the same split at every frame size.
MIN_LARGE_SIZE = 2 * MAX_UNSCALED_SIZE


def from_folder(
    folder: str | Path,
    size: tuple[int, int] | None = None,
    fit: str = "letterbox",
    labels: str | int | None = None,
) -> Dataset:
    """Return a data set of the images in a directory.

    Args:
        folder: The directory, optionally with split and class subdirectories or tables of labels.
        size: The scenes' (width, height). By default it is inferred from the images.
        fit: `letterbox` pads each image with black, and `crop` fills the scene with the image's centre.
        labels: The source of the classes, if it is ambiguous: the name of a table's column, a level of
            subdirectories counted from 1, or `none`.
    """
    options = validate_settings(
        ReaderOptions, {"size": size, "fit": fit, "labels": labels}, f"the image directory {folder}"
    )
    directory, label_source = Path(folder).expanduser().absolute(), str(labels or "")
    return make_directory_dataset(
        str(folder),
        {"fit": None if fit == "letterbox" else fit, "labels": label_source},
        partial(read_images, directory, size=options["size"], crop=fit == "crop", label_source=label_source),
        read_layout(directory, SUFFIXES, label_source),
        summary="A directory of images",
        resizable=True,
        read_native=partial(read_native_images, directory, label_source=label_source),
    )


def read_images(
    directory: Path,
    split: str,
    root: Path | None,
    size: tuple[int, int] | None,
    crop: bool,
    label_source: str,
) -> Scenes:
    decode = partial(_decode_images, size, crop)
    return read_directory(directory, SUFFIXES, decode, [size, crop], label_source, split)


def read_native_images(directory: Path, split: str, root: Path | None, label_source: str) -> Scenes:
    """Return a split whose images stay in their files. It equals that of `read_images` if none is large."""
    layout = read_layout(directory, SUFFIXES, label_source)
    images = ImageFiles.from_sources(layout.files)
    scenes = Scenes(images, encode_labels(directory, layout, split), classes=layout.classes)
    if split == "all":
        return scenes

    def build_keys(_: Allocate) -> dict[str, np.ndarray]:
        keys = _hash_large_images(layout.files)
        if small_files := [file for file in layout.files if file not in keys]:
            read = _create_reader(layout.files, MAX_UNSCALED_SIZE)
            pixel_keys = run_in_threads(
                lambda index: _hash_pixels(read(small_files[index])), len(small_files), "Hashing images"
            )
            keys |= zip(small_files, pixel_keys, strict=True)
        return {"keys": np.array([keys[file] for file in layout.files], np.uint64)}

    keys = load_or_build("folder-keys", build_keys, sources=layout.files)["keys"]
    return select_scenes(scenes, select_split(directory, layout, keys, split))


def _decode_images(
    size: tuple[int, int] | None, crop: bool, files: Sequence[Path], allocate: Allocate
) -> dict[str, np.ndarray]:
    image_format = choose_image_format([read_image_header(file) for file in files], crop, size)
    images = allocate("images", (len(files), *image_format.shape), np.uint8)
    read = _create_reader(files, max(MAX_UNSCALED_SIZE, *image_format.size))

    def store_and_hash_image(index: int) -> int:
        image = read(files[index])
        images[index] = image_format.convert_image(image)
        # Hash before resizing, because the inferred size can change when files are added.
        return _hash_pixels(image)

    keys = run_in_threads(store_and_hash_image, len(files), "Reading images")
    return {"images": images, "keys": np.array(keys, np.uint64)}


def _create_reader(files: Sequence[Path], min_size: int) -> Callable[[Path], Image.Image]:
    """Return a function that decodes one of `files`, reduced to no less than `min_size` pixels a side."""
    # One white level for the directory, so that a dark image stays dark.
    grey_files = [file for file in files if read_image_header(file)[1] == "L"]
    white_level = infer_white_level([0, *map(read_high_depth_peak, grey_files)])
    is_binary = all(
        np.asarray(read_image(file, min_size=min_size, white_level=white_level)).max() <= 1 for file in files
    )

    def read_reduced_image(file: Path) -> Image.Image:
        image = read_image(file, min_size=min_size, white_level=white_level)
        if is_binary:
            image = image.point(lambda value: 255 * value)
        return image.reduce(max(min(image.size) // min_size, 1))

    return read_reduced_image


def _hash_pixels(image: Image.Image) -> int:
    return int(compute_content_key(np.asarray(image.convert("RGB"))))


def _hash_large_images(files: Sequence[Path]) -> dict[Path, int]:
    """Return the keys of the images that are too large to decode for hashing. Duplicates share one."""
    keys = {file: compute_encoded_key(file) for file in files if min(read_image_size(file)) >= MIN_LARGE_SIZE}
    if not all(map(is_jpeg_name, keys)):  # other formats can encode equal pixels differently
        duplicates = defaultdict(list)
        for file, key in compute_image_keys({file: file for file in keys}).items():
            duplicates[key].append(file)
        for group in duplicates.values():
            keys |= dict.fromkeys(group, min(keys[file] for file in group))
    return keys
