"""Scaled time-delay embedding (Wang et al., 2011; Zanca et al., 2018)."""

import math

import numpy as np

from glimpse_gym.data import FRAME
from glimpse_gym.jit import njit

NAMES = ("stde",)
SCALE = max(FRAME)


@njit(fastmath={"nnan", "nsz", "reassoc"}, error_model="numpy")
def _score_pair(human: np.ndarray, predicted: np.ndarray, scratch: np.ndarray) -> float:
    n, m = len(predicted), len(human)
    distances, window_sums, nearest = scratch[: m * n], scratch[m * n : 2 * m * n], scratch[2 * m * n :]
    for j in range(m):
        for i in range(n):
            dx, dy = predicted[i, 0] - human[j, 0], predicted[i, 1] - human[j, 1]
            distances[j * n + i] = math.sqrt(dx * dx + dy * dy)
    window_sums[:] = 0
    total = 0.0
    for k in range(min(n, m)):
        # window_sums[j, i] sums the distances over the k + 1 fixations that start at human j and predicted i.
        nearest[: n - k] = 1e300
        for j in range(m - k):
            sum_offset, distance_offset = np.uint64(j * n), np.uint64((j + k) * n + k)
            for i in range(np.uint64(n - k)):
                window_sums[sum_offset + i] += distances[distance_offset + i]
                nearest[i] = min(nearest[i], window_sums[sum_offset + i])
        total += math.exp(-nearest[: n - k].sum() / ((n - k) * (k + 1) * SCALE))
    return total / max(min(n, m), 1)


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
    scratch = np.empty(0)
    for human_start, human_end, predicted_start, predicted_end in blocks:
        for h in range(human_start, human_end):
            human = humans[human_spans[h, 0] : human_spans[h, 1]]
            for p in range(predicted_start, predicted_end):
                prediction = predicted[predicted_spans[p, 0] : predicted_spans[p, 1]]
                if len(scratch) < (2 * len(human) + 1) * len(prediction):
                    scratch = np.empty((2 * len(human) + 1) * len(prediction))
                out[pair_index] = _score_pair(human, prediction, scratch)
                pair_index += 1


def metrics(inputs: tuple, pair_count: int, names: list[str], **_: object) -> dict[str, np.ndarray]:
    score_pairs(*inputs, out := np.empty(pair_count))
    return {"stde": out}
