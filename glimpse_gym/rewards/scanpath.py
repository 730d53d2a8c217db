"""Rewards for similarity to the observers' scanpaths, and for fixating the objects of the task."""

from abc import abstractmethod
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.backend import (
    Array,
    DeviceBuffer,
    accepts_numpy,
    assign_masked,
    call_with_tensors,
    convert_like,
    get_namespace,
    to_float32,
    to_int64,
    to_numpy,
)
from glimpse_gym.core import BatchContext, Feature, Reward, State, World
from glimpse_gym.metrics import MULTIMATCH, PackedScanpaths, pack_groups, score_blocks
from glimpse_gym.rewards.alignment import Alignment

type Scores = dict[str, np.ndarray]


class ScanpathReward(Reward):
    """The scanpath's score at the end of the episode or, if `dense`, its change at each step."""

    threaded = False

    def __init__(self, dense: bool = False) -> None:
        self.dense = dense

    @classmethod
    def named(cls, world: World) -> Reward:
        return cls(world.arguments.get("dense", False))

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dense=True)" if self.dense else type(self).__name__

    @abstractmethod
    def score_scanpaths(self, state: State[Tensor], env_mask: Tensor) -> Tensor:
        """Return the (batch,) float32 score of each scanpath so far. Only those in `env_mask` are used."""

    def prepare(self, core: BatchContext) -> None:
        super().prepare(core)
        self._previous_scores = DeviceBuffer(torch.zeros(core.size, device=core.device))

    @accepts_numpy
    def begin(self, state: State[Array], observation: dict[str, Array], rows: Array | None) -> None:
        if self.dense:
            assign_masked(self._previous_scores.view_like(state.step), 0, rows)

    @accepts_numpy
    def __call__(self, state: State[Array], observation: dict[str, Array]) -> Array:
        if not self.dense:
            return call_with_tensors(self.score_scanpaths, state, state.ended) * state.ended
        acted, previous = state.moved | state.ended, self._previous_scores.view_like(state.step)
        scores = get_namespace(acted).where(
            acted, call_with_tensors(self.score_scanpaths, state, acted), previous
        )
        reward = scores - previous
        previous[...] = scores
        return reward


class Similarity(ScanpathReward):
    """A function of the metrics between the scanpath and each observer with the selected outcome.

    The metrics run on the CPU, so on a GPU this reward synchronises with the device.
    """

    METRICS: ClassVar[tuple[str, ...]]

    @abstractmethod
    def combine_metrics(
        self, scores: Scores, human_lengths: np.ndarray, agent_lengths: np.ndarray
    ) -> np.ndarray:
        """Return (..., pairs) values, which are then averaged over each environment's observers."""

    def combine_means(self, means: np.ndarray) -> np.ndarray:
        return means

    def prepare(self, core: BatchContext) -> None:
        super().prepare(core)
        self.world.require(
            f"The reward `{type(self).__name__.lower()}` compares with observers", Feature.OBSERVERS
        )
        items = self.world.gaze_set.items
        groups = [item.scanpaths(self.world.outcome) for item in items]
        self._humans, self._groups = pack_groups(groups, [item.size for item in items])
        self._human_lengths = self._humans.lengths

    @accepts_numpy
    def score_scanpaths(self, state: State[Array], env_mask: Array) -> Array:
        scores = np.zeros(len(env_mask), np.float32)
        (env_indices,) = to_numpy(env_mask).nonzero()
        if len(env_indices):
            pair_values, observer_counts = self._score_pairs(state, env_indices)
            starts = observer_counts.cumsum() - observer_counts
            sums = np.add.reduceat(pair_values, starts, -1)
            if state.observer is not None:
                sums = sums - pair_values[..., starts + to_numpy(state.observer)[env_indices]]
                observer_counts = np.where(observer_counts > 1, observer_counts - 1, np.nan)
            scores[env_indices] = self.combine_means(sums / observer_counts)
        return convert_like(scores, env_mask)

    def score_per_observer(self, state: State[Array]) -> np.ndarray:
        """Return (batch, observers): the score against each observer alone, for a batch with one scene."""
        pair_values, observer_counts = self._score_pairs(state, np.arange(len(state.step)))
        return self.combine_means(pair_values).reshape(len(observer_counts), -1)

    def _score_pairs(self, state: State[Array], env_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return `combine_metrics` for the selected environments in order, and their observer counts."""
        scanpaths, steps, scenes = (
            to_numpy(a)[env_indices] for a in (state.scanpaths, state.step, state.scene)
        )
        indices = np.arange(len(env_indices))
        spans, blocks = np.empty((len(indices), 2), np.int64), np.empty((len(indices), 4), np.int64)
        spans[:, 0] = indices * scanpaths.shape[1]
        spans[:, 1] = spans[:, 0] + steps
        blocks[:, :2], blocks[:, 2], blocks[:, 3] = self._groups[scenes], indices, indices + 1
        agent_paths = PackedScanpaths(scanpaths.reshape(-1, 3).astype(np.float64), spans)
        scores = score_blocks(self._humans, agent_paths, blocks, self.METRICS)

        observer_counts = blocks[:, 1] - blocks[:, 0]
        ends = observer_counts.cumsum()
        human_indices = np.arange(ends[-1]) + (blocks[:, 1] - ends).repeat(observer_counts)
        lengths = self._human_lengths[human_indices], steps.repeat(observer_counts)
        return self.combine_metrics(scores, *lengths), observer_counts


class ScanMatch(Similarity):
    """The harmonic mean of ScanMatch without and with duration, each averaged over the observers.

    If it is dense, or a step must not synchronise with the device, it is computed incrementally.
    """

    METRICS = ("scanmatch", "scanmatch_duration")

    def prepare(self, core: BatchContext) -> None:
        super().prepare(core)
        self._alignments, self._env_indices = [], DeviceBuffer(torch.arange(core.size, device=core.device))
        if self.dense or not core.uses_numpy:
            self._alignments = [Alignment(self._humans, self._groups, core, timed) for timed in (False, True)]

    @accepts_numpy
    def begin(self, state: State[Array], observation: dict[str, Array], rows: Array | None) -> None:
        super().begin(state, observation, rows)
        for alignment in self._alignments:
            alignment.reset(rows)

    @accepts_numpy
    def score_scanpaths(self, state: State[Array], env_mask: Array) -> Array:
        if not self._alignments or state.observer is not None:
            return super().score_scanpaths(state, env_mask)
        # An environment with no fixation reads index -1, which is harmless since it has not moved.
        latest = to_int64(state.scanpaths[self._env_indices.view_like(env_mask), state.step - 1])
        scores = (
            alignment.append_fixations(state.scene, latest, state.moved) for alignment in self._alignments
        )
        return convert_like(to_float32(harmonic_mean(*scores)), env_mask)

    def combine_metrics(
        self, scores: Scores, human_lengths: np.ndarray, agent_lengths: np.ndarray
    ) -> np.ndarray:
        return np.array(list(scores.values()))

    def combine_means(self, means: np.ndarray) -> np.ndarray:
        return harmonic_mean(*means)


class MultiMatch(Similarity):
    """The mean of MultiMatch's five scores. A pair scores 0 if either scanpath has under three fixations."""

    METRICS = MULTIMATCH

    def combine_metrics(
        self, scores: Scores, human_lengths: np.ndarray, agent_lengths: np.ndarray
    ) -> np.ndarray:
        return np.fmax(sum(scores.values()) / len(scores), 0)


class SED(Similarity):
    """The negative mean string-edit distance."""

    METRICS = ("sed",)

    def combine_metrics(
        self, scores: Scores, human_lengths: np.ndarray, agent_lengths: np.ndarray
    ) -> np.ndarray:
        return -scores["sed"]


class STDE(Similarity):
    """STDE times the ratio of the shorter length to the longer, since STDE alone favours stopping at once."""

    METRICS = ("stde",)

    def combine_metrics(
        self, scores: Scores, human_lengths: np.ndarray, agent_lengths: np.ndarray
    ) -> np.ndarray:
        return (
            scores["stde"]
            * np.minimum(human_lengths, agent_lengths)
            / np.maximum(human_lengths, agent_lengths)
        )


class ROI(ScanpathReward):
    """The F1 score of the fixations against the boxes of the task's objects.

    Precision is the fraction of fixations inside a box, and recall the fraction of boxes that are fixated.
    Precision alone would be maximal after one fixation, and recall after fixating everywhere.
    """

    def prepare(self, core: BatchContext) -> None:
        super().prepare(core)
        self.world.require("The reward `roi` needs boxes of task objects", Feature.BOXES)
        task_boxes = [item.frame_boxes[item.needed] for item in self.world.gaze_set.items]
        counts = [len(boxes) for boxes in task_boxes]
        padded = np.stack([np.pad(boxes, ((0, max(counts) - len(boxes)), (0, 0))) for boxes in task_boxes])
        self._boxes = torch.tensor(padded, dtype=torch.float32, device=core.device)
        self._box_counts = torch.tensor(counts, device=core.device).clamp(min=1)
        self._fixation_indices = torch.arange(self.world.steps + 1, device=core.device)

    def score_scanpaths(self, state: State[Tensor], env_mask: Tensor) -> Tensor:
        scene, length = state.scene, state.step
        xy, boxes = state.scanpaths[:, :, None, :2], self._boxes.index_select(0, scene).unsqueeze(1)
        inside = (xy >= boxes[..., :2]) & (xy < boxes[..., 2:])  # (batch, fixations, objects, 2)
        hits = inside[..., 0] & inside[..., 1] & (self._fixation_indices < length.unsqueeze(1)).unsqueeze(2)
        precision = hits.any(2).sum(1) / length.clamp(min=1)
        return harmonic_mean(precision, hits.any(1).sum(1) / self._box_counts.index_select(0, scene))


def harmonic_mean(a: Array, b: Array) -> Array:
    """Return the harmonic mean of non-negative values, which is 0 if both are 0."""
    return 2 * a * b / (a + b + 1e-30)
