"""`Scenes`: the container for one split of an exploration data set."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from glimpse_gym.data.cache import compute_fingerprint
from glimpse_gym.errors import GlimpseError

if TYPE_CHECKING:
    from glimpse_gym.data.image_files import ImageFiles

VOID = 255  # the class-map value of an unlabelled pixel

# A view-grid is one greyscale image, with a row of views per elevation and a column per azimuth.
ELEVATIONS, AZIMUTHS, VIEW_SIZE = 7, 12, 32
GRID_SHAPE = (1, ELEVATIONS * VIEW_SIZE, AZIMUTHS * VIEW_SIZE)


@dataclass(frozen=True, eq=False)
class Scenes:
    """One split of images, view-grids or street scenes."""

    images: np.ndarray | ImageFiles
    """(scenes, channels, height, width) uint8, contiguous, usually memory-mapped from the cache. At
    `size="native"`, a data set of image files has `ImageFiles` instead."""
    labels: np.ndarray | None = None
    """(scenes,) int64 indices into `classes`."""
    class_maps: np.ndarray | None = None
    """(scenes, height, width) uint8 indices into `classes`, or `VOID`."""
    classes: tuple[str, ...] = ()
    groups: np.ndarray | None = None
    """(scenes,) group ids, equal for scenes that are not independent. The bootstrap resamples groups."""
    foreign: str = ""
    """The directory's name, if the files have a named data set's layout but different content."""

    def __len__(self) -> int:
        return len(self.images)

    @property
    def image_array(self) -> np.ndarray:
        """`images`, for code that needs them decoded and of one size."""
        if not isinstance(self.images, np.ndarray):
            raise GlimpseError("Expected scenes in an array, got scenes that were loaded at size='native'.")
        return self.images

    @cached_property
    def fingerprint(self) -> str:
        """A hash of `images`, `labels`, `class_maps` and `classes`."""
        images = self.images if isinstance(self.images, np.ndarray) else self.images.fingerprint
        return compute_fingerprint(images, self.labels, self.class_maps, self.classes)


def get_scene_arrays(scenes: Scenes) -> dict[str, Any]:
    """Return the fields that hold one entry per scene, by name."""
    arrays = {name: value for name, value in vars(scenes).items() if isinstance(value, np.ndarray)}
    return {"images": scenes.images} | arrays


def select_scenes(scenes: Scenes, index: np.ndarray | slice) -> Scenes:
    return replace(scenes, **{name: array[index] for name, array in get_scene_arrays(scenes).items()})
