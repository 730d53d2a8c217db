"""Loading of a split from a directory with one scene per file, as `[<split>/][<class>/]<file>`."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glimpse_gym.data import Allocate, Dataset, Scenes, SplitReader, compute_digest, load_or_build
from glimpse_gym.data.custom_scenes import (
    get_split_indices,
    make_custom_dataset,
    partition_custom_scenes,
    require_classes_in_train,
)
from glimpse_gym.data.readers.directories.layout import Layout, read_layout
from glimpse_gym.progress import console

MAX_NOTICES = 3


def make_directory_dataset(
    name: str, options: Mapping[str, str | None], read: SplitReader, layout: Layout, **fields: Any
) -> Dataset:
    """Return a data set whose name includes the `options` that are set, and print the layout's notices."""
    for notice in layout.notices[:MAX_NOTICES]:
        console.print(notice)
    suffix = ",".join(f"{key}={value}" for key, value in options.items() if value)
    return make_custom_dataset(f"{name}:{suffix}" if suffix else name, read, layout.splits, **fields)


def read_directory(
    directory: Path,
    suffixes: Sequence[str],
    decode: Callable[[Sequence[Path], Allocate], dict[str, np.ndarray]],
    settings: object,
    label_source: str,
    split: str,
    root: Path | None = None,
) -> Scenes:
    """Return one split of the files in `directory`, through the cache.

    Args:
        decode: Returns the files' `images`, and their `keys` for `select_split`.
        settings: Every input of `decode` other than the files, for the cache key.
        label_source: The argument `labels` of `read_layout`.
        root: Ignored. With it, a `partial` of this function is a valid `Dataset.read`.
    """
    layout = read_layout(directory, suffixes, label_source)
    files, classes, labels = layout.files, layout.classes, encode_labels(directory, layout, split)
    cache_name = f"folder-{compute_digest(directory, settings)}"
    decoded = load_or_build(cache_name, partial(decode, files), sources=files, latest_only=True)
    if split == "all":
        return Scenes(decoded["images"], labels, classes=classes)
    indices = select_split(directory, layout, decoded["keys"], split)

    def copy_split(allocate: Allocate) -> dict[str, np.ndarray]:
        images = allocate("images", (len(indices), *decoded["images"].shape[1:]), np.uint8)
        # The default mode would buffer `out` in memory.
        return {"images": decoded["images"].take(indices, axis=0, out=images, mode="clip")}

    arrays = load_or_build(
        f"{cache_name}-{split}", copy_split, sources=files, settings=compute_digest(indices), latest_only=True
    )
    return Scenes(arrays["images"], None if labels is None else labels[indices], classes=classes)


def encode_labels(directory: Path, layout: Layout, split: str) -> np.ndarray | None:
    """Return each file's class index, or None if there are no classes."""
    if not layout.classes:
        return None
    class_indices = {name: index for index, name in enumerate(layout.classes)}
    labels = np.array([class_indices[name] for name in layout.labels], np.int64)
    if split != "all":
        require_classes_in_train(layout.splits, labels, layout.classes, str(directory))
    return labels


def select_split(directory: Path, layout: Layout, keys: np.ndarray, split: str) -> np.ndarray:
    """Return the indices of the files in `split`, given a uint64 hash of each file's content."""
    # Positions depend only on content, so a scene keeps its split when files are added or renamed.
    partition = partition_custom_scenes(keys, layout.splits, keys / 2.0**64)
    return get_split_indices(partition, split, str(directory))
