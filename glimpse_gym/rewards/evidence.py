"""`evidence_seen`, the curve and the reward: whether every needed box has been seen sharply enough."""

from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.nn.functional import pad

from glimpse_gym.backend import Array, DeviceBuffer, accepts_numpy, assign_masked, to_float32
from glimpse_gym.core import BatchContext, Feature, Reward, State, World
from glimpse_gym.data import GazeSet
from glimpse_gym.data.image_files import list_image_files
from glimpse_gym.errors import GlimpseError
from glimpse_gym.sensors import get_zoom_level


class Evidence:
    """The boxes that each scene's task needs, and the test of whether a glimpse delivers their centres.

    Attributes:
        boxes: (scenes, boxes, 4) left, top, right and bottom in pixels of the frame, padded with zeros.
        counts: (scenes,) the number of needed boxes.
        has_boxes: (scenes,) whether that number is positive.
        centres: (scenes, boxes, 2) the pixel of the frame that contains each box's centre.
        source_boxes: Like `boxes`, in the pixels that the sensor sees, which differ on native scenes.
        source_centres: Like `centres`, in those pixels.
        min_acuities: (scenes,) the acuity that equals `evidence_scale` of the source's resolution. It exceeds
            1 if the frame is too small to deliver that resolution.
        max_scale: The largest fraction of its source's resolution that the frame of any task has.
    """

    def __init__(self, world: World) -> None:
        world.require("`evidence_seen` needs the boxes of task objects", Feature.BOXES)
        items, frame_size = world.gaze_set.items, np.array([world.frame.width, world.frame.height])
        needed_boxes = [item.boxes[item.needed] for item in items]
        counts = np.array([len(boxes) for boxes in needed_boxes])
        is_box = np.arange(counts.max()) < counts[:, None]
        boxes = np.zeros((*is_box.shape, 2, 2))
        boxes[is_box] = np.concatenate(needed_boxes).reshape(-1, 2, 2)
        item_sizes = np.array([item.size for item in items])[:, None]
        sensed_sizes = world.source_sizes.tensor.cpu().numpy()
        self.boxes, self.centres = map(
            world.tensor, _rescale_boxes(boxes, item_sizes, frame_size[None, None])
        )
        self.source_boxes, self.source_centres = map(
            world.tensor, _rescale_boxes(boxes, item_sizes, sensed_sizes[:, None])
        )
        # An image is stretched to the frame, so the axis that it shrinks more decides.
        file_sizes = sensed_sizes if world.frame.is_native else _get_source_sizes(world.gaze_set)
        shrink_factors = (file_sizes / sensed_sizes).max(1)
        min_acuities = ((world.evidence_scale or 1) * shrink_factors).astype(np.float32)

        self.counts, self.min_acuities = world.tensor(counts), world.tensor(min_acuities)
        self.has_boxes, self.max_scale = self.counts > 0, float(1 / shrink_factors[counts > 0].min())
        self._projection, self._points = world.grid.projection, DeviceBuffer(self.source_centres)
        # The window gets a border of acuity 0, which stands for all pixels outside it.
        acuities = pad(world.sensor.layers(world.frame.channels)[0].float(), (1, 1, 1, 1))
        self._window_size = acuities.shape[1]
        self._acuities = DeviceBuffer(acuities.flatten().to(world.device))
        self._offsets = DeviceBuffer(self.centres + self._window_size // 2)
        # Every acuity reaches the threshold of a padding box, so it always counts as delivered.
        self._thresholds = DeviceBuffer(world.tensor(min_acuities[:, None] * is_box))

    def find_delivered(self, scene: Array, centre: Array) -> Array:
        """Return (batch, boxes): whether the glimpse at each `centre` delivers a box of its `scene`."""
        if self._projection is not None:
            points = self._points[scene]
            columns, rows = self._projection.project(centre, points[..., 0], points[..., 1])
            gains = self._projection.compute_gains(centre, self._projection.span)
            return self._acuities.view_like(scene)[rows + columns] * gains[:, None] >= self._thresholds[scene]
        size = self._window_size
        offsets = (self._offsets[scene] - centre[:, None, :2]).clip(0, size - 1)
        indices = offsets[..., 1] * size + offsets[..., 0]
        if centre.shape[1] > 2:
            indices += get_zoom_level(centre)[:, None] * size**2
        return self._acuities.view_like(scene)[indices] >= self._thresholds[scene]


_EVIDENCE: WeakKeyDictionary[World, Evidence] = WeakKeyDictionary()


def get_evidence(world: World) -> Evidence:
    """Return the `Evidence` of `world`, which is built once."""
    if world not in _EVIDENCE:
        _EVIDENCE[world] = Evidence(world)
    return _EVIDENCE[world]


def _rescale_boxes(
    boxes: np.ndarray, old_sizes: np.ndarray, new_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (scenes, boxes, 2, 2) corners as (scenes, boxes, 4) at `new_sizes`, with their centres."""
    # Multiplying before dividing keeps a centre exact if it lies on the edge of a pixel.
    centres = (boxes.sum(2) * new_sizes // (2 * old_sizes)).clip(0, new_sizes - 1).astype(np.int64)
    corners = boxes * new_sizes[:, None] / old_sizes[:, None]
    return corners.reshape(len(boxes), -1, 4).astype(np.float32), centres


def _get_source_sizes(gaze_set: GazeSet) -> np.ndarray:
    """Return (items, 2) widths and heights. A file's may differ from `Item.size`, the frame of its boxes."""
    if not all(isinstance(item.picture, Path) for item in gaze_set.items):
        return np.array([item.size for item in gaze_set.items])
    files, indices = list_image_files(gaze_set)
    return files.sizes[indices]


class EvidenceTracker:
    """Remembers which needed boxes each of `batch_size` episodes has seen."""

    def __init__(self, world: World, batch_size: int) -> None:
        self.evidence = get_evidence(world)
        self._has_boxes = DeviceBuffer(self.evidence.has_boxes)
        shape = batch_size, self.evidence.centres.shape[1]
        self._seen = DeviceBuffer(torch.zeros(shape, dtype=torch.bool, device=world.device))

    def clear(self, state: State[Array], env_mask: Array | None) -> None:
        """Forget the glimpses of the episodes in `env_mask`, or of all."""
        assign_masked(self._seen.view_like(state.scene), False, env_mask)

    def update(self, state: State[Array]) -> Array:
        """Add the current glimpses, and return (batch,) whether there is evidence and all of it was seen."""
        seen = self._seen.view_like(state.scene)
        seen |= self.evidence.find_delivered(state.scene, state.centre)
        return seen.all(1) & self._has_boxes[state.scene]


class EvidenceSeen(Reward):
    """1 for the glimpse that delivers the last unseen box that the task needs, and 0 otherwise."""

    per_glimpse, threaded = True, False
    _scale = 1.0

    @classmethod
    def named(cls, world: World) -> Reward:
        reward = cls()
        reward._scale = world.evidence_scale or 1.0
        return reward

    def __repr__(self) -> str:
        # A run records this, and must not be reused at another scale.
        return "evidence_seen" if self._scale == 1 else f"evidence_seen(evidence_scale={self._scale:g})"

    def prepare(self, core: BatchContext) -> None:
        super().prepare(core)
        self._tracker = EvidenceTracker(self.world, core.size)
        if (max_scale := self._tracker.evidence.max_scale) < (scale := self.world.evidence_scale or 1):
            raise GlimpseError(
                f"The reward `evidence_seen` requires evidence_scale={scale:g} of the source's resolution, "
                f"but the frame has at most {max_scale:.3g} of it. Pass frame_size='native', or a smaller "
                "evidence_scale."
            )
        self._was_seen = DeviceBuffer(torch.zeros(core.size, dtype=torch.bool, device=core.device))

    @accepts_numpy
    def begin(self, state: State[Array], observation: dict[str, Array], rows: Array | None) -> None:
        self._tracker.clear(state, rows)
        assign_masked(self._was_seen.view_like(state.scene), self._tracker.update(state), rows)

    @accepts_numpy
    def __call__(self, state: State[Array], observation: dict[str, Array]) -> Array:
        was_seen, is_seen = self._was_seen.view_like(state.scene), self._tracker.update(state)
        reward = to_float32(is_seen & ~was_seen)
        was_seen[:] = is_seen
        return reward
