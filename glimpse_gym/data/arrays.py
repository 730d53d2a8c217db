"""A data set from images in memory, in a torch data set or in a NumPy file."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from glimpse_gym.data import (
    SPLITS,
    Dataset,
    Scenes,
    compute_content_key,
    find_linked_scenes,
    get_scene_arrays,
    select_scenes,
)
from glimpse_gym.data.custom_scenes import (
    ReaderOptions,
    get_split_indices,
    make_custom_dataset,
    partition_custom_scenes,
    require_classes_in_train,
)
from glimpse_gym.data.readers.arrays.in_memory import convert_to_scenes
from glimpse_gym.data.readers.arrays.numpy_files import read_numpy_file
from glimpse_gym.data.readers.directories.names import parse_name, resolve_held_out
from glimpse_gym.errors import GlimpseError, make_choice_error
from glimpse_gym.validation import validate_settings


def from_memory(data: Any, name: str = "arrays", fit: str = "letterbox") -> Dataset:
    """Return a data set of in-memory images.

    Args:
        data: An array or tensor of images, an (images, labels) pair, a list of images, a torch data set,
            a `Scenes`, or a dict from split names to any of those. Without splits, the first 80% of the
            scenes are for training, the next 10% for validation and the last 10% for testing.
        name: The data set's name in results and error messages.
        fit: `letterbox` or `crop`, for images of mixed aspect ratios.
    """
    validate_settings(ReaderOptions, {"fit": fit}, f"the data set {name}")
    raw_splits = data if isinstance(data, Mapping) else {"train": data}
    split_names = resolve_held_out(
        ["" if key.content_words else key.split for key in map(parse_name, map(str, raw_splits))]
    )
    splits: dict[str, Scenes] = {}
    for key, split in zip(raw_splits, split_names, strict=True):
        if not split or split in splits:
            raise make_choice_error("split", key, [choice for choice in SPLITS if choice not in splits])
        splits[split] = convert_to_scenes(raw_splits[key], crop=fit == "crop")
    if "train" not in splits:
        raise GlimpseError(f"A dict of splits needs a 'train' entry, got {list(raw_splits)}.")
    expected = _describe_format(splits["train"])
    for split, scenes in splits.items():
        if _describe_format(scenes) != expected:
            raise GlimpseError(f"train has {expected}, but {split} has {_describe_format(scenes)}.")
    if all(image.max() <= 1 for scenes in splits.values() for image in scenes.image_array):  # binary images
        splits = {
            split: replace(scenes, images=scenes.image_array * np.uint8(255))
            for split, scenes in splits.items()
        }
    reader = _InMemoryReader(
        name, _unify_classes(splits), has_class_names=any(scenes.classes for scenes in splits.values())
    )
    return make_custom_dataset(name, reader, splits, summary="Images in memory")


def from_file(path: str | Path) -> Dataset:
    """Return a data set of the images in a `.npy` file, or the images, labels and splits in a `.npz` file."""
    try:
        return from_memory(read_numpy_file(Path(path).expanduser()), str(path))
    except GlimpseError as error:
        raise GlimpseError(f"{path}: {error}") from None


@dataclass(frozen=True, eq=False)
class _InMemoryReader:
    """The picklable `Dataset.read` of `from_memory`."""

    name: str
    user_splits: dict[str, Scenes]
    has_class_names: bool  # if the user listed the classes, a label means the same in every split

    def __call__(self, split: str, root: Path | None) -> Scenes:
        if split == "all":
            return _concatenate_scenes(list(self.user_splits.values()))
        source = split if split in self.user_splits else "train"
        indices = get_split_indices(self._partition, split, self.name) - self._scene_splits.index(source)
        is_contiguous = indices[-1] - indices[0] == len(indices) - 1  # a slice avoids a copy
        return select_scenes(
            self.user_splits[source], slice(indices[0], indices[-1] + 1) if is_contiguous else indices
        )

    @cached_property
    def _scene_splits(self) -> list[str]:
        return [split for split, scenes in self.user_splits.items() for _ in range(len(scenes))]

    @cached_property
    def _partition(self) -> dict[str, np.ndarray]:
        """Each split's indices into the concatenation of `user_splits`."""
        splits = list(self.user_splits.values())
        labels = [scenes.labels for scenes in splits if scenes.labels is not None]
        if labels and not self.has_class_names:
            require_classes_in_train(self._scene_splits, np.concatenate(labels), splits[0].classes, self.name)
        keys = [np.array([compute_content_key(image) for image in scenes.image_array]) for scenes in splits]
        positions = [
            _compute_positions(find_linked_scenes(split_keys, scenes.groups), scenes.labels)
            for split_keys, scenes in zip(keys, splits, strict=True)
        ]
        return partition_custom_scenes(np.concatenate(keys), self._scene_splits, np.concatenate(positions))


def _compute_positions(ids: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Return the rank of each id's first occurrence, scaled to [0, 1).

    Data that is sorted by class is ranked within each class, so that every split gets every class.
    """
    _, first_indices, inverse = np.unique(ids, return_index=True, return_inverse=True)
    positions = first_indices.argsort().argsort() / len(first_indices)
    if labels is not None and _is_sorted_by_class(labels):
        for label in np.unique(labels[first_indices]):
            in_class = labels[first_indices] == label
            positions[in_class] = (first_indices[in_class].argsort().argsort() + 0.5) / in_class.sum()
    return positions[inverse]


def _is_sorted_by_class(labels: np.ndarray) -> bool:
    """Return whether consecutive labels differ less than half as often as they would after a shuffle."""
    shuffled_change_rate = 1 - np.sum((np.bincount(labels) / len(labels)) ** 2)
    return bool(np.count_nonzero(np.diff(labels)) < 0.5 * shuffled_change_rate * len(labels))


def _concatenate_scenes(splits: Sequence[Scenes]) -> Scenes:
    if len(splits) == 1:  # avoids a copy
        return splits[0]
    arrays: dict[str, Any] = {
        field: np.concatenate([get_scene_arrays(scenes)[field] for scenes in splits])
        for field in get_scene_arrays(splits[0])
    }
    return replace(splits[0], **arrays)


def _describe_format(scenes: Scenes) -> str:
    fields: list[str] = [field for field in ("class_maps", "groups") if field in get_scene_arrays(scenes)]
    if scenes.labels is None:
        fields.append("no labels")
    else:
        fields.append("string labels" if scenes.labels.dtype.kind == "U" else "integer labels")
    return f"images of shape {scenes.image_array.shape[1:]} with {' and '.join(fields)}"


def _unify_classes(splits: dict[str, Scenes]) -> dict[str, Scenes]:
    """Return `splits` with one shared tuple of classes and integer labels that index it."""
    class_lists = {scenes.classes for scenes in splits.values() if scenes.classes}
    if len(class_lists) > 1:
        raise GlimpseError(
            f"Expected the same classes in every split, got {len(class_lists)} different lists."
        )
    classes = next(iter(class_lists), ())
    labels = {split: scenes.labels for split, scenes in splits.items() if scenes.labels is not None}
    if labels:
        values = np.unique(np.concatenate(list(labels.values())))
        if values.dtype.kind == "U":
            classes = tuple(values.tolist())
            labels = {split: np.searchsorted(values, labels[split]).astype(np.int64) for split in labels}
        elif not classes:
            classes = tuple(map(str, range(values[-1] + 1)))
        elif values[-1] >= len(classes):
            raise GlimpseError(f"Labels must be below the class count {len(classes)}, got {values[-1]}.")
    return {
        split: replace(scenes, labels=labels.get(split), classes=classes) for split, scenes in splits.items()
    }
