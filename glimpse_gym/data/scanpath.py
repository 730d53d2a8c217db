"""The scanpath format, its limits and its validation.

A scanpath is a (fixations, 3) float64 array of x, y and duration in ms. The parameter `source` names the
input in error messages.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from glimpse_gym.errors import GlimpseError

FRAME = (320, 240)  # (width, height) that every image and scanpath is stretched to
GRID = (40, 30)  # (columns, rows) of the action grid and of a guidance map

MAX_FIXATIONS = 3000
MAX_FIXATION_MS = 120_000
MAX_TOTAL_MS = 1_800_000
MIN_PLAUSIBLE_MS = 10  # few real fixations last under 10 ms or over 10 s, so this separates the two units


def to_fixation_array(values: ArrayLike, source: str) -> np.ndarray:
    """Convert `values` to a contiguous (fixations, 3) float64 array, checking only the shape."""
    try:
        fixations = np.ascontiguousarray(values, np.float64)
    except TypeError, ValueError, OverflowError:
        raise GlimpseError(f"{source} is not an array of numbers.") from None
    if fixations.ndim == 2 and fixations.shape[1] == 3:
        return fixations
    if not fixations.size:
        return np.zeros((0, 3))
    raise GlimpseError(
        f"{source} has shape {fixations.shape}, expected (fixations, 3): x, y and duration in ms."
    )


def validate_scanpath(values: ArrayLike, source: str) -> np.ndarray:
    """Convert `values` to a scanpath, rejecting values that are not finite or that exceed a limit."""
    fixations = to_fixation_array(values, source)
    durations = fixations[:, 2]
    if len(fixations) > MAX_FIXATIONS:
        raise GlimpseError(f"{source} has {len(fixations):,} fixations. The limit is {MAX_FIXATIONS:,}.")
    is_valid = np.isfinite(fixations).all(1) & (durations >= 0) & (durations <= MAX_FIXATION_MS)
    if not is_valid.all():
        index = int(is_valid.argmin())
        raise GlimpseError(f"{source}, fixation {index + 1}: {describe_invalid_fixation(*fixations[index])}")
    if durations.sum() > MAX_TOTAL_MS:
        raise GlimpseError(
            f"{source} lasts {durations.sum() / 60_000:.1f} minutes. The limit is {MAX_TOTAL_MS // 60_000}."
        )
    return fixations


def are_in_seconds(fixations: np.ndarray) -> bool:
    """Return whether the durations of (n, 3) `fixations` are clearly in seconds and not in ms."""
    if not len(fixations) or (
        fixations.item(2) >= MIN_PLAUSIBLE_MS and fixations.item(-1) >= MIN_PLAUSIBLE_MS
    ):
        return False
    durations = fixations[:, 2][fixations[:, 2] > 0]
    too_short = durations[durations < MIN_PLAUSIBLE_MS]
    return len(too_short) > 0.8 * len(durations) and (len(too_short) >= 3 or bool((too_short % 1).any()))


def require_ms(fixations: np.ndarray, source: str, advice: str = "") -> None:
    """Raise if the durations are in seconds. `advice` continues the message's last sentence."""
    if are_in_seconds(fixations):
        median = np.median(fixations[:, 2][fixations[:, 2] > 0])
        raise GlimpseError(
            f"{source}: the durations look like seconds (median {median:g}). Give them in ms{advice}."
        )


def require_scanpaths_in_ms(scanpaths: Sequence[np.ndarray], source: str) -> None:
    """Apply `require_ms` to all fixations together, and to each scanpath of three or more fixations."""
    require_ms(np.concatenate([np.zeros((0, 3)), *scanpaths]), source)
    for scanpath in scanpaths:
        if len(scanpath) >= 3:
            require_ms(scanpath, source)


def build_scanpath(x: ArrayLike, y: ArrayLike, durations: ArrayLike, source: str) -> np.ndarray:
    """Build a validated scanpath from three sequences of equal length."""
    try:
        columns = [np.asarray(column, np.float64).ravel() for column in (x, y, durations)]
    except TypeError, ValueError, OverflowError:
        raise GlimpseError(f"{source} has a position or a duration that is not a number.") from None
    x_count, y_count, duration_count = map(len, columns)
    if not x_count == y_count == duration_count:
        raise GlimpseError(
            f"{source} has {x_count} x positions, {y_count} y positions and {duration_count} durations, "
            "expected equal counts."
        )
    return validate_scanpath(np.stack(columns, 1), source)


def parse_numbers(values: ArrayLike, count: int, source: str) -> np.ndarray:
    """Convert a record's field, such as a box, to a finite (count,) float64 array."""
    try:
        return np.asarray_chkfinite(values, np.float64).reshape(count)
    except TypeError, ValueError, OverflowError:
        raise GlimpseError(f"{source} must hold {count} finite number(s), got {values!r:.80}.") from None


def describe_invalid_fixation(x: float, y: float, duration: float) -> str:
    if not np.isfinite([x, y, duration]).all():
        return f"x, y and duration must be finite numbers, got {x:g}, {y:g} and {duration:g}."
    if duration < 0:
        return f"the duration {duration:g} is negative."
    return f"the duration {duration:.0f} is above the limit of {MAX_FIXATION_MS} ms. Is it in microseconds?"


def cells(scanpath: np.ndarray, size: tuple[float, float], grid: tuple[int, int] = GRID) -> np.ndarray:
    """Return each fixation's row-major cell index, (fixations,) int64.

    `grid` is (columns, rows) and covers an image of `size` (width, height).
    """
    column, row = np.clip(np.floor(scanpath[:, :2] * grid / size), 0, np.subtract(grid, 1)).T
    return (row * grid[0] + column).astype(np.int64)
