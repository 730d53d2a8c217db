"""A data set of view-grids from a directory of mesh files."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import numpy as np

from glimpse_gym.data import GRID_SHAPE, Allocate, Dataset, compute_content_key
from glimpse_gym.data.custom_scenes import ReaderOptions
from glimpse_gym.data.meshes.files import SUFFIXES, render_files
from glimpse_gym.data.readers.directories.layout import read_layout
from glimpse_gym.data.readers.directories.loading import make_directory_dataset, read_directory
from glimpse_gym.validation import validate_settings


def from_folder(folder: str | Path, up: str | None = None, labels: str | int | None = None) -> Dataset:
    """Return a data set of the view-grids of the meshes in a directory.

    Args:
        folder: The directory, optionally with split and class subdirectories or tables of labels.
        up: The files' up axis, such as `y` or `-z`. The default is `y` for glTF and `z` for other formats.
        labels: The source of the classes, as for a directory of images.
    """
    if up is not None:
        up = str(up).lower().removeprefix("+")
    validate_settings(ReaderOptions, {"up": up, "labels": labels}, f"the mesh directory {folder}")
    directory, label_source = Path(folder).expanduser().absolute(), str(labels or "")
    return make_directory_dataset(
        str(folder),
        {"up": up, "labels": label_source},
        partial(
            read_directory, directory, SUFFIXES, partial(_render_meshes, up), [GRID_SHAPE, up], label_source
        ),
        read_layout(directory, SUFFIXES, label_source),
        defaults={"glimpses": 8},
        summary="A directory of meshes",
    )


def _render_meshes(up: str | None, files: Sequence[Path], allocate: Allocate) -> dict[str, np.ndarray]:
    grids = render_files(
        files, allocate("images", (len(files), *GRID_SHAPE), np.uint8), "Rendering meshes", up
    )
    return {"images": grids, "keys": np.array([compute_content_key(grid) for grid in grids])}
