"""The fractions of fixations on task objects, other objects and background (Chen et al., 2021, Table 3)."""

import numpy as np
from numpy.typing import ArrayLike

from glimpse_gym.data import validate_scanpath
from glimpse_gym.errors import GlimpseError

REGION_METRICS = ("roi_share", "other_object_share", "background_share")


def classify_regions(points: np.ndarray, boxes: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """Return each point's index into `REGION_METRICS`. A box includes only its left and top edges."""
    xy = points[:, None, :2]
    in_range = (xy >= boxes[:, :2]) & (xy < boxes[:, 2:])
    inside = in_range[..., 0] & in_range[..., 1]
    return np.where(inside[:, needed].any(1), 0, np.where(inside.any(1), 1, 2))


def object_shares(scanpath: ArrayLike, boxes: ArrayLike, needed: ArrayLike) -> np.ndarray:
    """Return the (3,) fractions of fixations on the task's objects, on other objects only, and on background.

    Args:
        scanpath: (fixations, 3) x, y and duration. If it is empty, the fractions are NaN.
        boxes: (objects, 4) left, top, right and bottom, in the scanpath's pixels.
        needed: (objects,) whether the task refers to each object.
    """
    boxes, needed = np.asarray(boxes, np.float64), np.asarray(needed, bool)
    if needed.ndim != 1 or boxes.size != 4 * len(needed):
        raise GlimpseError(
            f"boxes and needed must have shapes (objects, 4) and (objects,), got {boxes.shape} and "
            f"{needed.shape}."
        )
    regions = classify_regions(validate_scanpath(scanpath, "The scanpath"), boxes.reshape(-1, 4), needed)
    return np.bincount(regions, minlength=3) / (len(regions) or np.nan)
