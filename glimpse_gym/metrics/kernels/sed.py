"""String-edit distance (Brandt and Stark, 1997) between the cells visited on a 5x5 grid."""

import numpy as np

from glimpse_gym.data import FRAME
from glimpse_gym.jit import njit

NAMES = ("sed",)
GRID_SIZE = 5


@njit(inline="always")
def _get_cell_index(x: float, y: float) -> int:
    return int(y / (FRAME[1] / GRID_SIZE)) * GRID_SIZE + int(x / (FRAME[0] / GRID_SIZE))


@njit(nogil=True)
def score_pairs(
    humans: np.ndarray,
    human_spans: np.ndarray,
    predicted: np.ndarray,
    predicted_spans: np.ndarray,
    blocks: np.ndarray,
    out: np.ndarray,
) -> None:
    pair_index = 0
    for human_start, human_end, predicted_start, predicted_end in blocks:
        for h in range(human_start, human_end):
            start, n = human_spans[h, 0], human_spans[h, 1] - human_spans[h, 0]
            symbols, row = np.empty(n, np.int64), np.empty(n, np.int64)
            for j in range(n):
                symbols[j] = _get_cell_index(humans[start + j, 0], humans[start + j, 1])
            for p in range(predicted_start, predicted_end):
                for j in range(n):
                    row[j] = j + 1
                left = n
                for row_index, i in enumerate(range(predicted_spans[p, 0], predicted_spans[p, 1])):
                    symbol = _get_cell_index(predicted[i, 0], predicted[i, 1])
                    diagonal, left = row_index, row_index + 1
                    for j in range(n):
                        left = min(left + 1, min(row[j] + 1, diagonal + (symbols[j] != symbol)))
                        diagonal, row[j] = row[j], left
                out[pair_index] = left
                pair_index += 1


def metrics(inputs: tuple, pair_count: int, names: list[str], **_: object) -> dict[str, np.ndarray]:
    score_pairs(*inputs, out := np.empty(pair_count))
    return {"sed": out}
