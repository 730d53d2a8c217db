"""All conversions between coordinate systems.

A *centre* is a pixel of the frame, (x, y) from the top left. The window of size n around it starts at
centre - n // 2. With a zoom sensor a centre has a third entry, the zoom level, where 0 is the closest.
On native scenes, and with a box sensor, a centre has nine entries: those three, then the left, top, right and
bottom of the fovea's *box*, and the width and height of the scene, all six in pixels of the source.
A *location* is the same point in an observation: (-1, -1) at the top left, (1, 1) at the bottom right.
"""

import torch

from glimpse_gym.backend import Array, DeviceBuffer, to_float32, to_int64

BOXED_CENTRE_SIZE = 9


def has_box(centre: Array) -> bool:
    return centre.shape[-1] == BOXED_CENTRE_SIZE


def get_pixel(centre: Array) -> Array:
    """Return (..., 2) x and y in the frame."""
    return centre if centre.shape[-1] == 2 else centre[..., :2]


def get_zoom_level(centre: Array) -> Array:
    """Return (...,) zoom levels, which are 0 for centres without a third entry."""
    return centre[..., 2:3].sum(-1)


def get_box(centre: Array) -> Array:
    """Return (..., 4) left, top, right and bottom in the source, for centres that carry a box."""
    return centre[..., 3:7]


def get_source_size(centre: Array) -> Array:
    """Return (..., 2) the width and height of the source, for centres that carry a box."""
    return centre[..., 7:]


def get_source_pixel(centre: Array) -> Array:
    """Return (..., 2) x and y in the source, for centres that carry a box."""
    return (centre[..., 3:5] + centre[..., 5:7]) // 2


def rescale_pixels(pixels: Array, old_size: Array, new_size: Array) -> Array:
    """Convert integer coordinates between two sizes of a scene, rounding half up."""
    return (2 * pixels * new_size + old_size) // (2 * old_size)


class Frame:
    """The shape and the device that all scenes of a split share.

    If `is_native`, each scene has its own size, and the frame is a coordinate system relative to the scene.
    """

    def __init__(
        self,
        channels: int,
        height: int,
        width: int,
        device: torch.device | str = "cpu",
        is_native: bool = False,
    ) -> None:
        self.channels, self.height, self.width = self.shape = channels, height, width
        self.size, self.device, self.is_native = channels * height * width, torch.device(device), is_native
        self.extents = DeviceBuffer(torch.tensor([width, height], device=device))
        # Dividing by one value for both axes is several times faster than broadcasting a pair.
        half_extents = [width / 2] if width == height else [width / 2, height / 2]
        self._half_extents = DeviceBuffer(torch.tensor(half_extents, device=device))

    def location(self, centre: Array) -> Array:
        """Convert centres to (..., 2) float32 locations."""
        if centre.shape[-1] == BOXED_CENTRE_SIZE:
            return to_float32(2 * get_source_pixel(centre)) / to_float32(get_source_size(centre)) - 1
        return to_float32(get_pixel(centre)) / self._half_extents.view_like(centre) - 1

    def point(self, location: Array) -> Array:
        """Convert (..., 2) locations to pixel coordinates, without rounding."""
        return (location + 1) * self._half_extents.view_like(location)

    def centre(self, location: Array) -> Array:
        """Convert (..., 2) locations to int64 centres. It is the inverse of `location`."""
        return to_int64(self.point(location).round())
