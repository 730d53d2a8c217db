import numpy as np
import pytest
from evaluation_support import make_gaze_set

from glimpse_gym.evaluation import gaze
from glimpse_gym.evaluation.center_bias import compute_center_bias


def test_center_bias_recovers_a_density_and_gains_no_bits_over_itself():
    rng = np.random.default_rng(0)
    data = make_gaze_set(*([rng.normal((100, 150, 200), (24, 24, 1), (40, 3))] for _ in range(60)))
    bias = compute_center_bias(data)
    assert bias.sum() == pytest.approx(1) and bias.min() > 0
    log_likelihoods = [
        [
            np.log(bias[(path[:30, 1] // 8).astype(int), (path[:30, 0] // 8).astype(int)])
            for path in item.scanpaths()
        ]
        for item in data.items
    ]
    means = gaze.score_likelihood(data, log_likelihoods, bias).means()
    assert means["bits_over_center"] == 0
    assert means["bits_per_fixation"] == pytest.approx(np.log2(1200 / (2 * np.pi * np.e * 9)), abs=0.1)
