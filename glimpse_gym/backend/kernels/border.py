"""Removing the zero padding from the means of pixel blocks that straddle an image's border."""

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.backend import buffers
from glimpse_gym.backend.arrays import Array, DeviceBuffer, is_numpy_compatible
from glimpse_gym.jit import njit


class BorderCorrection:
    """Divides each pixel of a glimpse by the fraction of its block that is inside the image.

    Args:
        extents: The width and height of the image.
        size: The side of a glimpse, in blocks.
        scales: The number of block sizes, which are 1, 2, 4... pixels a side.
        device: The device of the glimpses.
    """

    def __init__(self, extents: tuple[int, int], size: int, scales: int, device: torch.device) -> None:
        blocks = 2 ** torch.arange(scales).view(-1, 1)
        edges = torch.arange(size + 1) * blocks - size * blocks // 2
        fractions = [(edges + torch.arange(n).view(-1, 1, 1)).clamp(0, n).diff() / blocks for n in extents]
        # (centres, scales, size) for each axis. A block that is entirely outside stays 0.
        self._x_fractions, self._y_fractions = (
            DeviceBuffer(table.where(table > 0, 1).to(device)) for table in fractions
        )

    def __call__(self, glimpses: Array, centres: Array) -> Array:
        """Return a corrected copy of `glimpses`, which have all scales, or the one in a centre's level."""
        x_fractions, y_fractions = (
            table.view_like(centres) for table in (self._x_fractions, self._y_fractions)
        )
        if isinstance(glimpses, np.ndarray):
            out = buffers.allocate_array(glimpses.shape)
            _divide_by_fractions(np.ascontiguousarray(glimpses), centres, x_fractions, y_fractions, out)
            return out
        if is_numpy_compatible(glimpses):
            return torch.from_numpy(self(glimpses.float().numpy(), centres.numpy()))
        if centres.shape[1] == 2:
            x, y = x_fractions[centres[:, 0]], y_fractions[centres[:, 1]]
        else:
            x, y = x_fractions[centres[:, :1], centres[:, 2:]], y_fractions[centres[:, 1:2], centres[:, 2:]]
        return _divide_by_products(glimpses, x, y)


def correct_borders(glimpses: Tensor, points: Tensor, extents: Tensor, scales: Tensor) -> Tensor:
    """Like `BorderCorrection`, at (batch, 2) `points` of images with (batch, 2) different `extents`.

    `scales` is (batch or 1, scales): the base-2 logarithm of the block size in each part of a glimpse.
    """
    size, blocks = glimpses.shape[-1], 2 ** scales[:, None, :, None]
    edges = torch.arange(size + 1, device=points.device) * blocks - size * blocks // 2
    fractions = (edges + points[..., None, None]).clamp(min=0).minimum(
        extents[..., None, None]
    ).diff() / blocks
    return _divide_by_products(glimpses, *fractions.where(fractions > 0, 1).unbind(1))


def _divide_by_products(glimpses: Tensor, x_fractions: Tensor, y_fractions: Tensor) -> Tensor:
    fractions = (y_fractions.unsqueeze(3) * x_fractions.unsqueeze(2)).unsqueeze(2)
    return (glimpses.unflatten(1, (fractions.shape[1], -1)) / fractions).flatten(1, 2)


@njit(nogil=True, error_model="numpy")
def _divide_by_fractions(
    glimpses: np.ndarray,
    centres: np.ndarray,
    x_fractions: np.ndarray,
    y_fractions: np.ndarray,
    out: np.ndarray,
) -> None:
    (batch_size, plane_count, size, _), scale_count = glimpses.shape, x_fractions.shape[1]
    if len(centres) != batch_size or glimpses.shape[2:] != (x_fractions.shape[2], x_fractions.shape[2]):
        raise IndexError("Expected one centre for each glimpse of this sensor.")
    has_level = centres.shape[1] > 2
    channels = plane_count if has_level else plane_count // scale_count
    divisors, area = np.empty(size * size, np.float32), np.uint64(size * size)
    flat_glimpses, flat_out = glimpses.reshape(-1), out.reshape(-1)
    for env in range(batch_size):
        x, y = centres[env, 0], centres[env, 1]
        if not (0 <= x < len(x_fractions) and 0 <= y < len(y_fractions)):
            raise IndexError("Expected a centre inside the frame.")
        for plane in range(plane_count):
            if plane % channels == 0:
                scale = min(max(centres[env, 2] if has_level else plane // channels, 0), scale_count - 1)
                for row in range(np.uint64(size)):
                    for column in range(np.uint64(size)):
                        fraction = y_fractions[y, scale, row] * x_fractions[x, scale, column]
                        divisors[row * np.uint64(size) + column] = fraction
            start = np.uint64(env * plane_count + plane) * area
            for index in range(area):
                flat_out[start + index] = flat_glimpses[start + index] / divisors[index]
