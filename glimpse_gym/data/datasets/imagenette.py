"""Imagenette: ten classes of ImageNet photographs, as `{train,val}/<WordNet id>/*.JPEG`."""

import shutil
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

from glimpse_gym.data import Dataset, Scenes
from glimpse_gym.data.datasets.sources import download_file, locate_dataset
from glimpse_gym.data.image_folder import read_images, read_native_images

URL = "https://s3.amazonaws.com/fast-ai-imageclas/imagenette2-320.tgz"
CHECKSUM = "md5:3df6f0d01a2c9592104656642f5e78a3"
DEFAULT_SIZE = (224, 224)
CLASSES = {
    "n01440764": "tench",
    "n02102040": "English springer",
    "n02979186": "cassette player",
    "n03000684": "chain saw",
    "n03028079": "church",
    "n03394916": "French horn",
    "n03417042": "garbage truck",
    "n03425413": "gas pump",
    "n03445777": "golf ball",
    "n03888257": "parachute",
}


def read_split(split: str, root: Path | None, size: tuple[int, int] | None = DEFAULT_SIZE) -> Scenes:
    """Read a split. `validation` is the official `val`, and `tuning` is a tenth of the training images.

    With `size=None`, the images stay in their files.
    """
    directory = locate_dataset(
        "Imagenette",
        root,
        _find_extracted_directory,
        f"Expected the extracted contents of {URL}, or of another of its resolutions.",
        _download_dataset,
    )
    directory = (_find_extracted_directory(directory) or directory).absolute()
    if size is None:
        scenes = read_native_images(directory, split, None, label_source="1")
    else:
        scenes = read_images(directory, split, None, size, crop=True, label_source="1")
    return replace(scenes, classes=tuple(CLASSES.get(name, name) for name in scenes.classes))


def _find_extracted_directory(directory: Path) -> Path | None:
    candidates = (directory, *sorted(directory.glob("imagenette2*")))
    return next(
        (path for path in candidates if all((path / "val" / name).is_dir() for name in CLASSES)), None
    )


def _download_dataset(directory: Path) -> None:
    download_file(URL, CHECKSUM, archive := directory / Path(URL).name)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=directory) as temporary_directory:
        shutil.unpack_archive(archive, temporary_directory, filter="data")
        Path(temporary_directory, archive.stem).rename(directory / archive.stem)
    archive.unlink()


IMAGENETTE = Dataset(
    "imagenette",
    read_split,
    ("train", "tuning", "validation"),
    "validation",
    defaults={
        "sensor": "zoom",
        "glimpse_size": 56,
        "scales": 3,
        "glimpses": 4,
        "stride": 28,
        "first_glimpse": "widest",
    },
    summary="224x224 centre crops of photographs of ten of ImageNet's classes",
    credit="J. Howard, fast.ai, 2019. Photographs: ImageNet, J. Deng and others, CVPR 2009",
    terms="Non-commercial research and education",
    resizable=True,
    read_native=partial(read_split, size=None),
)
