"""Packs many scanpaths into one array, validated and rescaled to the metrics' 320x240 frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from glimpse_gym.data import (
    FRAME,
    MAX_FIXATION_MS,
    MAX_FIXATIONS,
    MAX_TOTAL_MS,
    MIN_PLAUSIBLE_MS,
    require_ms,
    to_fixation_array,
    validate_scanpath,
)
from glimpse_gym.errors import GlimpseError
from glimpse_gym.jit import njit

Size = tuple[float, float]
MAX_X, MAX_Y = (float(np.nextafter(length, 0)) for length in FRAME)


class PackedScanpaths(NamedTuple):
    """Concatenated scanpaths.

    Attributes:
        points: (fixations, 3) contiguous float64: x in [0, 320), y in [0, 240), and duration in ms.
        spans: (scanpaths, 2) int64: the start and end index of each scanpath in `points`.
    """

    points: np.ndarray
    spans: np.ndarray

    @property
    def lengths(self) -> np.ndarray:
        return self.spans[:, 1] - self.spans[:, 0]

    def find_possibly_in_seconds(self) -> list[np.ndarray]:
        """Return the scanpaths of three or more fixations with an implausibly short first or last one."""
        spans = self.spans[self.lengths >= 3]
        durations = np.minimum(self.points[spans[:, 0], 2], self.points[spans[:, 1] - 1, 2])
        return [self.points[start:end] for start, end in spans[durations < MIN_PLAUSIBLE_MS]]


def pack_scanpaths(
    scanpaths: Sequence[ArrayLike], size: Size | np.ndarray, label: str = "Scanpath"
) -> PackedScanpaths:
    """Validate, rescale and concatenate `scanpaths`.

    `size` is the (width, height) that all of them refer to, or a (scanpaths, 2) array. `label` names them in
    error messages.
    """
    arrays = [to_fixation_array(path, f"{label} {index}") for index, path in enumerate(scanpaths)]
    paths = PackedScanpaths(np.concatenate([np.zeros((0, 3)), *arrays]), _compute_spans(arrays))
    sizes = np.empty((len(arrays), 2))
    sizes[:] = size if isinstance(size, np.ndarray) and size.ndim == 2 else _validate_size(size)
    if (invalid_index := _rescale_all(*paths, sizes)) >= 0:
        validate_scanpath(arrays[invalid_index], f"{label} {invalid_index}")  # raises an error with the cause
    return paths


def pack_groups(
    groups: Sequence[Sequence[ArrayLike]], sizes: Sequence[Size]
) -> tuple[PackedScanpaths, np.ndarray]:
    """Pack the scanpaths of all `groups`. Also return each group's start and end index among them."""
    path_sizes = np.repeat(sizes, np.array([len(group) for group in groups], np.int64), 0)
    return pack_scanpaths([path for group in groups for path in group], path_sizes), _compute_spans(groups)


def pack_pair(human: ArrayLike, predicted: ArrayLike, size: Size, timed: bool = False) -> PackedScanpaths:
    """Pack two scanpaths, ten times faster than `pack_scanpaths`. If `timed`, durations must be in ms."""
    labels = "The human scanpath", "The predicted scanpath"
    first, second = to_fixation_array(human, labels[0]), to_fixation_array(predicted, labels[1])
    points, spans = np.concatenate((first, second)), np.empty((2, 2), np.int64)
    if (invalid_index := _rescale_pair(points, spans, len(first), *_validate_size(size))) >= 0:
        # This raises an error with the cause.
        validate_scanpath((first, second)[invalid_index], labels[invalid_index])
    if timed:
        require_ms(first, labels[0])
        require_ms(second, labels[1])
    return PackedScanpaths(points, spans)


def _compute_spans(sequences: Sequence[Sequence | np.ndarray]) -> np.ndarray:
    offsets = np.cumsum([0, *map(len, sequences)], dtype=np.int64)
    return np.stack([offsets[:-1], offsets[1:]], 1)


def _validate_size(size: object) -> Size:
    try:
        width, height = map(float, size)  # type: ignore[call-overload]
    except TypeError, ValueError:
        width = height = 0
    if not (0 < width < np.inf and 0 < height < np.inf):
        raise GlimpseError(f"size must be a positive (width, height) in pixels, got {size!r}.")
    return width, height


@njit()
def _rescale_path(path: np.ndarray, width: float, height: float) -> bool:
    """Rescale and clamp `path` in place. Return False if `validate_scanpath` would reject it."""
    total_ms = 0.0
    for i in range(len(path)):
        x, y, duration = path[i, 0], path[i, 1], path[i, 2]
        if not (np.isfinite(x) and np.isfinite(y) and 0 <= duration <= MAX_FIXATION_MS):
            return False
        path[i, 0] = min(max(x * FRAME[0] / width, 0.0), MAX_X)
        path[i, 1] = min(max(y * FRAME[1] / height, 0.0), MAX_Y)
        total_ms += duration
    return len(path) <= MAX_FIXATIONS and total_ms <= MAX_TOTAL_MS + 1


@njit()
def _rescale_all(points: np.ndarray, spans: np.ndarray, sizes: np.ndarray) -> int:
    """Rescale every scanpath in place. Return the index of the first invalid one, or -1."""
    for k in range(len(spans)):
        if not _rescale_path(points[spans[k, 0] : spans[k, 1]], sizes[k, 0], sizes[k, 1]):
            return k
    return -1


@njit()
def _rescale_pair(points: np.ndarray, spans: np.ndarray, split: int, width: float, height: float) -> int:
    """Fill `spans` for two scanpaths that meet at index `split`, and continue as `_rescale_all` does."""
    spans[0, 0], spans[0, 1], spans[1, 0], spans[1, 1] = 0, split, split, len(points)
    if not _rescale_path(points[:split], width, height):
        return 0
    return -1 if _rescale_path(points[split:], width, height) else 1
