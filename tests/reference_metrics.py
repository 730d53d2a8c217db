"""Unoptimised reference implementations of the metrics at 320x240, and a generator of random scanpaths."""

import math
import os
from pathlib import Path

import numpy as np
import pytest

FRAME = (320, 240)


def skip_without_data(directory):
    exists = "GLIMPSE_GYM_DATA" in os.environ and Path(os.environ["GLIMPSE_GYM_DATA"], directory).is_dir()
    return pytest.mark.skipif(not exists, reason=f"{directory} is not under GLIMPSE_GYM_DATA")


def make_random_walk(rng, length, size=FRAME, longest=500):
    steps = rng.normal(0, 0.12, (length, 2)).cumsum(0) + 0.5
    return np.column_stack([(steps.clip(0, 0.99) * size).round(1), rng.integers(10, longest, length)])


def scanmatch(a, b, time_bin=None, grid=(16, 12), threshold=3.5, gap=0.0):
    def to_symbols(path):
        return [
            (x * grid[0] // 320, y * grid[1] // 240)
            for x, y, ms in path.tolist()
            for _ in range(round(int(ms) / time_bin) if time_bin else 1)
        ]

    a, b = to_symbols(a), to_symbols(b)
    row = [gap * j for j in range(len(b) + 1)]
    for first in a:
        above, row = row, [row[0] + gap]
        for j, second in enumerate(b):
            row.append(max(above[j] + threshold - math.dist(first, second), above[j + 1] + gap, row[j] + gap))
    return row[-1] / (threshold * max(len(a), len(b), 1))


def sed(a, b):
    a, b = ([(x // 64, y // 48) for x, y, _ in path] for path in (a, b))
    row = list(range(len(b) + 1))
    for first in a:
        above, row = row, [row[0] + 1]
        for j, second in enumerate(b):
            row.append(min(above[j] + (first != second), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def stde(human, predicted):
    def list_windows(path, k):
        return [path[start : start + k, :2] / 320 for start in range(len(path) - k + 1)]

    def compute_distance(k):
        return np.mean(
            [
                min(np.linalg.norm(p - h, axis=1).mean() for h in list_windows(human, k))
                for p in list_windows(predicted, k)
            ]
        )

    return np.mean([math.exp(-compute_distance(k)) for k in range(1, min(len(human), len(predicted)) + 1)])
