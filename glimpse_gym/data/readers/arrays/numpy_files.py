"""Reading of images and labels from `.npy` and `.npz` files. Nothing is unpickled."""

import math
import zipfile
import zlib
from pathlib import Path
from typing import IO

import numpy as np

from glimpse_gym.data import Scenes
from glimpse_gym.data.readers.directories.names import MASK_WORDS, parse_name, resolve_held_out
from glimpse_gym.data.readers.images.decoding import MAX_PIXELS
from glimpse_gym.errors import GlimpseError

MAX_UNCOMPRESSED_BYTES = 8_000_000_000
TARGET_WORDS = {"y", "target", "targets", *MASK_WORDS}
CLASS_NAME_KEYS = ("classes", "class_names", "label_names")


def read_numpy_file(path: Path) -> dict[str, Scenes]:
    """Return each split's arrays as stored. The caller adds the file's name to any `GlimpseError`."""
    try:
        if path.suffix.lower() == ".npz":
            with zipfile.ZipFile(path) as archive, np.load(path, allow_pickle=False) as arrays:
                return _read_archive(archive, arrays)
        with path.open("rb") as file:
            _validate_header("The array", *_read_header(file))
        return {"train": Scenes(np.load(path, mmap_mode="r"))}
    except GlimpseError:
        raise
    except (OSError, ValueError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise GlimpseError(f"This is not a valid {path.suffix} file ({error}).") from None


def _read_archive(archive: zipfile.ZipFile, arrays: np.lib.npyio.NpzFile) -> dict[str, Scenes]:
    """Validate the headers in `archive`, and then read the splits from its lazily loaded `arrays`."""
    shapes, dtypes = {}, {}
    for member in archive.namelist():
        key = member.removesuffix(".npy")
        with archive.open(member) as file:
            shapes[key], dtypes[key] = _read_header(file)
    split_keys = _infer_split_keys(shapes)
    class_keys = [key for key in CLASS_NAME_KEYS if key in dtypes and dtypes[key].kind == "U"][:1]
    keys = [*class_keys, *(key for keys in split_keys.values() for key in keys)]
    if sum(math.prod(shapes[key]) * dtypes[key].itemsize for key in keys) > MAX_UNCOMPRESSED_BYTES:
        raise GlimpseError(
            f"The uncompressed arrays exceed {MAX_UNCOMPRESSED_BYTES // 10**9} GB. Save the images as .npy."
        )
    for key in keys:
        _validate_header(repr(key), shapes[key], dtypes[key])
    classes = tuple(name for key in class_keys for name in arrays[key].ravel().tolist())
    return {
        split: Scenes(arrays[image_key], arrays[label_keys[0]] if label_keys else None, classes=classes)
        for split, (image_key, *label_keys) in split_keys.items()
    }


def _infer_split_keys(shapes: dict[str, tuple[int, ...]]) -> dict[str, list[str]]:
    """Map each split to the key of its images, followed by the key of its labels if it has any."""
    names = {key: parse_name(key) for key in shapes if key not in CLASS_NAME_KEYS}
    splits = dict(
        zip(names, resolve_held_out([name.split or "train" for name in names.values()]), strict=True)
    )
    split_keys = {}
    for split in dict.fromkeys(["train", *splits.values()]):
        keys = [key for key in names if splits[key] == split]
        target_keys = [key for key in keys if names[key].words & TARGET_WORDS or key == "arr_1"]
        image_keys = [key for key in keys if len(shapes[key]) > 2 and key not in target_keys]
        label_keys = [key for key in target_keys if len(shapes[key]) <= 2]  # the other targets are masks
        if len(image_keys) != 1 or len(label_keys) > 1 or any("split" in names[key].words for key in keys):
            contents = ", ".join(f"{key} {shape}" for key, shape in shapes.items()) or "no arrays"
            raise GlimpseError(
                f"Cannot infer which arrays are the {split} images and labels. The file contains {contents}. "
                "Save them as images and labels, or as x_train, y_train, x_test and y_test."
            )
        split_keys[split] = image_keys + label_keys
    return split_keys


def _read_header(file: IO[bytes]) -> tuple[tuple[int, ...], np.dtype]:
    is_version_1 = np.lib.format.read_magic(file) == (1, 0)
    read = np.lib.format.read_array_header_1_0 if is_version_1 else np.lib.format.read_array_header_2_0
    shape, _, dtype = read(file)
    return shape, dtype


def _validate_header(source: str, shape: tuple[int, ...], dtype: np.dtype) -> None:
    if dtype.hasobject:
        raise GlimpseError(f"{source} holds pickled objects, which are not read. Save numbers or strings.")
    if math.prod(sorted(shape[1:])[-2:]) > MAX_PIXELS:
        raise GlimpseError(f"{source} has images of more than {MAX_PIXELS:,} pixels. Downscale them.")
