"""MNIST, from its four IDX files, gzipped or not."""

import gzip
import hashlib
import zlib
from pathlib import Path

import numpy as np

from glimpse_gym.data import Allocate, Dataset, Scenes, load_or_build
from glimpse_gym.data.datasets.sources import download_file, locate_dataset
from glimpse_gym.errors import GlimpseError

URL = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte": "f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte": "d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte": "9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte": "ec29112dd5afa0611ce80d1b7f02629c",
}
# Of the uncompressed images and labels. Other data sets, such as Fashion-MNIST, use the same file names.
CONTENT_MD5 = {
    "train": ("6bbc9ace898e44ae57da46a324031adb", "a25bea736e30d166cdddb491f175f624"),
    "t10k": ("2646ac647ad5339dbf082846283269ea", "27ae3e4e09519cfbb04c329615203637"),
}


def read_split(split: str, root: Path | None) -> Scenes:
    """Read a split. `validation` is the last twelfth of the training file (5,000 digits)."""
    directory = locate_dataset(
        "MNIST",
        root,
        lambda path: all(_find_files(path, name) for name in CHECKSUMS),
        f"Expected the four files {', '.join(CHECKSUMS)}, each with .gz, from {URL}.",
        _download_dataset,
    )
    prefix = "t10k" if split == "test" else "train"
    image_file, label_file = (
        _find_files(directory, name)[0] for name in CHECKSUMS if name.startswith(prefix)
    )

    def build_arrays(_: Allocate) -> dict[str, np.ndarray]:
        (images, image_md5), (labels, label_md5) = _read_idx(image_file, 3), _read_idx(label_file, 1)
        if len(images) != len(labels):
            raise GlimpseError(
                f"{image_file} and {label_file} have different numbers of digits: {len(images)} and "
                f"{len(labels)}."
            )
        if len(invalid := np.flatnonzero(labels > 9)):
            raise GlimpseError(
                f"{label_file}, digit {invalid[0] + 1}: the label {labels[invalid[0]]} is not in 0 to 9."
            )
        return {
            "images": images[:, None],
            "labels": labels.astype(np.int64),
            "md5": np.array([image_md5, label_md5]),
        }

    arrays = load_or_build("mnist", build_arrays, sources=[image_file, label_file])
    train_count = len(arrays["labels"]) * 11 // 12
    indices = slice(train_count if split == "validation" else 0, train_count if split == "train" else None)
    directory = directory.resolve()
    directory_name = directory.parent.name if directory.name == "raw" else directory.name
    return Scenes(
        arrays["images"][indices],
        arrays["labels"][indices],
        classes=tuple("0123456789"),
        foreign="" if tuple(arrays["md5"]) == CONTENT_MD5[prefix] else directory_name,
    )


def _find_files(directory: Path, name: str) -> list[Path]:
    return [
        path
        for parent in (directory / "raw", directory)
        for file_name in (name, f"{name}.gz", name.replace("-idx", ".idx"))
        if (path := parent / file_name).is_file()
    ]


def _download_dataset(directory: Path) -> None:
    for name, checksum in CHECKSUMS.items():
        download_file(f"{URL}{name}.gz", f"md5:{checksum}", directory / "raw" / f"{name}.gz")


def _read_idx(path: Path, ndim: int) -> tuple[np.ndarray, str]:
    """Return the file's uint8 array, and the MD5 of its uncompressed bytes."""
    try:
        data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(data, ">u4", ndim + 1)
        if magic != 0x800 + ndim:
            raise ValueError(f"expected the magic number {0x800 + ndim:#x}, got {magic:#x}")
        return (
            np.frombuffer(data, np.uint8, offset=4 * (ndim + 1)).reshape(shape),
            hashlib.md5(data, usedforsecurity=False).hexdigest(),
        )
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise GlimpseError(f"{path} is not a valid IDX file: {error}.") from None


MNIST = Dataset(
    "mnist",
    read_split,
    defaults={"glimpse_size": 8, "glimpses": 7},
    summary="28x28 handwritten digits",
    credit="Y. LeCun, C. Cortes and C. J. C. Burges; LeCun et al., Proc. IEEE, 1998",
    terms="No licence comes with the files; keep the credit with any copy",
)
