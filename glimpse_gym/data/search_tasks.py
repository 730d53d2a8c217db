"""Search tasks from a detection set: find the only object of a named class."""

from collections import Counter

import numpy as np

from glimpse_gym.data import Item
from glimpse_gym.data.readers.detection.labelled_images import LabelledImage

SEARCH_DEFAULTS = {
    "frame_size": "native",
    "sensor": "box",
    "glimpse_size": 256,
    "glimpses": 4,
    "reward": "evidence_seen",
}


def find_targets(image: LabelledImage) -> list[int]:
    """Return the indices of the boxes that hold the only object of their class, in order of class name."""
    indices = sorted(
        (name, image.classes.index(name)) for name, count in Counter(image.classes).items() if count == 1
    )
    is_valid = (image.boxes[:, 2:] > image.boxes[:, :2]).all(1) & ~image.is_crowd
    return [index for _, index in indices if is_valid[index]]


def build_search_items(image: LabelledImage, name: str, group: str = "") -> list[Item]:
    """Return a task for each target in `image`. The tasks share its `boxes` and `classes`."""
    return [
        Item(
            name,
            image.path,
            image.size,
            (),
            image.classes[index],
            boxes=image.boxes,
            needed=np.arange(len(image.boxes)) == index,
            category=image.classes[index],
            group=group,
            classes=image.classes,
        )
        for index in find_targets(image)
    ]
