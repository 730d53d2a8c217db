"""Fixation density maps, and the saliency metrics that score them.

NSS, AUC and CC are defined as in pysaliency (Kümmerer, Wallis and Bethge, 2018).
"""

from functools import lru_cache

import numpy as np

from glimpse_gym.metrics.paths import Size

BLUR_SIGMA = 1 / 32  # as a fraction of the map's width, which is about one degree of visual angle


def fixation_density(points: np.ndarray, size: Size) -> np.ndarray:
    """Return the (height, width) sum of Gaussians centred on the pixels of the (n, 2) `points`.

    >>> fixation_density(np.array([[3.5, 1.2]]), (8, 6)).argmax().item()
    11
    """
    x_weights, y_weights = (
        _tabulate_gaussians(length, BLUR_SIGMA * size[0])[pixels]
        for length, pixels in zip(size, _to_pixel_indices(points, size), strict=True)
    )
    return y_weights.T @ x_weights


def nss(saliency: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (n,) normalised scanpath saliency: the z-score of `saliency` at each of `points`."""
    return (_sample_map(saliency, points) - saliency.mean()) / (saliency.std() or 1.0)


def auc(saliency: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the (n,) fraction of all pixels that `saliency` ranks below each point. A tie counts half."""
    ranked, values = np.sort(saliency, None), _sample_map(saliency, points)
    return (ranked.searchsorted(values, "left") + ranked.searchsorted(values, "right")) / (2 * ranked.size)


def cc(saliency: np.ndarray, other: np.ndarray) -> float:
    """Return the Pearson correlation of two maps over their pixels, or 0 if either is constant."""
    first, second = saliency - saliency.mean(), other - other.mean()
    return float(np.vdot(first, second) / (np.linalg.norm(first) * np.linalg.norm(second) or 1.0))


@lru_cache(maxsize=4)
def _tabulate_gaussians(length: float, sigma: float) -> np.ndarray:
    """Return a read-only (length, length) view whose row i is the Gaussian around pixel i."""
    profile = np.exp(-0.5 * (np.arange(1 - length, length) / sigma) ** 2)
    return np.lib.stride_tricks.sliding_window_view(profile, int(length))[::-1]


def _sample_map(saliency: np.ndarray, points: np.ndarray) -> np.ndarray:
    x, y = _to_pixel_indices(points, (saliency.shape[1], saliency.shape[0]))
    return saliency[y, x]


def _to_pixel_indices(points: np.ndarray, size: Size) -> np.ndarray:
    return np.asarray(points)[:, :2].clip(0, np.subtract(size, 1)).astype(np.int64).T
