"""Scanpath similarity metrics: for one pair, for two lists, and for many blocks of pairs at once."""

import importlib
import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from glimpse_gym.data import are_in_seconds, require_ms, to_fixation_array
from glimpse_gym.errors import GlimpseError, require_choice
from glimpse_gym.metrics import kernels
from glimpse_gym.metrics.kernels import multimatch as multimatch_kernel
from glimpse_gym.metrics.kernels import scanmatch as scanmatch_kernel
from glimpse_gym.metrics.kernels import sed as sed_kernel
from glimpse_gym.metrics.kernels import stde as stde_kernel
from glimpse_gym.metrics.kernels.multimatch import Simplification
from glimpse_gym.metrics.kernels.scanmatch import ScanMatch
from glimpse_gym.metrics.paths import PackedScanpaths, Size, pack_pair, pack_scanpaths

KERNELS = [importlib.import_module(f"glimpse_gym.metrics.kernels.{name}") for name in kernels.MODULES]
METRICS = tuple(name for kernel in KERNELS for name in kernel.NAMES)
MULTIMATCH = multimatch_kernel.NAMES
PUBLISHED_SETTINGS = ScanMatch()

_METRIC_CHOICES = (*METRICS, "multimatch")
_PAIR_BLOCK = np.array([[0, 1, 1, 2]], np.int64)


def scanmatch(
    human: ArrayLike,
    predicted: ArrayLike,
    size: Size,
    durations: bool = False,
    *,
    settings: ScanMatch = PUBLISHED_SETTINGS,
) -> float:
    """Compute ScanMatch, from 0 to 1. With `durations`, a fixation is repeated once per 50 ms that it lasts.

    >>> scanmatch([[10, 10, 200], [300, 200, 200]], [[10, 10, 150]], (320, 240))
    0.5
    """
    pair, out = pack_pair(human, predicted, size, durations), np.empty(1)
    scanmatch_kernel.score_pairs(*pair, *pair, _PAIR_BLOCK, out, *settings.arguments[bool(durations)])
    return out.item()


def multimatch(
    human: ArrayLike,
    predicted: ArrayLike,
    size: Size,
    *,
    simplify: Simplification | bool = False,
    stretch: bool = True,
) -> np.ndarray:
    """Compute the (5,) MultiMatch similarities of vector, direction, length, position and duration.

    They are NaN if a scanpath has fewer than three fixations. With `stretch=False`, positions are neither
    rescaled nor clamped, as in multimatch-gaze. Durations are compared as ratios, so both scanpaths may be in
    seconds unless `simplify` is set.
    """
    first, second = (
        to_fixation_array(human, "The human scanpath"),
        to_fixation_array(predicted, "The predicted scanpath"),
    )
    mixed_units = are_in_seconds(first) != are_in_seconds(second) and min(len(first), len(second)) >= 3
    pair, out = pack_pair(first, second, size, bool(simplify) or mixed_units), np.empty((1, 5))
    if not stretch:
        pair = PackedScanpaths(np.concatenate((first, second)), pair.spans)
    diagonal = multimatch_kernel.DIAGONAL if stretch else math.hypot(*size)
    multimatch_kernel.score_pairs(
        *pair, *pair, _PAIR_BLOCK, out, *multimatch_kernel.resolve_thresholds(simplify, diagonal)
    )
    return out[0]


def sed(human: ArrayLike, predicted: ArrayLike, size: Size) -> float:
    """Compute the edit distance between the cells visited on a 5x5 grid. Lower means more similar."""
    pair, out = pack_pair(human, predicted, size), np.empty(1)
    sed_kernel.score_pairs(*pair, *pair, _PAIR_BLOCK, out)
    return out.item()


def stde(human: ArrayLike, predicted: ArrayLike, size: Size) -> float:
    """Compute scaled time-delay embedding, from 0 to 1. It is asymmetric and favours short predictions."""
    pair, out = pack_pair(human, predicted, size), np.empty(1)
    stde_kernel.score_pairs(*pair, *pair, _PAIR_BLOCK, out)
    return out.item()


def sed_best(humans: Sequence[ArrayLike], predicted: ArrayLike, size: Size) -> float:
    """Return the lowest `sed` between the prediction and any observer."""
    return float(_score_against_observers(humans, predicted, size, "sed").min())


def stde_best(humans: Sequence[ArrayLike], predicted: ArrayLike, size: Size) -> float:
    """Return the highest `stde` between the prediction and any observer."""
    return float(_score_against_observers(humans, predicted, size, "stde").max())


def self_similarity(samples: Sequence[ArrayLike], size: Size) -> float:
    """Return the mean ScanMatch between one item's `samples`: 1 if all are equal, NaN for fewer than two."""
    scores = pairwise(samples, samples, size, ["scanmatch"])["scanmatch"]
    return float(scores[~np.eye(len(scores), dtype=bool)].mean()) if len(scores) > 1 else math.nan


def pairwise(
    humans: Sequence[ArrayLike],
    predicted: Sequence[ArrayLike],
    size: Size,
    metrics: Sequence[str] = METRICS,
    *,
    settings: ScanMatch = PUBLISHED_SETTINGS,
    simplify: Simplification | bool = False,
) -> dict[str, np.ndarray]:
    """Compute a (humans, predictions) matrix for each name in `metrics`. "multimatch" selects all five."""
    human_paths = pack_scanpaths(humans, size, "Human scanpath")
    predicted_paths = pack_scanpaths(predicted, size, "Predicted scanpath")
    for path in human_paths.find_possibly_in_seconds():
        _require_units(path, predicted_paths.points, _expand_metric_names(metrics), simplify)
    for path in predicted_paths.find_possibly_in_seconds():
        _require_units(human_paths.points, path, _expand_metric_names(metrics), simplify)
    shape = len(human_paths.spans), len(predicted_paths.spans)
    # Sorting by total duration minimises the padding among the scanpaths that share a SIMD register.
    elapsed = np.concatenate([[0], human_paths.points[:, 2].cumsum()])[human_paths.spans]
    order = np.argsort(elapsed[:, 1] - elapsed[:, 0])
    human_paths = PackedScanpaths(human_paths.points, human_paths.spans[order])
    scores = score_blocks(
        human_paths,
        predicted_paths,
        np.array([[0, shape[0], 0, shape[1]]], np.int64),
        metrics,
        settings=settings,
        simplify=simplify,
    )
    return {name: values.reshape(shape)[order.argsort()] for name, values in scores.items()}


def score_blocks(
    humans: PackedScanpaths,
    predicted: PackedScanpaths,
    blocks: np.ndarray,
    metrics: Sequence[str] = METRICS,
    *,
    settings: ScanMatch = PUBLISHED_SETTINGS,
    simplify: Simplification | bool = False,
) -> dict[str, np.ndarray]:
    """Compute `pairwise` within each of many blocks, in one call.

    `blocks` is (blocks, 4) int64: human start, human end, prediction start and prediction end indices. Each
    result concatenates the blocks' flattened (humans, predictions) matrices.
    """
    names = _expand_metric_names(metrics)
    _require_units(humans.points, predicted.points, names, simplify)
    pair_count = int((blocks[:, 1] - blocks[:, 0]) @ (blocks[:, 3] - blocks[:, 2]))
    inputs, scores = (*humans, *predicted, blocks), dict[str, np.ndarray]()
    for kernel in KERNELS:
        if kernel_names := [name for name in kernel.NAMES if name in names]:
            scores |= kernel.metrics(inputs, pair_count, kernel_names, settings=settings, simplify=simplify)
    return {name: scores[name] for name in names}


def _expand_metric_names(metrics: Sequence[str]) -> list[str]:
    names: list[str] = []
    for name in [metrics] if isinstance(metrics, str) else metrics:
        require_choice("metric", name, _METRIC_CHOICES)
        names += MULTIMATCH if name == "multimatch" else [name]
    return names


def _require_units(human: np.ndarray, predicted: np.ndarray, names: list[str], simplify: object) -> None:
    """Reject durations in seconds where they would change a score. MultiMatch needs only matching units."""
    needs_ms = "scanmatch_duration" in names or (simplify and not set(names).isdisjoint(MULTIMATCH))
    if needs_ms or ("multimatch_duration" in names and are_in_seconds(human) != are_in_seconds(predicted)):
        require_ms(human, "The human scanpaths")
        require_ms(predicted, "The predicted scanpaths")


def _score_against_observers(
    humans: Sequence[ArrayLike], predicted: ArrayLike, size: Size, name: str
) -> np.ndarray:
    if not len(humans):
        raise GlimpseError(f"{name}_best needs at least one scanpath in humans, got none.")
    return pairwise(humans, [predicted], size, [name])[name]
