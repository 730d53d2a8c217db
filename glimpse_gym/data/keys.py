"""Keys and ids that are equal for scenes with equal content."""

import hashlib
from collections.abc import Hashable, Iterable

import numpy as np


def compute_content_key(pixels: np.ndarray) -> np.uint64:
    """Return a uniformly distributed 64-bit hash of `pixels`."""
    return np.uint64(int.from_bytes(hashlib.sha256(np.ascontiguousarray(pixels).data).digest()[:8]))


def assign_ids(values: Iterable[Hashable]) -> np.ndarray:
    """Return an int64 id for each value, numbering the distinct values in order of first occurrence."""
    ids: dict[Hashable, int] = {}
    return np.array([ids.setdefault(value, len(ids)) for value in values], np.int64)


def find_linked_scenes(keys: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return ids that are equal for scenes that must share a split: duplicates and members of a group."""
    if groups is None:
        return keys
    from scipy.sparse import coo_array, csgraph

    key_ids, group_ids = (np.unique(values, return_inverse=True)[1] for values in (keys, groups))
    graph = coo_array((np.ones(len(keys)), (key_ids, len(keys) + group_ids)), shape=(2 * len(keys),) * 2)
    return csgraph.connected_components(graph, directed=False)[1][key_ids]
