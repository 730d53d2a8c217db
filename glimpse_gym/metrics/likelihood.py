"""The information gain of a model's fixation probabilities."""

import math

import numpy as np
from numpy.typing import ArrayLike

from glimpse_gym.data import GRID

UNIFORM_LOG_PROB = -math.log(GRID[0] * GRID[1])


def bits_per_fixation(log_likelihoods: ArrayLike, baseline: ArrayLike = UNIFORM_LOG_PROB) -> float:
    """Return the mean information gain over `baseline`, which defaults to a uniform map, in bits.

    Both arguments hold one natural logarithm per human fixation: that of the probability of its cell on the
    30x40 grid, given the observer's earlier fixations and that the scanpath continues.

    >>> round(bits_per_fixation(np.log([1 / 300, 1 / 300])), 6)
    2.0
    """
    return float(np.mean(np.subtract(log_likelihoods, baseline))) / math.log(2)
