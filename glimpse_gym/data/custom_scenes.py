"""The options and the splits of user-supplied scenes, from a directory or from memory."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import PlainValidator, PositiveInt

from glimpse_gym.data import CUSTOM_SPLITS, Dataset, SplitReader, partition_scenes
from glimpse_gym.data.readers import MAX_PIXELS
from glimpse_gym.data.sizes import parse_size
from glimpse_gym.errors import GlimpseError


def _validate_size(value: object) -> tuple[int, int]:
    size = parse_size(value)
    if size is None or math.prod(size) > MAX_PIXELS:
        raise ValueError(f"Expected (width, height) or text such as 128x96, of 1 to {MAX_PIXELS:,} pixels")
    return size


@dataclass(frozen=True)
class ReaderOptions:
    fit: Literal["letterbox", "crop"]
    size: Annotated[tuple[int, int], PlainValidator(_validate_size)] | None
    up: Literal["x", "y", "z", "-x", "-y", "-z"] | None
    labels: str | PositiveInt | None


def make_custom_dataset(name: str, read: SplitReader, user_splits: Collection[str], **fields: Any) -> Dataset:
    """Return a data set that evaluates on the user's test split, or on their validation split without one."""
    if _needs_tuning_split(user_splits):
        return Dataset(name, read, ("train", "tuning", "validation", "all"), "validation", **fields)
    return Dataset(name, read, CUSTOM_SPLITS, **fields)


def partition_custom_scenes(
    keys: np.ndarray, user_splits: Sequence[str], positions: np.ndarray
) -> dict[str, np.ndarray]:
    """Return the result of `partition_scenes` under the split names of `make_custom_dataset`."""
    partition = partition_scenes(keys, user_splits, positions)
    if _needs_tuning_split(user_splits):
        partition["tuning"] = partition.pop("test")
    return partition


def get_split_indices(partition: dict[str, np.ndarray], split: str, dataset_name: str) -> np.ndarray:
    if not len(partition.get(split, ())):
        raise GlimpseError(
            f"The {split} split of {dataset_name} is empty: there are too few distinct scenes for disjoint "
            'splits. Pass split="all" to use every scene.'
        )
    return partition[split]


def require_classes_in_train(
    user_splits: Sequence[str], labels: np.ndarray, classes: Sequence[str], dataset_name: str
) -> None:
    """Raise if a class is absent from the training split, which usually means that its name is misspelt."""
    splits = np.array(user_splits)
    unseen = np.flatnonzero(~np.isin(labels, labels[splits == "train"]))
    if len(unseen):
        raise GlimpseError(
            f"The {splits[unseen[0]]} split of {dataset_name} has the class {classes[labels[unseen[0]]]!r}, "
            "which is not in train. Use the same class names in every split, or remove the class."
        )


def _needs_tuning_split(user_splits: Collection[str]) -> bool:
    return "validation" in user_splits and "test" not in user_splits
