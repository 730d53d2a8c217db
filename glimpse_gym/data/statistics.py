"""Per-pixel statistics of a split, computed in chunks and cached by the split's fingerprint."""

from typing import NamedTuple

import numpy as np

from glimpse_gym.data import Allocate, load_or_build


class Moments(NamedTuple):
    """Per-pixel mean and variance, each (channels, height, width) float32, of pixels scaled to [0, 1]."""

    mean: np.ndarray
    variance: np.ndarray


def compute_moments(images: np.ndarray, fingerprint: str) -> Moments:
    def build_moments(_: Allocate) -> dict[str, np.ndarray]:
        sums, square_sums = np.zeros((2, *images.shape[1:]), np.uint64)
        for chunk in _split_into_chunks(images):
            sums += chunk.sum(0, dtype=np.uint64)
            square_sums += np.square(chunk, dtype=np.uint16).sum(0, dtype=np.uint64)
        mean = sums / len(images) / 255
        variance = np.maximum(square_sums / len(images) / 255**2 - mean**2, 0)
        return {"mean": mean.astype(np.float32), "variance": variance.astype(np.float32)}

    return Moments(**load_or_build("moments", build_moments, settings=fingerprint))


def compute_class_prior(class_maps: np.ndarray, class_count: int, fingerprint: str) -> np.ndarray:
    """Return (classes, height, width) float32 class frequencies, smoothed with a total pseudocount of 1."""

    def build_prior(_: Allocate) -> dict[str, np.ndarray]:
        counts = np.full((class_count, *class_maps.shape[1:]), 1 / class_count)
        for chunk in _split_into_chunks(class_maps):
            for class_index in range(class_count):
                counts[class_index] += (chunk == class_index).sum(0, dtype=np.uint32)
        return {"prior": (counts / counts.sum(0)).astype(np.float32)}

    return load_or_build("class-prior", build_prior, settings=fingerprint)["prior"]


def _split_into_chunks(array: np.ndarray) -> list[np.ndarray]:
    chunk_size = max(1, 2**24 // array[0].size)
    return np.split(array, range(chunk_size, len(array), chunk_size))
