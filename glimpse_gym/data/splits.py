"""Disjoint splits for data that has no official ones, and fixed samples of a split."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

import numpy as np

from glimpse_gym.data.cache import compute_digest
from glimpse_gym.data.gaze import GazeSet
from glimpse_gym.data.keys import assign_ids
from glimpse_gym.data.scenes import Scenes, select_scenes

SPLITS = ("train", "validation", "test")
CUSTOM_SPLITS = (*SPLITS, "all")
SPLIT_ALIASES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


def partition_scenes(
    keys: np.ndarray,
    user_splits: Sequence[str],
    positions: np.ndarray,
    test_fraction: float = 0.1,
    validation_fraction: float = 0.1,
) -> dict[str, np.ndarray]:
    """Return the scene indices of each split, such that no key occurs in two splits.

    A scene is dropped if it has a duplicate in a later split (train, validation, test). A split that is
    absent from `user_splits` takes its fraction from the training scenes with the highest positions, and
    takes at least one scene if that leaves the training split non-empty.

    Args:
        keys: (scenes,) content keys, equal for duplicates.
        user_splits: The split that the user assigned to each scene.
        positions: (scenes,) values in [0, 1], equal for equal keys.
    """
    assigned = np.array(user_splits)
    partition = {}
    in_later_split = np.zeros(len(keys), bool)
    for split in reversed(SPLITS):
        partition[split] = np.flatnonzero((assigned == split) & ~np.isin(keys, keys[in_later_split]))
        in_later_split |= assigned == split
    fractions = {"test": test_fraction, "validation": validation_fraction}
    missing = [split for split in fractions if split not in assigned]
    for index, split in enumerate(missing):
        train = partition["train"]
        distinct = np.unique(positions[train])
        # Reserve one position for training and, if possible, one for each split that is still missing.
        available = distinct[max(1, min(len(missing) - index, len(distinct) - 1)) :]
        if len(available):
            threshold = 1 - sum(fractions[name] for name in missing[: index + 1]) - 1e-9
            is_held_out = positions[train] >= np.clip(threshold, available[0], available[-1])
            partition[split], partition["train"] = train[is_held_out], train[~is_held_out]
    return partition


def select_split_names(split: str, names: Iterable[str]) -> set[str]:
    """Return the image names in `split`, under a 70/10/20 train/validation/test partition.

    Names are ordered by their hash, so the result is independent of file order and machine.
    """
    ordered = sorted(set(names), key=compute_digest, reverse=True)
    if split == "all" or not ordered:
        return set(ordered)
    count = len(ordered)
    ranks = np.arange(count)
    partition = partition_scenes(
        ranks, ["train"] * count, ranks / count, round(0.2 * count) / count, round(0.1 * count) / count
    )
    return {ordered[index] for index in partition[split]}


def hold_out_missing_split(user_splits: Collection[str], train_names: Collection[str]) -> dict[str, str]:
    """Map training image names to a new split, if `user_splits` lacks `validation` or `test`.

    Model selection needs images that are not used for evaluation.
    """
    if {"validation", "test"} <= set(user_splits):
        return {}
    held_out = select_split_names("validation", train_names) or select_split_names("test", train_names)
    return dict.fromkeys(held_out, "tuning" if "validation" in user_splits else "validation")


def sample_scenes(data: Scenes | GazeSet, count: int) -> Scenes | GazeSet:
    """Return `count` scenes of `data`, a superset of the sample for any smaller `count`.

    Items that share an image are sampled together, so that a model has few images to encode.
    """
    if count >= len(data):
        return data
    image_ids = (
        assign_ids(item.picture for item in data.items) if isinstance(data, GazeSet) else np.arange(len(data))
    )
    # RandomState, because NumPy guarantees that its stream never changes.
    ranks = np.random.RandomState(0).permutation(image_ids.max() + 1)
    indices = np.sort(ranks[image_ids].argsort(kind="stable")[:count])
    if isinstance(data, GazeSet):
        return replace(data, items=tuple(data.items[index] for index in indices))
    return select_scenes(data, indices)
