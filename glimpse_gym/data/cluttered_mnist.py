"""Cluttered MNIST (Mnih et al., 2014): a digit at a random position among patches of other digits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from glimpse_gym.data import Dataset, Scenes
from glimpse_gym.data.builtin.seeded import generate_split
from glimpse_gym.data.datasets import mnist

SCENE_SIZE, PATCH_SIZE, PATCH_COUNT = 60, 8, 4
# The digit's (y, x), and per patch: the source digit, (y, x) in that digit, and (y, x) in the scene.
UNIFORMS_PER_SCENE = 2 + 5 * PATCH_COUNT


def compose(digits: np.ndarray, indices: np.ndarray, uniforms: np.ndarray) -> np.ndarray:
    """Compose scenes that show `digits[indices]` among patches cropped from the other digits.

    Args:
        digits: (digit_count, 1, 28, 28) uint8.
        indices: (scene_count,) the index of each scene's digit.
        uniforms: (scene_count, UNIFORMS_PER_SCENE) in [0, 1). Scene i depends only on `uniforms[i]`.

    Returns:
        (scene_count, 1, 60, 60) uint8. Overlapping pixels are added, and saturate at 255.
    """
    scenes = np.zeros((len(indices), SCENE_SIZE, SCENE_SIZE), np.uint8)
    uniforms = np.asarray(uniforms, np.float64)
    _add_patches(scenes, digits[indices, 0], uniforms[:, :2])
    crops = sliding_window_view(digits[:, 0], (PATCH_SIZE, PATCH_SIZE), axis=(1, 2))
    for patch_uniforms in np.split(uniforms[:, 2:], PATCH_COUNT, axis=1):
        source_indices = (indices + 1 + (patch_uniforms[:, 0] * (len(digits) - 1)).astype(int)) % len(digits)
        top, left = (patch_uniforms[:, 1:3] * crops.shape[1:3]).astype(int).T
        _add_patches(scenes, crops[source_indices, top, left], patch_uniforms[:, 3:])
    return scenes[:, None]


def _add_patches(scenes: np.ndarray, patches: np.ndarray, uniforms: np.ndarray) -> None:
    windows = sliding_window_view(scenes, patches.shape[1:], axis=(1, 2), writeable=True)
    index = (np.arange(len(scenes)), *(uniforms * windows.shape[1:3]).astype(int).T)
    windows[index] = np.minimum(windows[index], 255 - patches) + patches


def read_split(split: str, root: Path | None) -> Scenes:
    """Read a split in which scene i shows digit i of the same MNIST split."""
    base = mnist.read_split(split, root)

    def generate_arrays(count: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
        return {
            "images": compose(base.image_array, np.arange(count), rng.random((count, UNIFORMS_PER_SCENE)))
        }

    arrays = generate_split(
        "cluttered-mnist", split, len(base), generate_arrays, __file__, source=base.fingerprint
    )
    return replace(base, images=arrays["images"])


CLUTTERED_MNIST = Dataset(
    "cluttered-mnist",
    read_split,
    defaults={"glimpse_size": 12, "glimpses": 8, "scales": 3},
    summary="60x60 scenes of one MNIST digit among four patches of other digits",
    credit=f"Task: V. Mnih, N. Heess, A. Graves and K. Kavukcuoglu, NIPS 2014. Digits: {mnist.MNIST.credit}",
    terms=mnist.MNIST.terms,
)
