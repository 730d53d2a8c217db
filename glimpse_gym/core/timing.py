"""A prior over scanpath lengths and fixation durations, for policies that choose only positions."""

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.data import GazeSet

QUANTILE_COUNT = 200


class TimingPrior:
    """The empirical distributions of scanpath length and fixation duration in a training split."""

    def __init__(self, training_set: GazeSet, device: torch.device) -> None:
        scanpaths = [scanpath for item in training_set.items for scanpath in item.scanpaths()]
        length_counts = np.bincount([len(scanpath) for scanpath in scanpaths])
        hazard = length_counts / length_counts[::-1].cumsum()[::-1]
        durations = np.quantile(
            np.concatenate(scanpaths)[:, 2], (np.arange(QUANTILE_COUNT) + 0.5) / QUANTILE_COUNT
        )
        self._hazard, self._durations = (
            torch.tensor(a, dtype=torch.float32, device=device) for a in (hazard, durations)
        )

    def sample_stop(self, length: Tensor, uniform: Tensor) -> Tensor:
        """Return whether scanpaths with `length` fixations end, given `uniform` samples in (0, 1)."""
        return uniform < self._hazard[length.clamp(max=len(self._hazard) - 1)]

    def sample_duration(self, uniform: Tensor) -> Tensor:
        """Return durations in ms, given `uniform` samples in (0, 1)."""
        return self._durations[(uniform * QUANTILE_COUNT).long().clamp(max=QUANTILE_COUNT - 1)]
