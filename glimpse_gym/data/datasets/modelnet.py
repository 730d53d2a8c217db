"""ModelNet10 and ModelNet40, zipped or extracted: `<class>/{train,test}/<name>.off`."""

import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path, PurePath, PurePosixPath

import numpy as np

from glimpse_gym.data import GRID_SHAPE, Allocate, Dataset, Scenes, compute_digest, load_or_build
from glimpse_gym.data.datasets.sources import download_file, locate_dataset
from glimpse_gym.data.readers import is_hidden, list_files
from glimpse_gym.errors import GlimpseError

DOWNLOADS = {
    "ModelNet10": (
        "https://3dvision.princeton.edu/projects/2014/3DShapeNets/ModelNet10.zip",
        "md5:18f4c73879802c35aa6178f8e773a99e",
    ),
    "ModelNet40": (
        "https://modelnet.cs.princeton.edu/ModelNet40.zip",
        "md5:79bcee68fdf02f581938ba15f4cdca51",
    ),
}


def read_split(name: str, split: str, root: Path | None) -> Scenes:
    """Read a split of the data set `name`. `validation` is a tenth of each class's training meshes."""
    url, checksum = DOWNLOADS[name]
    directory = locate_dataset(
        name,
        root,
        partial(_find_source, name),
        f"Expected {url}, zipped or extracted as <class>/train/*.off and <class>/test/*.off.",
        lambda path: download_file(url, checksum, path / f"{name}.zip"),
    )
    source = _find_source(name, directory) or directory
    official_split = "test" if split == "test" else "train"
    with _open_meshes(source) as meshes:
        classes = sorted({path.parts[-3] for path in meshes})
        paths = [path for path in meshes if path.parts[-2] == official_split]

        def build_arrays(allocate: Allocate) -> dict[str, np.ndarray]:
            from glimpse_gym.data.meshes.files import render_files  # a cache hit need not import numba

            grids = render_files(
                [meshes[path] for path in paths],
                np.empty((len(paths), *GRID_SHAPE), np.uint8),
                f"Rendering {name}",
            )
            labels = np.array([classes.index(path.parts[-3]) for path in paths], np.int64)
            is_validation = (
                _select_validation(grids, labels) if official_split == "train" else np.zeros(len(grids), bool)
            )
            arrays = {}
            for key, mask in ((official_split, ~is_validation), ("validation", is_validation)):
                arrays[key] = allocate(key, (int(mask.sum()), *GRID_SHAPE), np.uint8)
                grids.take(np.flatnonzero(mask), axis=0, out=arrays[key], mode="clip")  # "raise" buffers out
                arrays[f"{key}-labels"] = labels[mask]
            return arrays

        arrays = load_or_build(
            f"{name.lower()}-{official_split}",
            build_arrays,
            sources=[source] if source.is_file() else [source / path for path in paths],
            settings=classes,
        )
    return Scenes(arrays[split], arrays[f"{split}-labels"], classes=tuple(classes))


def _select_validation(grids: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Return a mask of an evenly spaced tenth of each class. Duplicated objects stay in training."""
    _, inverse, counts = np.unique(list(map(compute_digest, grids)), return_inverse=True, return_counts=True)
    is_unique = counts[inverse] == 1
    mask = np.zeros(len(grids), bool)
    for label in np.unique(labels):
        candidates = np.flatnonzero(is_unique & (labels == label))
        validation_count = min(round(np.sum(labels == label) / 10), len(candidates))
        mask[candidates[np.linspace(0, len(candidates), validation_count, endpoint=False).astype(int)]] = True
    return mask


def _find_source(name: str, location: Path) -> Path | None:
    """Return the directory of classes or the zip archive, which is `location` itself or inside it."""
    for directory in (location, location / name):
        if any(directory.glob("*/train/*.[oO][fF][fF]")) or any(directory.glob("*/test/*.[oO][fF][fF]")):
            return directory
    archives = (location, location / f"{name}.zip")
    return next((path for path in archives if path.suffix.lower() == ".zip" and path.is_file()), None)


@contextmanager
def _open_meshes(source: Path) -> Iterator[dict[PurePath, Path | zipfile.Path]]:
    """Yield the mesh files by their paths relative to `source`, in the same order whether zipped or not."""
    if source.is_dir():
        paths = [file.relative_to(source) for file in list_files(source, [".off"])]
        yield {path: source / path for path in paths if len(path.parts) == 3 and _is_mesh(path)}
        return
    try:
        archive = zipfile.ZipFile(source)
    except (OSError, zipfile.BadZipFile) as error:
        raise GlimpseError(f"{source} is not a valid zip archive: {error}.") from None
    with archive:
        yield {
            path: zipfile.Path(archive, str(path))
            for path in sorted(map(PurePosixPath, archive.namelist()))
            if _is_mesh(path)
        }


def _is_mesh(path: PurePath) -> bool:
    return (
        len(path.parts) >= 3
        and path.parts[-2] in ("train", "test")
        and path.suffix.lower() == ".off"
        and not any(map(is_hidden, path.parts))
    )


MODELNET10 = Dataset(
    "modelnet10",
    partial(read_split, "ModelNet10"),
    defaults={"glimpses": 8},
    summary="CAD models of 10 furniture categories",
    credit="Z. Wu, S. Song, A. Khosla, F. Yu, L. Zhang, X. Tang and J. Xiao, CVPR 2015",
    terms="Academic research only; each model's copyright stays with its author",
)
MODELNET40 = replace(
    MODELNET10,
    name="modelnet40",
    read=partial(read_split, "ModelNet40"),
    summary="CAD models of 40 object categories",
)
