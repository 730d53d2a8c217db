"""Guidance for a target that is a patch of the image, by template matching."""

import numpy as np
from PIL import Image

from glimpse_gym.data import FRAME, GRID
from glimpse_gym.errors import GlimpseError


def match_template(image: Image.Image, task: str, target: Image.Image | None = None) -> np.ndarray:
    """Return (30, 40): the squared maximum of the positive normalised cross-correlation in each cell.

    `target` must have the same scale as `image`.
    """
    from scipy.signal import correlate

    if target is None:
        raise GlimpseError(f"guidance='template' needs a target image, but the task {task!r} has none.")
    width, height = np.ceil(np.multiply(target.size, FRAME) / image.size).clip(2, FRAME).astype(int).tolist()
    scene = np.asarray(image.convert("L").resize(FRAME), float)
    patch = np.asarray(target.convert("L").resize((width, height)), float)
    patch -= patch.mean()
    scene = np.pad(scene, ((height // 2, (height - 1) // 2), (width // 2, (width - 1) // 2)), "edge")
    sums, square_sums = (correlate(power, np.ones_like(patch), "valid") for power in (scene, scene**2))
    # The lower bound prevents matches in windows of uniform intensity.
    window_energy = (square_sums - sums**2 / patch.size).clip(patch.size)
    correlation = correlate(scene, patch, "valid") / np.sqrt(window_energy * max((patch**2).sum(), 1))
    return correlation.clip(0).reshape(GRID[1], FRAME[1] // GRID[1], GRID[0], -1).max((1, 3)) ** 2
