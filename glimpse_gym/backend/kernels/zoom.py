"""The decrease in the squared error of a scene's prediction that one zoom glimpse causes.

A residual is a scene's pixel minus the mean image's. A pixel of a glimpse at level n gives the mean residual
of a block of 2^n x 2^n scene pixels. Each pixel's residual is predicted by the block of the first glimpse
that covers it at the lowest level, or by 0 if none does. Blocks of different glimpses need not be aligned.
"""

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.backend.arrays import Array, DeviceBuffer
from glimpse_gym.jit import njit


class ZoomErrors:
    """The kernel for glimpses of `size` pixels at one of `level_count` levels, given the `mean_image`."""

    def __init__(self, mean_image: Tensor, size: int, level_count: int) -> None:
        self._mean_image, self._size, self._level_count = DeviceBuffer(mean_image), size, level_count
        self._offsets = torch.arange(size << (level_count - 1), device=mean_image.device)

    def __call__(
        self, images: Array, image_indices: Array, blocks: Array, path: Array, steps: Array
    ) -> Array:
        """Return (batch,) the decrease in the sum of squared errors from the glimpses at `steps`.

        Args:
            images: (images, channels, height, width) uint8.
            image_indices: (batch,) indices into `images`.
            blocks: (batch, steps + 1, channels, size, size) the mean residuals of every glimpse so far.
            path: (steps + 1, batch, 3) the centres of those glimpses.
            steps: (batch,) the index of the latest one.
        """
        mean_image = self._mean_image.view_like(steps)
        if isinstance(images, np.ndarray):
            return _sum_decreases(images, image_indices, mean_image, blocks, path, steps, self._level_count)
        size, env_indices = self._size, torch.arange(len(steps), device=steps.device)
        levels = path[..., 2].clamp(min=0)
        corners = path[..., :2] - (size << levels).unsqueeze(2) // 2
        # The pixels of the widest window that starts at the current corner: (batch, 2, span) x and y.
        pixels = corners[steps, env_indices].unsqueeze(2) + self._offsets
        block_indices = (pixels - corners.unsqueeze(3)) >> levels[:, :, None, None]
        is_covered = (block_indices >= 0) & (block_indices < size)
        is_inside = torch.stack([pixels[:, 0] < images.shape[3], pixels[:, 1] < images.shape[2]], 1)
        is_inside &= (pixels >= 0) & is_covered[steps, env_indices]

        # The glimpse that predicts a pixel has the lowest rank. `no_rank` means that there is none.
        times, no_rank = (
            torch.arange(len(path), device=steps.device).unsqueeze(1),
            self._level_count * len(path),
        )
        ranks = (levels * len(path) + times).where(times < steps, no_rank).int()
        x_ranks, y_ranks = ranks[:, :, None, None].where(is_covered, no_rank).unbind(2)
        rank = y_ranks.unsqueeze(3).maximum(x_ranks.unsqueeze(2)).amin(0).long()
        is_sharper = rank // len(path) > levels[steps, env_indices].view(-1, 1, 1)
        is_sharper &= is_inside[:, 1].unsqueeze(2) & is_inside[:, 0].unsqueeze(1)

        def read_blocks(step: Tensor) -> Tensor:
            columns = block_indices[:, :, 0].transpose(0, 1).gather(1, step)
            rows = block_indices[:, :, 1].permute(1, 2, 0).gather(2, step)
            return blocks[
                env_indices.view(-1, 1, 1), step, :, rows.clamp(0, size - 1), columns.clamp(0, size - 1)
            ]

        x, y = pixels.where(is_inside, 0).unbind(1)
        x, y = x.unsqueeze(1), y.unsqueeze(2)
        residuals = images[image_indices.view(-1, 1, 1), :, y, x] / 255 - mean_image.permute(1, 2, 0)[y, x]
        old = read_blocks(rank % len(path)).where((rank < no_rank).unsqueeze(3), 0)
        new = read_blocks(steps.view(-1, 1, 1).expand_as(rank))
        return ((new - old) * (2 * residuals - new - old)).sum(3).where(is_sharper, 0).sum((1, 2))


@njit(nogil=True, fastmath={"reassoc"}, error_model="numpy")
def _sum_decreases(
    images: np.ndarray,
    image_indices: np.ndarray,
    mean_image: np.ndarray,
    blocks: np.ndarray,
    path: np.ndarray,
    steps: np.ndarray,
    level_count: int,
) -> np.ndarray:
    """Cut the window into rectangles in which both predictions are constant.

    Let d be a rectangle's new prediction minus its old one, and e the sum of its errors under the new one.
    The decrease is the sum of area * d^2 + 2 d e. The e of a block's rectangles sum to 0, so the second
    term needs pixels only where d differs from that of the block's first rectangle.
    """
    (_, channels, height, width), size = images.shape, blocks.shape[3]
    span, sums, values = size << (level_count - 1), np.zeros(len(steps), np.float32), blocks.reshape(-1)
    edges, segments = np.empty((2, span + 1), np.int64), np.empty((2, span + 1), np.int64)
    windows, ranks = np.empty((len(path), 4), np.int64), np.empty(span * span, np.int32)
    differences, widths = np.empty(channels * span * span, np.float32), np.empty(span, np.float32)
    split_columns = np.empty(span, np.int64)
    for env in range(len(steps)):
        # Each row of `windows` is left, top, level and time. The last is the new glimpse.
        count = _list_overlapping_windows(path, env, steps[env], size, windows)
        left, top, level = windows[count - 1, 0], windows[count - 1, 1], windows[count - 1, 2]
        column_count = _cut_axis(windows, count, 0, size, width, edges, segments)
        row_count = _cut_axis(windows, count, 1, size, height, edges, segments)
        cell_count = row_count * column_count
        differences[: channels * cell_count] = 0
        for column in range(column_count):
            widths[column] = edges[0, column + 1] - edges[0, column]

        # The window that predicts a rectangle has the lowest rank. By default the mean image does.
        ranks[:cell_count] = (level_count << 16) + count - 1
        for index in range(count - 1):
            extent, rank = size << windows[index, 2], np.int32((windows[index, 2] << 16) + index)
            x, y, window = windows[index, 0] - left, windows[index, 1] - top, size << level
            x_start, x_end = segments[0, min(max(x, 0), window)], segments[0, min(max(x + extent, 0), window)]
            y_start, y_end = segments[1, min(max(y, 0), window)], segments[1, min(max(y + extent, 0), window)]
            for row_start in range(y_start * column_count, y_end * column_count, column_count):
                for cell in range(np.uint64(row_start + x_start), np.uint64(row_start + x_end)):
                    ranks[cell] = min(ranks[cell], rank)

        total, env_start, plane_size = 0.0, env * blocks.shape[1] * channels, size * size
        for row in range(row_count):
            y, row_start, run_start = edges[1, row], row * column_count, 0
            new = ((env_start + steps[env] * channels) * size + ((y - top) >> level)) * size
            for run_end in range(1, column_count + 1):  # a run of rectangles has one old window
                rank = ranks[row_start + run_start]
                if run_end < column_count and ranks[row_start + run_end] == rank:
                    continue
                old_level, index = rank >> 16, rank & 0xFFFF
                old_left, old_row = windows[index, 0], (y - windows[index, 1]) >> old_level
                old = ((env_start + windows[index, 3] * channels) * size + old_row) * size
                has_old = np.float32(old_level < level_count)
                for channel in range(channels if old_level > level else 0):
                    run_total, start = np.float32(0), np.uint64(channel * cell_count + row_start)
                    for segment in range(np.uint64(run_start), np.uint64(run_end)):
                        x = edges[0, segment]
                        difference = values[np.uint64(new + channel * plane_size + ((x - left) >> level))]
                        old_index = old + channel * plane_size + ((x - old_left) >> old_level)
                        difference -= has_old * values[np.uint64(old_index)]
                        differences[start + segment] = difference
                        run_total += widths[segment] * difference * difference
                    total += run_total * (edges[1, row + 1] - y)
                run_start = run_end

        # Only rectangles that do not start a block, in their row or in their column, can have a second term.
        split_count = 0
        for column in range(column_count):
            split_columns[split_count] = column
            split_count += segments[0, (edges[0, column] - left) >> level << level] != column
        for row in range(row_count):
            y, y_end = edges[1, row], edges[1, row + 1]
            first_row = segments[1, (y - top) >> level << level]
            for position in range(split_count if first_row == row else column_count):
                column = split_columns[position] if first_row == row else position
                x, x_end = edges[0, column], edges[0, column + 1]
                first_cell = first_row * column_count + segments[0, (x - left) >> level << level]
                for channel in range(channels):
                    change = differences[channel * cell_count + row * column_count + column]
                    change -= differences[channel * cell_count + first_cell]
                    if change != 0:
                        error = _sum_residuals(
                            images[image_indices[env]], mean_image, channel, x, x_end, y, y_end
                        )
                        mean = blocks[env, steps[env], channel, (y - top) >> level, (x - left) >> level]
                        total += 2 * change * (error - mean * (x_end - x) * (y_end - y))
        sums[env] = total
    return sums


@njit(inline="always")
def _list_overlapping_windows(path: np.ndarray, env: int, step: int, size: int, windows: np.ndarray) -> int:
    """Write the windows up to `step` that overlap the one at `step` to `windows`, and return their count."""
    count, extent = 0, size << path[step, env, 2]
    left, top = path[step, env, 0] - extent // 2, path[step, env, 1] - extent // 2
    for time in range(step + 1):
        level = path[time, env, 2]
        x, y = path[time, env, 0] - (size << level) // 2, path[time, env, 1] - (size << level) // 2
        if -(size << level) < x - left < extent and -(size << level) < y - top < extent:
            windows[count, 0], windows[count, 1], windows[count, 2], windows[count, 3] = x, y, level, time
            count += 1
    return count


@njit(inline="always")
def _cut_axis(
    windows: np.ndarray,
    count: int,
    axis: int,
    size: int,
    extent: int,
    edges: np.ndarray,
    segments: np.ndarray,
) -> int:
    """Cut the last window's part of `range(extent)` wherever a prediction changes. Return the segment count.

    `edges[axis]` receives the segments' bounds, and `segments[axis]` the index of the first segment that
    starts at or after each offset in the window.
    """
    start, level = windows[count - 1, axis], windows[count - 1, 2]
    window = size << level
    for offset in range(np.uint64(window + 1)):
        segments[axis, offset] = 0
    for index in range(count):
        # Inside an earlier window of this level or lower, no prediction changes.
        other_level, other_start = windows[index, 2], windows[index, axis] - start
        spacing = (1 if other_level > level or index == count - 1 else size) << other_level
        for cut in range(other_start, other_start + (size << other_level) + 1, spacing):
            if 0 <= cut <= window:
                segments[axis, np.uint64(cut)] = 1
    low, high, segment_count = max(0, -start), min(window, extent - start), 0
    for position in range(window + 1):
        is_edge = (position == low) | ((low < position < high) & (segments[axis, np.uint64(position)] != 0))
        segments[axis, np.uint64(position)] = segment_count
        edges[axis, np.uint64(segment_count)] = start + position
        segment_count += is_edge
    edges[axis, segment_count] = start + high
    return segment_count


@njit(inline="always")
def _sum_residuals(
    image: np.ndarray, mean_image: np.ndarray, channel: int, left: int, right: int, top: int, bottom: int
) -> np.float32:
    total = np.float32(0)
    for y in range(np.uint64(top), np.uint64(bottom)):
        for x in range(np.uint64(left), np.uint64(right)):
            total += np.float32(image[channel, y, x]) * np.float32(1 / 255) - mean_image[channel, y, x]
    return total
