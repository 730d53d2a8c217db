"""ScanMatch (Cristino et al., 2010): Needleman-Wunsch alignment of binned fixations.

Each cell of the alignment table depends on its left neighbour, so one row cannot be vectorised. Sixteen
independent rows can, if their cells are interleaved. For short sequences the SIMD lanes hold sixteen human
scanpaths. For long ones they hold sixteen vertical strips of one table.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils

from glimpse_gym.data import FRAME
from glimpse_gym.errors import GlimpseError
from glimpse_gym.jit import njit

NAMES = ("scanmatch", "scanmatch_duration")
LANES = 16
MAX_INTERLEAVED_LENGTH = 160  # up to this many symbols, sixteen interleaved rows fit in the L1 cache


@dataclass(frozen=True)
class ScanMatch:
    """The parameters of ScanMatch. The defaults reproduce the published numbers.

    Attributes:
        grid: The number of columns and rows of bins.
        threshold: The distance, in bins, at which a match scores 0.
        gap: The score of each unmatched symbol: 0, or negative for a penalty.
        time_bin: The duration that one symbol represents, in ms, if durations are used.
    """

    grid: tuple[int, int] = (16, 12)
    threshold: float = 3.5
    gap: float = 0.0
    time_bin: float = 50.0

    def __post_init__(self) -> None:
        is_integer_pair = len(self.grid) == 2 and all(isinstance(n, int | np.integer) for n in self.grid)
        if not (is_integer_pair and all(1 <= n <= limit for n, limit in zip(self.grid, FRAME, strict=True))):
            raise GlimpseError(f"grid must be (columns, rows) from (1, 1) to {FRAME}, got {self.grid}.")
        if not (0 < self.threshold < np.inf and -np.inf < self.gap <= 0 and 1 <= self.time_bin < np.inf):
            raise GlimpseError(f"ScanMatch needs threshold > 0, gap <= 0 and time_bin >= 1, got {self}.")

    @cached_property
    def gains(self) -> np.ndarray:
        """The score of a match minus that of two gaps, at index `human code - predicted code + centre`.

        Relative to the alignment of gaps only, a gap scores 0. The second half is 0, for padding.
        """
        columns, rows = self.grid
        dy, dx = np.mgrid[1 - rows : rows, 1 - columns : columns]
        gains = np.maximum(self.threshold - np.hypot(dx, dy) - 2 * self.gap, 0).ravel()
        return np.concatenate([gains, np.zeros_like(gains)])

    @cached_property
    def arguments(self) -> tuple[tuple[object, ...], ...]:
        """The arguments of `score_pairs` that follow `out`: without durations, and with them."""
        shared = (self.gains, *map(int, self.grid), float(self.threshold), float(self.gap))
        return (*shared, 0.0), (*shared, float(self.time_bin))

    @property
    def centre(self) -> int:
        return len(self.gains) // 4

    @property
    def padding(self) -> int:
        """The code that pads a human sequence. Its gain is 0 against every symbol."""
        return len(self.gains) // 2


@njit(inline="always")
def encode_position(x: float, y: float, columns: int, rows: int) -> int:
    """Return the code of a position's bin. The difference of two codes gives the offset of their bins."""
    column = min(int(x * columns / FRAME[0]), columns - 1)
    return min(int(y * rows / FRAME[1]), rows - 1) * (2 * columns - 1) + column


@njit(inline="always")
def count_repeats(duration: float, time_bin: float) -> int:
    """Return the number of symbols for a fixation, which is 1 if `time_bin` is 0. Halves round to even."""
    return int(np.rint(np.floor(duration) / time_bin)) if time_bin else 1


@njit()
def encode_scanpath(path: np.ndarray, columns: int, rows: int, time_bin: float) -> np.ndarray:
    length = 0
    for i in range(len(path)):
        length += count_repeats(path[i, 2], time_bin)
    symbols = np.empty(length, np.uint32)
    length = 0
    for i in range(len(path)):
        symbol = encode_position(path[i, 0], path[i, 1], columns, rows)
        for _ in range(count_repeats(path[i, 2], time_bin)):
            symbols[length] = symbol
            length += 1
    return symbols


@extending.intrinsic
def _compute_next_row(context: Any, above: Any, row: Any, profile: Any) -> tuple[Any, Any]:
    """Compute `row[j + 1] = max(row[j], above[j + 1], above[j] + profile[j])` in every lane.

    A lane's first cell is its left border, and `profile` holds the gains. This intrinsic keeps `row[j]` in
    registers, whereas a numba loop stalls on reading it back from memory.
    """

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        def select_max(a: Any, b: Any) -> Any:
            return builder.select(builder.fcmp_ordered(">", a, b), a, b)

        def get_pointer(array: Any, j: Any) -> Any:
            lanes = ir.VectorType(ir.DoubleType(), LANES)
            return builder.gep(builder.bitcast(array.data, lanes.as_pointer()), [j])

        def load_lanes(array: Any, j: Any) -> Any:
            return builder.load(get_pointer(array, j), align=8)

        above, row, profile = (context.make_array(signature.args[0])(context, builder, a) for a in arguments)
        best = cgutils.alloca_once_value(builder, load_lanes(row, cgutils.intp_t(0)))
        with cgutils.for_range(builder, builder.udiv(profile.nitems, cgutils.intp_t(LANES))) as loop:
            j, next_j = loop.index, builder.add(loop.index, cgutils.intp_t(1))
            match = builder.fadd(load_lanes(above, j), load_lanes(profile, j))
            builder.store(select_max(builder.load(best), select_max(load_lanes(above, next_j), match)), best)
            builder.store(builder.load(best), get_pointer(row, next_j), align=8)

    return types.void(*[types.float64[::1]] * 3), generate_code


@njit(fastmath={"nnan", "nsz"})
def _align_interleaved(
    table: np.ndarray, predicted: np.ndarray, gains: np.ndarray, scratch: np.ndarray
) -> np.ndarray:
    """Return the best total gain in each lane of `table`, which interleaves several human sequences."""
    profile, above, row = scratch[0, : len(table)], scratch[1], scratch[2]
    for t in range(len(above)):
        above[t] = 0
    for i in range(len(predicted)):
        if i == 0 or predicted[i] != predicted[i - 1]:
            shifted = gains[len(gains) // 4 - predicted[i] :]
            for t in range(len(table)):
                profile[t] = shifted[table[t]]
        _compute_next_row(above, row, profile)
        above, row = row, above
    return above[len(table) :]


@njit(fastmath={"nnan", "nsz"})
def _align_in_strips(human: np.ndarray, predicted: np.ndarray, gains: np.ndarray) -> float:
    """Return one pair's best total gain. Each strip lags one row behind its left neighbour, its input."""
    width = len(human) // LANES + 1
    scratch = np.zeros((3, (width + 1) * LANES))
    profile, above, row = scratch[0, : width * LANES], scratch[1], scratch[2]
    centre, n = len(gains) // 4, len(predicted)
    for step in range(n + LANES - 1):
        for lane in range(max(0, step - n), min(step + 1, LANES)):
            i, start = step - lane, lane * width
            if i == 0 or i == n or predicted[i] != predicted[i - 1]:
                shift = centre - predicted[i] if i < n else 2 * centre + 1  # a finished strip's gain is 0
                for j in range(min(width, len(human) - start)):  # unsigned indices skip the wraparound check
                    gain = gains[np.uint64(shift + human[np.uint64(start + j)])]
                    profile[np.uint64(j * LANES + lane)] = gain
        for lane in range(1, LANES):
            row[lane] = above[width * LANES + lane - 1]
        _compute_next_row(above, row, profile)
        above, row = row, above
    return above[-1]


@njit(nogil=True)
def score_pairs(
    humans: np.ndarray,
    human_spans: np.ndarray,
    predicted: np.ndarray,
    predicted_spans: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
    gains: np.ndarray,
    columns: int,
    rows: int,
    threshold: float,
    gap: float,
    time_bin: float,
) -> None:
    row_offset = 0  # the index in `out` of the first lane's row
    for human_start, human_end, predicted_start, predicted_end in blocks:
        column_count = predicted_end - predicted_start
        for lane_start in range(human_start, human_end, LANES):
            spans = human_spans[lane_start : min(lane_start + LANES, human_end)]
            sequences = [encode_scanpath(humans[start:end], columns, rows, time_bin) for start, end in spans]
            longest = max([len(sequence) for sequence in sequences])
            interleave = longest <= MAX_INTERLEAVED_LENGTH and len(sequences) >= LANES // 4
            table = np.full(longest * LANES if interleave else 0, len(gains) // 2, np.uint32)
            for lane in range(len(sequences) if interleave else 0):
                for j, symbol in enumerate(sequences[lane]):
                    table[j * LANES + lane] = symbol
            scratch = np.zeros((3, len(table) + LANES))
            for p in range(predicted_start, predicted_end):
                prediction = encode_scanpath(
                    predicted[predicted_spans[p, 0] : predicted_spans[p, 1]], columns, rows, time_bin
                )
                totals = _align_interleaved(table, prediction, gains, scratch) if interleave else scratch[0]
                for lane, sequence in enumerate(sequences):
                    total = totals[lane] if interleave else _align_in_strips(sequence, prediction, gains)
                    total += gap * (len(sequence) + len(prediction))
                    longer = max(len(sequence), len(prediction), 1)
                    out[row_offset + lane * column_count + p - predicted_start] = total / (threshold * longer)
            row_offset += len(sequences) * column_count


def metrics(
    inputs: tuple, pair_count: int, names: list[str], settings: ScanMatch, **_: object
) -> dict[str, np.ndarray]:
    scores = {name: np.empty(pair_count) for name in names}
    for name, out in scores.items():
        score_pairs(*inputs, out, *settings.arguments[NAMES.index(name)])
    return scores
