import numpy as np
import pytest
from scipy.ndimage import gaussian_filter

from glimpse_gym.metrics import auc, cc, fixation_density, nss


def test_saliency_metrics_match_pysaliency():
    rng = np.random.RandomState(0)
    saliency, other = rng.rand(2, 12, 16).round(1)  # rounding creates many ties
    points = rng.rand(9, 2) * (16, 12)
    actual = (nss(saliency, points).mean(), auc(saliency, points).mean(), cc(saliency, other))
    assert actual == pytest.approx((-0.206455542, 0.43431713, -0.043438893))


def test_fixation_density_equals_the_blurred_histogram():
    points, counts = np.array([[3.9, 2.2], [3.1, 2.0], [63.5, 40.0]]), np.zeros((48, 64))
    np.add.at(counts, tuple(points.astype(int).T[::-1]), 1)
    blurred = gaussian_filter(counts, 2, mode="constant", truncate=10)
    np.testing.assert_allclose(fixation_density(points, (64, 48)) / (8 * np.pi), blurred, atol=1e-9)
