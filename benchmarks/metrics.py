"""Scanpath metrics compared with GazeParser and multimatch-gaze, in pairs per second."""

from functools import partial

import numpy as np

from benchmarks.timing import Measurement, measure_rate, run_peers
from glimpse_gym import metrics

SIZE = (320, 240)
PEER_NAMES = {"scanmatch": "GazeParser", "scanmatch_duration": "GazeParser", "multimatch": "multimatch-gaze"}
METRIC_FUNCTIONS = {
    "scanmatch": metrics.scanmatch,
    "scanmatch_duration": partial(metrics.scanmatch, durations=True),
    "multimatch": metrics.multimatch,
    "sed": metrics.sed,
    "stde": metrics.stde,
}
# The minimum and maximum length, similar to OSIE's and to TaskVis's, and the number of scanpaths per set.
CASES = {"short": (5, 14, 30), "long": (30, 130, 6)}


def sample_scanpaths(rng, min_length, max_length, count):
    """Return random walks that reflect at the image's edges, with log-normal durations."""
    scanpaths = []
    for length in rng.integers(min_length, max_length + 1, count):
        walk = rng.normal(0, 40, (length, 2)).cumsum(0) + np.divide(SIZE, 2)
        positions = abs((walk + SIZE) % np.multiply(SIZE, 2) - SIZE)
        scanpaths.append(np.column_stack([positions, rng.lognormal(np.log(230), 0.45, length).round()]))
    return scanpaths


def score_pairwise(metric_name, humans, predicted):
    metrics.pairwise(humans, predicted, SIZE, [metric_name])
    return len(humans) * len(predicted)


def score_single_pairs(metric_function, pairs):
    for human, predicted in pairs:
        metric_function(human, predicted, SIZE)
    return len(pairs)


def run_benchmarks():
    rng = np.random.default_rng(0)
    for case_name, case in CASES.items():
        humans, predicted = sample_scanpaths(rng, *case), sample_scanpaths(rng, *case)
        count = len(humans)
        # A peer may stop after any round of `count` pairs, so each round contains every scanpath once.
        pairs = [
            (humans[index], predicted[(index + shift) % count])
            for shift in range(count)
            for index in range(count)
        ]
        peer_results = run_peers("metrics_peers", {"pairs": pairs, "round_size": count})
        for name, metric_function in METRIC_FUNCTIONS.items():
            peer_result = peer_results.get(name, {"rate": None, "scores": []})
            for pair, expected in zip(pairs, peer_result["scores"], strict=False):
                np.testing.assert_allclose(metric_function(*pair, SIZE), expected, atol=1e-6)
            workloads = {
                "pairwise": partial(score_pairwise, name, humans, predicted),
                "single pairs": partial(score_single_pairs, metric_function, pairs),
            }
            for mode, workload in workloads.items():
                yield Measurement(
                    f"{name}, {mode}, {case_name} scanpaths",
                    measure_rate(workload),
                    PEER_NAMES.get(name),
                    peer_result["rate"],
                )
