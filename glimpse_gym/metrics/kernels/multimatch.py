"""MultiMatch (Dewhurst et al., 2012), with the same values as the multimatch-gaze package."""

import math
from dataclasses import dataclass

import numpy as np

from glimpse_gym.data import FRAME
from glimpse_gym.jit import njit

NAMES = tuple(f"multimatch_{name}" for name in ("vector", "direction", "length", "position", "duration"))
DIAGONAL = math.hypot(*FRAME)
# The columns of a saccade: its starting fixation, and its vector.
X, Y, DURATION, DX, DY, LENGTH, ANGLE = range(7)
# The moves by which the alignment reaches a cell. The first two sum to the third.
MOVE_RIGHT, MOVE_DOWN, MOVE_DIAGONAL = 1, 2, 3
INFINITE_COST = 1e300


@dataclass(frozen=True)
class Simplification:
    """The thresholds for merging consecutive saccades before the alignment.

    Attributes:
        amplitude: Saccades shorter than this fraction of the frame's diagonal are merged.
        direction: Saccades whose directions differ by fewer degrees than this are merged.
        duration: Saccades are merged only across a fixation shorter than this, in ms.
    """

    amplitude: float = 0.1
    direction: float = 45.0
    duration: float = 300.0


@njit(inline="always")
def _compute_norm(dx: float, dy: float) -> float:
    return math.sqrt(dx * dx + dy * dy)


@njit(inline="always")
def _compute_angle_difference(a: float, b: float) -> float:
    return min(abs(a - b), 2 * math.pi - abs(a - b))


@njit()
def _set_vector(saccade: np.ndarray, dx: float, dy: float) -> None:
    saccade[DX], saccade[DY] = dx, dy
    saccade[LENGTH], saccade[ANGLE] = _compute_norm(dx, dy), math.atan2(dy, dx)


@njit()
def _merge_saccades(
    saccades: np.ndarray, final_ms: float, amplitude: float, max_angle: float, max_ms: float
) -> tuple[int, bool]:
    """Merge consecutive saccades in place, in one pass.

    Returns:
        The number of saccades that remain, and whether the last was folded into its predecessor.
    """
    i = output_count = 0
    dx = dy = 0.0
    while i < len(saccades):
        is_last = i == len(saccades) - 1
        next_is_brief = (final_ms if is_last else saccades[i + 1, DURATION]) < max_ms
        is_short = saccades[i, LENGTH] < amplitude and (next_is_brief or saccades[i, DURATION] < max_ms)
        if is_last and is_short and output_count:
            # As in multimatch-gaze, only the preceding saccade is added, even if that one was merged.
            _set_vector(saccades[output_count - 1], dx + saccades[i, DX], dy + saccades[i, DY])
            return output_count, True
        for column in range(saccades.shape[1]):
            saccades[output_count, column] = saccades[i, column]
        if not is_last:
            both_nonzero = saccades[i, LENGTH] > 0 and saccades[i + 1, LENGTH] > 0
            if is_short or (
                next_is_brief
                and both_nonzero
                and _compute_angle_difference(saccades[i, ANGLE], saccades[i + 1, ANGLE]) < max_angle
            ):
                _set_vector(
                    saccades[output_count],
                    saccades[i, DX] + saccades[i + 1, DX],
                    saccades[i, DY] + saccades[i + 1, DY],
                )
                i += 1
        dx, dy = saccades[i, DX], saccades[i, DY]
        i, output_count = i + 1, output_count + 1
    return output_count, False


@njit()
def _extract_saccades(
    points: np.ndarray, spans: np.ndarray, amplitude: float, max_angle: float, max_ms: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return all saccades and each scanpath's offset in them. Scanpaths shorter than three have none."""
    fixation_count = spans[:, 1].sum() - spans[:, 0].sum()
    table, offsets = np.empty((fixation_count, 7)), np.zeros(len(spans) + 1, np.int64)
    for k in range(len(spans)):
        path, saccades = points[spans[k, 0] : spans[k, 1]], table[offsets[k] :]
        count = len(path) - 1 if len(path) >= 3 else 0
        for i in range(count):
            saccades[i, X], saccades[i, Y], saccades[i, DURATION] = path[i, 0], path[i, 1], path[i, 2]
            _set_vector(saccades[i], path[i + 1, 0] - path[i, 0], path[i + 1, 1] - path[i, 1])
        # A fold alone does not count as progress, as in multimatch-gaze.
        previous_count, current_count = 0, count
        while max_ms > 0 and current_count != previous_count:
            count, _ = _merge_saccades(saccades[:count], path[-1, 2], 0.0, max_angle, max_ms)
            count, folded = _merge_saccades(saccades[:count], path[-1, 2], amplitude, 0.0, max_ms)
            previous_count, current_count = current_count, count + folded
        offsets[k + 1] = offsets[k] + count
    return table, offsets


@njit(inline="always")
def _compute_median(values: np.ndarray, row: int, n: int) -> float:
    # Ranking by counting has no branch to mispredict, and costs less than the alignment.
    lower, upper = 0.0, 0.0
    for i in range(n):
        below = 0
        for j in range(n):
            below += values[row, j] < values[row, i]
        lower = max(lower, values[row, i] * (below <= (n - 1) // 2))
        upper = max(upper, values[row, i] * (below <= n // 2))
    return (lower + upper) / 2


@njit(inline="always")
def _find_cheapest_move(cost: np.ndarray, i: int, j: int) -> tuple[int, bool]:
    """Return the first cheapest of the three moves to cell (i, j), and whether the diagonal move ties."""
    if i == 0 or j == 0:
        return (MOVE_DOWN if i else MOVE_RIGHT), False
    left, up, diagonal = cost[i, j - 1], cost[i - 1, j], cost[i - 1, j - 1]
    if diagonal < min(left, up):
        return MOVE_DIAGONAL, False
    return (MOVE_RIGHT if left <= up else MOVE_DOWN), diagonal == min(left, up)


@njit(inline="always")
def _backtrack_move(cost: np.ndarray, i: int, j: int) -> int:
    """Return the move to cell (i, j), with ties broken as in multimatch-gaze's Dijkstra search.

    Ties are common on an action grid. The search keeps a straight move, unless that move starts from a cell
    that was reached from the diagonal neighbour at zero cost. The same rule decides how that cell was
    reached, so the result alternates along a chain of ties.
    """
    first, tied = _find_cheapest_move(cost, i, j)
    move, straight = first, True
    while tied:
        i, j = i - (move == MOVE_DOWN), j - (move == MOVE_RIGHT)
        earlier, tied = _find_cheapest_move(cost, i, j)
        if earlier + move != MOVE_DIAGONAL:
            break
        move, straight = earlier, not straight
    return first if straight else MOVE_DIAGONAL


@njit(fastmath={"nnan", "nsz"}, error_model="numpy")
def _score_pair(
    a: np.ndarray,
    b: np.ndarray,
    frame_diagonal: float,
    cost: np.ndarray,
    differences: np.ndarray,
    out: np.ndarray,
) -> None:
    """Align the saccades by the cheapest path through their vector differences, and take medians along it."""
    for i in range(len(a)):
        left = diagonal = INFINITE_COST
        for j in range(len(b)):
            up = cost[i - 1, j] if i else INFINITE_COST
            difference = _compute_norm(a[i, DX] - b[j, DX], a[i, DY] - b[j, DY])
            left = min(left, min(up, diagonal)) + difference if i or j else 0.0
            cost[i, j], diagonal = left, up
    i, j, n = len(a) - 1, len(b) - 1, 0
    while j >= 0:
        differences[0, n] = _compute_norm(a[i, DX] - b[j, DX], a[i, DY] - b[j, DY]) / (2 * frame_diagonal)
        differences[1, n] = _compute_angle_difference(a[i, ANGLE], b[j, ANGLE]) / math.pi
        differences[2, n] = abs(a[i, LENGTH] - b[j, LENGTH]) / frame_diagonal
        differences[3, n] = _compute_norm(a[i, X] - b[j, X], a[i, Y] - b[j, Y]) / frame_diagonal
        differences[4, n] = abs(a[i, DURATION] - b[j, DURATION]) / max(a[i, DURATION], b[j, DURATION], 1e-300)
        n += 1
        move = _backtrack_move(cost, i, j)
        i, j = i - (move != MOVE_RIGHT), j - (move != MOVE_DOWN)
    for dimension in range(5):
        out[dimension] = 1 - _compute_median(differences, dimension, n)


@njit(nogil=True)
def score_pairs(
    humans: np.ndarray,
    human_spans: np.ndarray,
    predicted: np.ndarray,
    predicted_spans: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
    amplitude: float,
    max_angle: float,
    max_ms: float,
    frame_diagonal: float,
) -> None:
    """Write the (pairs, 5) scores to `out`, in the order of `NAMES`. `max_ms` = 0 disables simplification."""
    pair_index = 0
    for human_start, human_end, predicted_start, predicted_end in blocks:
        human_saccades, human_offsets = _extract_saccades(
            humans, human_spans[human_start:human_end], amplitude, max_angle, max_ms
        )
        predicted_saccades, predicted_offsets = _extract_saccades(
            predicted, predicted_spans[predicted_start:predicted_end], amplitude, max_angle, max_ms
        )
        cost, differences = np.empty((0, 0)), np.empty((5, 0))
        for h in range(human_end - human_start):
            a = human_saccades[human_offsets[h] : human_offsets[h + 1]]
            for p in range(predicted_end - predicted_start):
                b = predicted_saccades[predicted_offsets[p] : predicted_offsets[p + 1]]
                if len(a) and len(b):
                    if len(a) > cost.shape[0] or len(b) > cost.shape[1]:
                        cost = np.empty((max(len(a), cost.shape[0]), max(len(b), cost.shape[1])))
                        differences = np.empty((5, cost.shape[0] + cost.shape[1]))
                    _score_pair(a, b, frame_diagonal, cost, differences, out[pair_index])
                else:
                    empty = predicted_spans[predicted_start + p, 0] == predicted_spans[predicted_start + p, 1]
                    out[pair_index] = 0.0 if empty else np.nan
                pair_index += 1


def metrics(
    inputs: tuple, pair_count: int, names: list[str], simplify: Simplification | bool, **_: object
) -> dict[str, np.ndarray]:
    score_pairs(*inputs, out := np.empty((pair_count, 5)), *resolve_thresholds(simplify))
    return dict(zip(NAMES, out.T, strict=True))


def resolve_thresholds(
    simplify: Simplification | bool, frame_diagonal: float = DIAGONAL
) -> tuple[float, float, float, float]:
    """Return the arguments of `score_pairs` that follow `out`. `frame_diagonal` is in pixels."""
    if not simplify:
        return 0.0, 0.0, 0.0, frame_diagonal
    limits = simplify if isinstance(simplify, Simplification) else Simplification()
    return (
        limits.amplitude * frame_diagonal,
        math.radians(limits.direction),
        float(limits.duration),
        frame_diagonal,
    )
