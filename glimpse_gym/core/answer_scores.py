"""The score of every answer index for every scene, as a sparse table on the device."""

import numpy as np
import torch

from glimpse_gym.backend import Array, DeviceBuffer, get_namespace
from glimpse_gym.data import AnswerRule, GazeSet, score_vocabulary


class AnswerScoreTable:
    """Holds the positive scores under the sorted keys `scene * answer_count + index`."""

    def __init__(self, data: GazeSet, rule: AnswerRule, device: torch.device) -> None:
        self._answer_count = len(data.answers)
        scores = {
            scene * self._answer_count + index: item_scores[index]
            for scene, item_scores in enumerate(score_vocabulary(data.answers, data.items, rule))
            for index in sorted(item_scores)
        }
        scores[np.iinfo(np.int64).max] = 0.0  # so that every search ends inside the table
        self._keys = DeviceBuffer(torch.tensor(list(scores), device=device))
        self._scores = DeviceBuffer(torch.tensor(list(scores.values()), dtype=torch.float32, device=device))

    def get_scores(self, scenes: Array, indices: Array) -> Array:
        """Return the (batch,) scores of (batch,) `indices`, which are 0 outside the vocabulary."""
        keys = scenes * self._answer_count + indices
        positions = get_namespace(keys).searchsorted(self._keys.view_like(keys), keys)
        is_listed = (self._keys[positions] == keys) & (indices >= 0) & (indices < self._answer_count)
        return self._scores[positions] * is_listed
