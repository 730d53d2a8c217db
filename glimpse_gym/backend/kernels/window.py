"""Extracting and pooling square windows of images, at a cost that does not depend on the image size."""

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.backend import buffers
from glimpse_gym.backend.arrays import Array, DeviceBuffer, is_numpy_compatible
from glimpse_gym.backend.kernels.gather import RunGather
from glimpse_gym.backend.kernels.intrinsics import copy_bytes
from glimpse_gym.jit import njit


class WindowPooling:
    """Extracts squares of `size`, 2 `size`, 4 `size`... pixels around a centre, each averaged down to `size`.

    Torch gathers the widest square, shifted to fit the image. It then sums rows and multiplies the columns by
    a banded matrix, which shifts the square back and pools it. The sums are integers, so all devices give
    identical results. Pixels outside the image count as 0.

    Args:
        image_shape: Channels, height and width of the uint8 images.
        size: The side of the smallest square and of each result, in pixels.
        scales: The number of squares.
        inside: Whether the smallest square always lies inside the image.
        device: The device of the images.
    """

    def __init__(
        self, image_shape: tuple[int, int, int], size: int, scales: int, inside: bool, device: torch.device
    ) -> None:
        channels, height, width = image_shape
        self._size, self._span = size, size << (scales - 1)
        self._is_crop = inside and scales == 1
        self._height, self._width = block_shape = min(self._span, height), min(self._span, width)
        shift, divisor = (size // 2, 255) if self._is_crop else (0, 1)
        left, top = torch.arange(width) - shift, torch.arange(height) - shift
        self._gather = RunGather.for_blocks(image_shape, block_shape, left, top, device, divisor)
        if self._is_crop:
            return
        self._divisors = DeviceBuffer(
            (255 * 4.0 ** torch.arange(scales, device=device)).repeat_interleave(channels)
        )
        self._max_corner = torch.tensor([width - self._width, height - self._height], device=device)

        # Each output row is the sum of one embedding bag of input rows, which are relative to the centre.
        row_offsets = [torch.arange(size << scale) - (size << scale) // 2 for scale in range(scales)]
        self._row_offsets = torch.cat([rows.repeat(channels) for rows in row_offsets]).to(device)
        plane_starts = torch.arange(channels) * self._height
        self._plane_starts = torch.cat(
            [plane_starts.repeat_interleave(len(rows)) for rows in row_offsets]
        ).to(device)
        bag_sizes = (2 ** torch.arange(scales)).repeat_interleave(channels * size)
        self._bag_starts = (bag_sizes.cumsum(0) - bag_sizes).to(device)

        # Row `span + d` of a scale's band selects the output column of the pixel d from the centre.
        distances = torch.arange(-self._span, self._span + 1)
        out_columns = torch.stack([(distances - rows[0]) >> scale for scale, rows in enumerate(row_offsets)])
        self._bands = (out_columns.view(-1, 1) == torch.arange(size)).float().to(device)
        band_centres = torch.arange(scales).unsqueeze(1) * len(distances) + self._span
        self._band_rows = (band_centres + torch.arange(self._width)).flatten().to(device)

    def __call__(self, images: Array, image_indices: Array, centres: Array) -> Array:
        """Return (batch, scales * channels, size, size) in [0, 1]. NumPy `images` must be contiguous."""
        if not isinstance(images, np.ndarray):
            images = images.contiguous()
        if self._is_crop:
            return self._gather(images, image_indices, centres)
        if isinstance(images, np.ndarray):
            divisors = self._divisors.view_like(images)
            out = buffers.allocate_array((len(centres), len(divisors), self._size, self._size))
            _pool_windows(images, image_indices, centres, divisors, out)
            return out
        if is_numpy_compatible(images) and images.dtype == torch.uint8:
            return torch.from_numpy(self(images.numpy(), image_indices.numpy(), centres.numpy()))
        return self._pool_tensors(images, image_indices, centres)

    def _pool_tensors(self, images: Tensor, image_indices: Tensor, centres: Tensor) -> Tensor:
        batch_size = len(centres)
        corners = (centres - self._span // 2).clamp_(min=0).clamp_(max=self._max_corner)
        pixels = self._gather(images, image_indices, corners).view(-1, self._width)
        x, y = (centres - corners).unsqueeze(2).unbind(1)
        env_indices = torch.arange(batch_size, device=centres.device).unsqueeze(1)

        unclamped_rows = y + self._row_offsets
        rows = unclamped_rows.clamp(0, self._height - 1)
        is_inside = (rows == unclamped_rows).view(-1).float()
        rows = rows.add_(self._plane_starts).add_(env_indices, alpha=len(pixels) // batch_size).view(-1)
        bag_starts = self._bag_starts.add(env_indices, alpha=len(self._row_offsets)).view(-1)
        row_sums = torch.embedding_bag(pixels, rows, bag_starts, per_sample_weights=is_inside)[0]

        bands = self._bands.index_select(0, (self._band_rows - x).view(-1)).view(-1, self._width, self._size)
        row_sums = row_sums.view(len(bands), -1, self._width)
        # Passing `out` keeps a caller's autocast from rounding the sums.
        sums = torch.bmm(row_sums, bands, out=row_sums.new_empty(*row_sums.shape[:2], self._size))
        return sums.view(batch_size, -1, self._size, self._size).div_(self._divisors.tensor.view(-1, 1, 1))


@njit(nogil=True, error_model="numpy")
def _pool_windows(
    images: np.ndarray,
    image_indices: np.ndarray,
    centres: np.ndarray,
    plane_divisors: np.ndarray,
    out: np.ndarray,
) -> None:
    """Downsample the widest square repeatedly. Each scale is the downsampled centre of the previous level."""
    (image_count, channels, height, width), size = images.shape, out.shape[2]
    scales, flat_out, divisors = (
        len(plane_divisors) // channels,
        out.reshape(-1),
        plane_divisors.repeat(size * size),
    )
    span = size << (scales - 1)
    square, levels = np.empty(span * span, np.uint8), np.empty(span * span // 3, np.int32)
    images_address, square_address = np.int64(images.ctypes.data), np.int64(square.ctypes.data)
    sums = np.empty(len(divisors), np.int32)
    for env in range(len(out)):
        if len(image_indices) != len(out) or not 0 <= image_indices[env] < image_count:
            raise IndexError("Expected one valid scene index for each centre.")
        left, top = centres[env, 0] - span // 2, centres[env, 1] - span // 2
        x_start, x_end = max(0, -left), min(span, width - left)
        square[:] = 0
        for channel in range(channels):
            corner = (
                images_address + ((image_indices[env] * channels + channel) * height + top) * width + left
            )
            for y in range(max(0, -top), min(span, height - top) * (x_end > x_start)):
                copy_bytes(square_address + y * span + x_start, corner + y * width + x_start, x_end - x_start)
            for y in range(size):
                source, target = (span // 2 - size // 2) * (span + 1) + y * span, (channel * size + y) * size
                for x in range(np.uint64(size)):
                    sums[np.uint64(target) + x] = square[np.uint64(source) + x]
            level_start = 0
            for scale in range(1, scales):
                pitch, target = span >> (scale - 1), (scale * channels + channel) * size * size
                centre_start, next_size = (pitch // 2 - size) * (pitch + 1), pitch // 2 * (scale + 1 < scales)
                if scale == 1:  # `square` is uint8 and `levels` is int32, so each needs its own call
                    _sum_2x2(square, centre_start, pitch, sums, target, size)
                    _sum_2x2(square, 0, pitch, levels, 0, next_size)
                else:
                    _sum_2x2(levels, level_start + centre_start, pitch, sums, target, size)
                    _sum_2x2(levels, level_start, pitch, levels, level_start + pitch * pitch, next_size)
                    level_start += pitch * pitch
        for index in range(np.uint64(len(sums))):
            flat_out[np.uint64(env * len(sums)) + index] = np.float32(sums[index]) / divisors[index]


@njit(inline="always")
def _sum_2x2(source: np.ndarray, start: int, pitch: int, out: np.ndarray, out_start: int, size: int) -> None:
    """Write `size` x `size` sums of 2x2 blocks. The rows of the flat `source` are `pitch` values apart."""
    for y in range(size):
        upper, lower = np.uint64(start + 2 * y * pitch), np.uint64(start + (2 * y + 1) * pitch)
        for x in range(np.uint64(size)):
            even, odd = x + x, x + x + np.uint64(1)
            out[np.uint64(out_start + y * size) + x] = (
                source[upper + even] + source[upper + odd] + source[lower + even] + source[lower + odd]
            )
