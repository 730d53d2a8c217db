"""Pasting glimpses on a canvas wherever they have a higher acuity than its pixels."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from glimpse_gym.backend import buffers
from glimpse_gym.backend.arrays import Array, DeviceBuffer, is_numpy_compatible
from glimpse_gym.backend.devices import allocate_zeros
from glimpse_gym.backend.kernels.intrinsics import copy_bytes
from glimpse_gym.errors import GlimpseError
from glimpse_gym.jit import njit


class PasteKernel:
    """Owns the pixels and the acuity of a batch of canvases, and pastes glimpses on them.

    Args:
        shape: Batch size, channels, height and width of the scenes.
        stride: The canvas keeps every `stride`-th pixel of the scene.
        acuities: (levels, size, size) the acuity of each pixel of the sensor's window.
        origins: (levels, size, size) the index of each such pixel's first channel in the flattened glimpse.
        device: The device of the canvases.
    """

    def __init__(
        self, shape: tuple[int, ...], stride: int, acuities: Tensor, origins: Tensor, device: torch.device
    ) -> None:
        batch_size, channels, height, width = shape
        x, y = self.axes = [range(min(stride, extent) // 2, extent, stride) for extent in (width, height)]
        """The columns and the rows of the scene that the canvas keeps."""
        self._pixels = DeviceBuffer(allocate_zeros((batch_size, channels, len(y), len(x)), device))
        self._acuity = DeviceBuffer(allocate_zeros((batch_size, 1, len(y), len(x)), device))
        # A glimpse overlaps a block of at most this many canvas pixels a side, and torch visits only those.
        block_size = math.ceil(acuities.shape[1] / stride)
        self._block_x, self._block_y = (
            torch.arange(min(block_size, len(axis)), device=device) for axis in (x, y)
        )
        self._block_offsets = (self._block_y.unsqueeze(1) * len(x) + self._block_x).flatten()
        # The window gets a border of acuity 0, which stands for all pixels outside it.
        self._stride, self._window_size = stride, acuities.shape[1] + 2
        self._window_acuities = DeviceBuffer(pad(acuities.float(), (1, 1, 1, 1)).flatten().to(device))
        self._window_origins = DeviceBuffer(pad(origins, (1, 1, 1, 1)).flatten().to(device))
        self._max_origin = int(origins.max())
        # The position of the first canvas pixel in the window of a glimpse at (0, 0).
        self._corner = (x.start + self._window_size // 2, y.start + self._window_size // 2)
        max_block_start = (len(x) - len(self._block_x), len(y) - len(self._block_y))
        self._corner_tensor, self._max_block_start = torch.tensor(
            [self._corner, max_block_start], device=device
        )

    @property
    def picture(self) -> Tensor:
        """(batch, channels, height, width) in [0, 1], and 0 where no glimpse has been pasted."""
        return self._pixels.tensor

    def paste(self, glimpse: Tensor, centre: Tensor) -> None:
        """Paste one glimpse per environment at (batch, 2) or (batch, 3) `centre`, in place."""
        if is_numpy_compatible(glimpse):
            self._paste_arrays(glimpse.float().numpy(), centre.numpy(), None)
            return
        values, plane_starts = self._flatten_glimpses(glimpse, centre)
        canvas_indices, window_indices = self._find_overlap(centre)
        new_acuity = self._window_acuities[window_indices].view_as(canvas_indices)
        origins = (
            self._window_origins[window_indices].view_as(canvas_indices).expand(-1, len(plane_starts), -1)
        )
        acuity, pixels = self._acuity.tensor.flatten(2), self._pixels.tensor.flatten(2)
        old_acuity = acuity.gather(2, canvas_indices)
        acuity.scatter_(2, canvas_indices, new_acuity.maximum(old_acuity))
        canvas_indices = canvas_indices.expand_as(origins)
        planes = values.unfold(1, values.shape[1] - plane_starts[-1], glimpse.shape[-2:].numel())
        # `lerp` with weights of 0 and 1 selects exactly, and is several times faster than `where` on a CPU.
        is_sharper = (new_acuity - old_acuity).relu_().sign_()
        pixels.scatter_(
            2, canvas_indices, pixels.gather(2, canvas_indices).lerp_(planes.gather(2, origins), is_sharper)
        )

    def paste_and_copy(self, glimpses: Array, centres: Array) -> tuple[Array, Array]:
        """Paste, and return new arrays with the pixels and with the mask of those at acuity 1."""
        if not isinstance(glimpses, np.ndarray):
            self.paste(glimpses, centres)
            return self._pixels.tensor.clone(), self._acuity.tensor.floor()
        pixels, acuity = self._pixels.view_like(glimpses), self._acuity.view_like(glimpses)
        copies = buffers.allocate_array(pixels.shape), buffers.allocate_array(acuity.shape)
        self._paste_arrays(glimpses, centres, copies)
        return copies

    def compute_coverage(self, centres: Tensor) -> Tensor:
        """Return (height, width): the highest acuity that glimpses at `centres` give each canvas pixel."""
        canvas_indices, window_indices = self._find_overlap(centres)
        acuity = torch.zeros_like(self._acuity.tensor[0, 0])
        acuity.view(-1).scatter_reduce_(
            0, canvas_indices.view(-1), self._window_acuities[window_indices], "amax"
        )
        return acuity

    def _correct_glimpses(self, glimpses: Array, centres: Array) -> Array:
        return glimpses

    def _flatten_glimpses(self, glimpses: Array, centres: Array) -> tuple[Array, tuple[int, ...]]:
        """Return (batch, values), and the index at which each channel starts among those values."""
        batch_size, channels = self._pixels.view_like(glimpses).shape[:2]
        if not len(glimpses) == len(centres) == batch_size:
            raise GlimpseError(
                f"Expected {batch_size} glimpses and centres, got {len(glimpses)} and {len(centres)}."
            )
        values = self._correct_glimpses(glimpses, centres).reshape(batch_size, -1)
        plane_size = math.prod(glimpses.shape[-2:])
        if values.shape[1] - (channels - 1) * plane_size <= self._max_origin:
            raise GlimpseError(
                f"A glimpse of shape {tuple(glimpses.shape[1:])} is smaller than the sensor's window. "
                "To use a canvas, the sensor must implement `origins`."
            )
        return values, tuple(range(0, channels * plane_size, plane_size))

    def _paste_arrays(
        self, glimpses: np.ndarray, centres: np.ndarray, copies: tuple[np.ndarray, np.ndarray] | None
    ) -> None:
        tables = (self._pixels, self._acuity, self._window_acuities, self._window_origins)
        arrays = [table.view_like(glimpses) for table in tables]
        values, plane_starts = self._flatten_glimpses(glimpses, centres)
        _paste_glimpses(
            *arrays, values, plane_starts, centres, *self._corner, self._window_size, self._stride, copies
        )

    def _find_overlap(self, centres: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (batch, 1, block) canvas indices under each window, and their flat indices in it."""
        offsets = self._corner_tensor - centres[:, :2]
        starts = ((self._stride - offsets) // self._stride).clamp_(min=0).clamp_(max=self._max_block_start)
        left, top = offsets.add_(starts, alpha=self._stride).unsqueeze(2).unbind(1)
        x = left.add(self._block_x, alpha=self._stride).clamp_(0, self._window_size - 1)
        y = top.add(self._block_y, alpha=self._stride).clamp_(0, self._window_size - 1)
        if centres.shape[1] > 2:
            y.add_(centres[:, 2:], alpha=self._window_size)
        column, row = starts.view(-1, 2, 1, 1).unbind(1)
        canvas_indices = column.add(row, alpha=self._pixels.tensor.shape[3]) + self._block_offsets
        return canvas_indices, x.unsqueeze(1).add(y.unsqueeze(2), alpha=self._window_size).view(-1)


@njit(nogil=True, error_model="numpy")
def _paste_glimpses(
    pixels: np.ndarray,
    acuity: np.ndarray,
    window_acuities: np.ndarray,
    window_origins: np.ndarray,
    values: np.ndarray,
    plane_starts: tuple[int, ...],
    centres: np.ndarray,
    corner_x: int,
    corner_y: int,
    window_size: int,
    stride: int,
    copies: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """`copies` receive each environment's pixels and seen mask while these are still in the CPU cache."""
    batch_size, _, height, width = pixels.shape
    # As the length of a tuple, the channel count is a compile-time constant.
    channels, level_count, area = len(plane_starts), len(window_acuities) // window_size**2, height * width
    flat_pixels, flat_acuity, flat_values = pixels.ravel(), acuity.ravel(), values.ravel()
    seen_mask, canvas_bytes = flat_acuity if copies is None else copies[1].ravel(), pixels.strides[0]
    for env in range(batch_size):
        left, top = corner_x - centres[env, 0], corner_y - centres[env, 1]
        level = min(max(centres[env, 2], 0), level_count - 1) if centres.shape[1] > 2 else 0
        x_start, x_end = max(0, -((left - 1) // stride)), min(width, (window_size - 2 - left) // stride + 1)
        y_start, y_end = max(0, -((top - 1) // stride)), min(height, (window_size - 2 - top) // stride + 1)
        window_start, glimpse_start = (level * window_size + top) * window_size + left, env * values.shape[1]
        for y in range(y_start, y_end):
            window_row, canvas_row = window_start + y * window_size * stride, env * area + y * width
            for x in range(x_start, x_end):
                window_index, canvas_index = np.uint64(window_row + x * stride), np.uint64(canvas_row + x)
                if window_acuities[window_index] > flat_acuity[canvas_index]:
                    flat_acuity[canvas_index] = window_acuities[window_index]
                    for channel in range(channels):
                        source = glimpse_start + plane_starts[channel] + window_origins[window_index]
                        target = (env * channels + channel) * area + y * width + x
                        flat_pixels[np.uint64(target)] = flat_values[np.uint64(source)]
        if copies is not None:
            pixels_address, copy_address = np.int64(pixels.ctypes.data), np.int64(copies[0].ctypes.data)
            copy_bytes(copy_address + env * canvas_bytes, pixels_address + env * canvas_bytes, canvas_bytes)
            for index in range(np.uint64(area)):
                seen_mask[np.uint64(env * area) + index] = np.floor(
                    flat_acuity[np.uint64(env * area) + index]
                )
