"""The kernels of `surprise`: residuals in the fovea, and their sum over the cells that are newly seen.

A cell is a square of `cell_size` pixels, and all centres are a multiple of `cell_size` apart. `fovea` is a
square bool mask of cells.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from glimpse_gym.backend.arrays import Array, DeviceBuffer, fill_masked, is_numpy_compatible
from glimpse_gym.jit import njit

MAX_TABLE_SIZE = 2**19
"""Patches with fewer values than this in total are stored one after another, which is faster to gather."""


class Patches:
    """The squares of `size` pixels around each pixel of a (channels, height, width) image, zero-padded."""

    def __init__(self, image: Tensor, size: int) -> None:
        image = pad(image, (size // 2, (size - 1) // 2) * 2)
        channels, height, self._pitch = image.shape
        patch_count = (height - size + 1) * self._pitch - size + 1
        self._image = DeviceBuffer(image.clone())
        self._patches = image.as_strided((patch_count, channels, size, size), (1, *image.stride()))
        if self._patches.numel() < MAX_TABLE_SIZE:
            self._patches = self._patches.contiguous()

    def __call__(self, centres: Tensor) -> Tensor:
        """Return the (batch, channels, size, size) patches at (batch, 2) `centres`."""
        x, y = centres.unbind(1)
        return self._patches.index_select(0, torch.add(x, y, alpha=self._pitch))

    def compute_squared_residuals(self, centres: Array, values: Array, scale: float) -> Array:
        """Return `(patches - scale * values) ** 2` for the patches at `centres`."""
        if isinstance(values, np.ndarray):
            return _square_residuals(self._image.view_like(values), centres, values, scale)
        return self(centres).sub_(values, alpha=scale).square_()


@njit(nogil=True)
def _square_residuals(image: np.ndarray, centres: np.ndarray, values: np.ndarray, scale: float) -> np.ndarray:
    out = np.empty(values.shape, np.float32)
    max_left, max_top = (
        np.uint64(image.shape[2] - values.shape[3]),
        np.uint64(image.shape[1] - values.shape[2]),
    )
    for env in range(len(values)):
        left, top = np.uint64(centres[env, 0]), np.uint64(centres[env, 1])
        if left > max_left or top > max_top:
            raise IndexError("Expected a centre inside the frame.")
        for channel in range(values.shape[1]):
            for y in range(np.uint64(values.shape[2])):
                for x in range(np.uint64(values.shape[3])):
                    residual = (
                        image[channel, top + y, left + x] - np.float32(scale) * values[env, channel, y, x]
                    )
                    out[env, channel, y, x] = residual * residual
    return out


class PathNovelty:
    """Compares the current centre with all earlier ones. Its memory does not depend on the scene size."""

    def __init__(self, fovea: Tensor, cell_size: int) -> None:
        size, self._cell_size, self._fovea = len(fovea), cell_size, fovea
        # The patch at `size + offset` is the overlap of the fovea with a copy that is shifted by `offset`.
        self._overlaps = Patches(pad(fovea.short(), (size - size // 2, size // 2 + 1) * 2).unsqueeze(0), size)
        if is_numpy_compatible(fovea):
            # The complement is flat and padded, so that one vectorised loop can apply any shift of it.
            mask = fovea.numpy().astype(np.float32, "C")
            complement = np.pad(1 - mask.ravel(), mask.size + size, constant_values=1)
            self._tables = mask, complement, np.arange(mask.size, dtype=np.int32) % size

    def reset(self, centres: Array, env_mask: Array | None) -> None:
        """Do nothing, since the path holds the history."""

    def __call__(self, values: Array, path: Array, centres: Array, env_slice: slice) -> Array:
        """Sum (batch, n, size, size) `values` to (batch,). The `path` includes `centres`."""
        if isinstance(values, np.ndarray):
            return _sum_off_path(values, path, centres, *self._tables, self._cell_size)
        size = len(self._fovea)
        offsets = ((centres - path) // self._cell_size + size).clamp_(0, 2 * size).view(-1, 2)
        visit_counts = self._overlaps(offsets).view(len(path), -1, 1, size, size).sum(0, dtype=torch.int16)
        return (values * ((visit_counts == 1) & self._fovea)).sum((1, 2, 3))


@njit(nogil=True, fastmath={"reassoc"}, error_model="numpy")
def _sum_off_path(
    values: np.ndarray,
    path: np.ndarray,
    centres: np.ndarray,
    fovea: np.ndarray,
    complement: np.ndarray,
    columns: np.ndarray,
    cell_size: int,
) -> np.ndarray:
    size, sums, is_new = len(fovea), np.zeros(len(values), np.float32), np.empty(fovea.size, np.float32)
    flat_values, flat_fovea, padding = (
        values.reshape(len(values), -1, fovea.size),
        fovea.ravel(),
        fovea.size + size,
    )
    for env in range(len(values)):
        for cell in range(len(is_new)):
            is_new[cell] = flat_fovea[cell]
        visit_count = 0
        for step in range(len(path)):
            x, y = centres[env, 0] - path[step, env, 0], centres[env, 1] - path[step, env, 1]
            visit_count += x == y == 0
            if max(abs(x), abs(y)) < size * cell_size and (x or y):
                x, y = (x // cell_size, y // cell_size) if cell_size > 1 else (x, y)
                start, low, high = padding + y * size + x, np.int32(-x), np.int32(size - x)
                for cell in range(len(is_new)):
                    uncovered = complement[np.uint64(start + cell)]
                    is_new[cell] *= (
                        uncovered if (columns[cell] >= low) & (columns[cell] < high) else np.float32(1)
                    )
        total = np.float32(0)
        for plane in range(flat_values.shape[1] * (visit_count == 1)):
            for cell in range(len(is_new)):
                total += flat_values[env, plane, cell] * is_new[cell]
        sums[env] = total
    return sums


class MaskNovelty:
    """Keeps a mask of the unseen cells of each scene. Its time does not depend on the episode length."""

    def __init__(self, fovea: Tensor, cell_size: int, cell_counts: tuple[int, int], batch_size: int) -> None:
        size, device = len(fovea), fovea.device
        height, width = (count + size for count in cell_counts)
        self._cell_size, self._fovea = cell_size, DeviceBuffer(fovea.contiguous().clone())
        self._unseen = DeviceBuffer(torch.ones(batch_size, height, width, dtype=torch.bool, device=device))
        offsets = torch.arange(size, device=device)
        self._window_offsets = (offsets.unsqueeze(1) * width + offsets).flatten()
        self._no_values = DeviceBuffer(torch.zeros(batch_size, 0, size, size, device=device))

    def reset(self, centres: Array, env_mask: Array | None) -> None:
        fill_masked(self._unseen.view_like(centres), True, env_mask)
        # Marking the current centre as seen again leaves the other environments unchanged.
        self(self._no_values.view_like(centres), centres[None], centres, slice(None))

    def __call__(self, values: Array, path: Array, centres: Array, env_slice: slice) -> Array:
        """Like `PathNovelty`, for the environments in `env_slice`. It marks the fovea as seen."""
        unseen, fovea = self._unseen.view_like(values)[env_slice], self._fovea.view_like(values)
        if isinstance(values, np.ndarray):
            return _sum_unseen(values, unseen, centres, fovea, self._cell_size)
        x, y = (centres // self._cell_size).unsqueeze(2).unbind(1)
        cells = torch.add(x, y, alpha=unseen.shape[2]) + self._window_offsets
        was_unseen = unseen.flatten(1).gather(1, cells).view(-1, 1, *fovea.shape)
        unseen.flatten(1).scatter_(1, cells, (was_unseen > fovea).flatten(1))
        return values.mul_(was_unseen & fovea).sum((1, 2, 3))


@njit(nogil=True, fastmath={"reassoc"}, error_model="numpy")
def _sum_unseen(
    values: np.ndarray, unseen: np.ndarray, centres: np.ndarray, fovea: np.ndarray, cell_size: int
) -> np.ndarray:
    size, sums, is_new = len(fovea), np.zeros(len(values), np.float32), np.empty(fovea.shape, np.bool_)
    flat_values, weights = values.reshape(*values.shape[:2], fovea.size), is_new.ravel()
    for env in range(len(values)):
        left, top = np.uint64(centres[env, 0] // cell_size), np.uint64(centres[env, 1] // cell_size)
        if left > np.uint64(unseen.shape[2] - size) or top > np.uint64(unseen.shape[1] - size):
            raise IndexError("Expected a centre inside the frame.")
        for y in range(np.uint64(size)):
            for x in range(np.uint64(size)):
                is_new[y, x] = unseen[env, top + y, left + x] & fovea[y, x]
                unseen[env, top + y, left + x] ^= is_new[y, x]
        total = np.float32(0)
        for plane in range(flat_values.shape[1]):
            for cell in range(len(weights)):
                total += flat_values[env, plane, cell] * np.float32(weights[cell])
        sums[env] = total
    return sums
