"""The action spaces, and the conversion between actions and glimpse centres."""

import reprlib
from typing import Any, Generic, NamedTuple

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from glimpse_gym.backend import (
    Array,
    DeviceBuffer,
    get_namespace,
    has_integer_dtype,
    to_float32,
    to_int64,
    to_numpy,
)
from glimpse_gym.core.grid import Grid
from glimpse_gym.data import FRAME
from glimpse_gym.errors import GlimpseError
from glimpse_gym.sensors import Projection, get_pixel, get_source_size, get_zoom_level

DURATION_COUNT, DURATION_STEP_MS = 40, 50
"""Duration index k stands for 50 (k + 1) ms."""
DEFAULT_DURATION_MS = 250.0

NEIGHBOUR_OFFSETS = [(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y]
NO_ANSWER, OTHER_ANSWER = -(2**20), -(2**21)
"""Sentinels for no answer, and for a text that is not among the known answers. They are outside every action
space, so a rollout removes them before it steps."""


class Move(NamedTuple, Generic[Array]):
    """A decoded batch of actions. Components that the action space lacks are None."""

    centre: Array
    fixation: Array | None = None
    """(batch, 3) x and y in the 320x240 frame of the metrics, and the duration in ms."""
    stop: Array | None = None
    answer: Array | None = None


class Actions:
    """An action space. An action has a position, and optionally a duration, a stop, a level and an answer.

    Discrete components: the grid point (with one more value for stop), the duration index, the level, the
    answer. Continuous components, each in [-1, 1]: x, y, the duration (50 to 2,000 ms), stop (if above 0),
    the level, the answer. With a box sensor they are in [0, 1] instead: left, top, right, bottom, stop (if
    above 0.5), the answer.

    Args:
        grid: The positions.
        continuous: Whether the space is a `Box`.
        timed: Whether actions are fixations. They then have a duration, unless they are rectangles.
        stops: Whether an action can end the episode.
        answers: The number of answers, or 0 if actions have none.
        neighbours: Whether a discrete position is one of the eight neighbours of the current one.
        snap: Whether a continuous position is rounded to the grid.
    """

    def __init__(
        self,
        grid: Grid,
        *,
        continuous: bool,
        timed: bool = False,
        stops: bool = False,
        answers: int = 0,
        neighbours: bool = False,
        snap: bool = False,
    ) -> None:
        self.frame, self.grid, self.answers, self.stops = grid.frame, grid, answers, stops
        self.continuous, self.neighbours, self._snap = continuous, neighbours, snap
        self.has_rectangles = continuous and grid.projection is not None and grid.projection.is_resized
        self.has_fixations, self.timed = timed, timed and not self.has_rectangles
        self.source_sizes: Tensor | None = None
        """(batch, 2) the sizes of the scenes of a batch of `Episodes`, if centres carry a box."""
        self._has_levels, device = grid.levels > 1, grid.frame.device
        # The extra point belongs to the stop action, and is never sensed.
        self._points = DeviceBuffer(torch.cat([grid.points, grid.points[:1]]))
        self._neighbour_offsets = DeviceBuffer(torch.tensor(NEIGHBOUR_OFFSETS, device=device))
        self._stop_index = len(NEIGHBOUR_OFFSETS) if neighbours else len(grid.points)
        components = ((DURATION_COUNT, timed), (grid.levels, self._has_levels), (answers, answers > 0))
        sizes = [self._stop_index + stops, *(size for size, is_present in components if is_present)]
        if self.has_rectangles:
            self.space: spaces.Space = spaces.Box(0, 1, (4 + stops + (answers > 0),), np.float32)
            bounds = torch.tensor([[0.0], [1.0]], device=device)
        elif continuous:
            self.space = spaces.Box(-1, 1, (len(sizes) + 1 + stops,), np.float32)
            bounds = torch.tensor([[-1.0], [1.0]], device=device)
        else:
            self.space = spaces.Discrete(sizes[0]) if len(sizes) == 1 else spaces.MultiDiscrete(sizes)
            bounds = torch.tensor([[1] * len(sizes), sizes], device=device) - 1
        self._low, self._high = map(DeviceBuffer, bounds)
        self.shape = self.space.shape or ()

    def convert_batch(self, action: object, batch_size: int) -> np.ndarray | Tensor:
        """Check the shape and dtype of a batch of actions, and convert it to float32 or int64.

        A tensor stays a tensor and moves to the device. The values are not checked.
        """
        batch: Any = (
            action.detach().to(self.frame.device) if isinstance(action, Tensor) else self._to_array(action)
        )
        if batch.shape != (batch_size, *self.shape):
            raise GlimpseError(
                f"{batch_size} actions in {self.space} must have shape {(batch_size, *self.shape)}, "
                f"got {tuple(batch.shape)}."
            )
        if not (self.continuous or has_integer_dtype(batch)):
            raise GlimpseError(f"Actions in {self.space} must be integers, got {batch.dtype}.")
        return to_float32(batch) if self.continuous else to_int64(batch)

    def convert_single(self, action: object) -> np.ndarray:
        """Check the shape of a single action, and return it as a batch of one."""
        array = self._to_array(to_numpy(action))
        if array.shape != self.shape:
            raise GlimpseError(f"An action in {self.space} must have shape {self.shape}, got {array.shape}.")
        return array[None]

    def _to_array(self, action: object) -> np.ndarray:
        try:
            array = np.array(action)
        except TypeError, ValueError:
            array = np.array(None)
        if array.dtype.kind not in "iufb":
            raise GlimpseError(f"An action must be numbers in {self.space}, got {reprlib.repr(action)}.")
        return array

    def clamp_actions(self, action: Array) -> Array:
        """Return the nearest actions in the space, with NaN as 0. An action is valid if it is unchanged."""
        if self.continuous:
            action = get_namespace(action).where(action == action, action, 0)
        return action.clip(self._low.view_like(action), self._high.view_like(action))

    def decode(self, action: Array, current_centre: Array) -> Move[Array]:
        """Decode a batch of valid actions, given the centres of the current glimpses."""
        if self.grid.projection is not None:
            return self._decode_boxed(action, current_centre, self.grid.projection)
        if self.continuous:
            return self._decode_continuous(action)
        return self._decode_discrete(action, current_centre)

    def _decode_discrete(self, action: Array, current_centre: Array) -> Move[Array]:
        columns: list[Array] = _split_columns(action) if self.shape else [action]
        position, extras = columns[0], columns[1:]
        stop = position == self._stop_index if self.stops else None
        if self.neighbours:
            offset = self._neighbour_offsets[position % len(NEIGHBOUR_OFFSETS)]
            position = self._find_neighbour(self.grid.nearest(current_centre), offset)
        point = self._points[position]
        fixation = self._make_fixation(point, (extras[0] + 1) * DURATION_STEP_MS) if self.timed else None
        centre = self.grid.at_level(point, extras[self.timed]) if self._has_levels else point
        return Move(centre, fixation, stop, extras[-1] if self.answers else None)

    def _decode_continuous(self, action: Array) -> Move[Array]:
        point, extras = (
            self.grid.clamp_centres(self.frame.centre(action[:, :2])),
            iter(_split_columns(action)[2:]),
        )
        if self._snap:
            point = self._points[self.grid.nearest(point)]
        fixation = None
        if self.timed:
            duration = DURATION_STEP_MS * (1 + (next(extras) + 1) * ((DURATION_COUNT - 1) / 2))
            fixation = self._make_fixation(point, duration.round())
        stop = next(extras) > 0 if self.stops else None
        centre = (
            self.grid.at_level(point, _to_bin(next(extras), self.grid.levels)) if self._has_levels else point
        )
        return Move(centre, fixation, stop, _to_bin(next(extras), self.answers) if self.answers else None)

    def _decode_boxed(self, action: Array, current_centre: Array, projection: Projection) -> Move[Array]:
        """Decode to centres that carry a box. A continuous position keeps the precision of the source."""
        sizes = get_source_size(current_centre)
        if self.has_rectangles:
            stop = action[:, 4] > 0.5 if self.stops else None
            answer = _to_bin(2 * action[:, -1] - 1, self.answers) if self.answers else None
            move = Move(projection.locate_rectangles(action, sizes), None, stop, answer)
        elif self.continuous:
            move = self._decode_continuous(action)
            points = to_int64(((action[:, :2] + 1) / 2 * to_float32(sizes)).round())
            move = move._replace(centre=projection.locate_points(points, get_zoom_level(move.centre), sizes))
        else:
            move = self._decode_discrete(action, current_centre)
            move = move._replace(centre=projection.locate(move.centre, sizes))
        if not self.has_fixations:
            return move
        duration = (
            0 * move.centre[:, 0] + DEFAULT_DURATION_MS if move.fixation is None else move.fixation[:, 2]
        )
        return move._replace(fixation=self._make_fixation(get_pixel(move.centre), duration))

    def _make_fixation(self, point: Array, duration: Array) -> Array:
        if self.frame.width != FRAME[0]:
            point = (2 * point + 1) * FRAME[0] // (2 * self.frame.width)
        return to_float32(get_namespace(point).concatenate([point, duration[:, None]], 1))

    def encode(
        self,
        position: Tensor,
        duration: Tensor | float = DEFAULT_DURATION_MS,
        stop: Tensor | bool = False,
        answer: Tensor | int = NO_ANSWER,
    ) -> Tensor:
        """Return the actions for (batch,) grid positions and `duration` ms. Absent components are ignored."""
        zeros = torch.zeros_like(position)
        duration_index = ((zeros + duration) / DURATION_STEP_MS - 1).clamp(0, DURATION_COUNT - 1)
        stop_mask, answer = (zeros + stop).bool(), zeros + answer
        level, point = position // len(self.grid.points), position % len(self.grid.points)
        if self.has_rectangles:
            columns = list(self.compute_rectangles(self.grid.centres[position]).unbind(1))
            answer_value = (_from_bin(answer, self.answers or 1) + 1) / 2
            components = [
                (stop_mask.float(), self.stops),
                (answer_value.where(answer > NO_ANSWER, answer), self.answers > 0),
            ]
        elif self.continuous:
            columns = list(self.frame.location(self.grid.points[point]).clamp(-1, 1).unbind(1))
            components = [
                ((duration_index * (2 / (DURATION_COUNT - 1)) - 1).clamp(-1, 1), self.timed),
                (stop_mask * 2.0 - 1, self.stops),
                (_from_bin(level, self.grid.levels), self._has_levels),
                (_from_bin(answer, self.answers or 1).where(answer > NO_ANSWER, answer), self.answers > 0),
            ]
        else:
            point = point if self._has_levels else position  # a position outside the grid stays invalid
            columns = [point.masked_fill(stop_mask, self._stop_index) if self.stops else point]
            components = [
                (duration_index.round().long(), self.timed),
                (level, self._has_levels),
                (answer, self.answers > 0),
            ]
        columns += [column for column, is_present in components if is_present]
        return torch.stack(columns, 1) if self.shape else columns[0]

    def compute_rectangles(self, centres: Tensor) -> Tensor:
        """Return the (batch, 4) windows around centres of the frame, as fractions of their scenes."""
        if self.grid.projection is None or self.source_sizes is None:
            raise GlimpseError("A window depends on the size of its scene, so use episodes.actions.")
        centres = self.grid.projection.locate(centres, self.source_sizes)
        return self.grid.projection.describe_centres(centres)["box"]

    def select_best(self, scores: Tensor, current_centre: Tensor) -> Tensor:
        """Return the `position` for `encode` that reaches the highest of the (batch, positions) `scores`."""
        if self.neighbours:
            position = self.grid.nearest(current_centre)[:, None]
            scores = scores.gather(1, self._find_neighbour(position, self._neighbour_offsets.tensor))
        return scores.argmax(1)

    def _find_neighbour(self, position: Array, offset: Array) -> Array:
        """Return the positions at (..., 2) offsets. Azimuth wraps around, and elevation is clamped."""
        row_count, column_count = self.grid.shape
        row = (position // column_count + offset[..., 1]).clip(0, row_count - 1)
        return row * column_count + (position + offset[..., 0]) % column_count


def _split_columns(action: Array) -> list[Array]:
    return [action[:, column] for column in range(action.shape[1])]


def _to_bin(value: Array, bin_count: int) -> Array:
    """Return the index of each value among `bin_count` equal bins of [-1, 1]."""
    return to_int64((value + 1) * (bin_count / 2)).clip(0, bin_count - 1)


def _from_bin(index: Tensor, bin_count: int) -> Tensor:
    return (index + 0.5) * (2 / bin_count) - 1
