"""Measures one batch of episodes, and returns the columns of their records."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch

from glimpse_gym.core import Core, Feature, Observation
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation.columns import Columns, exclude_undefined, to_column, to_pooled_columns
from glimpse_gym.evaluation.protocols import Perceiver, Shares, SupportsBeliefs
from glimpse_gym.evaluation.records import DESCRIPTIVE_COLUMNS
from glimpse_gym.evaluation.rollout import Rollout, copy_observation
from glimpse_gym.rewards.evidence import EvidenceTracker
from glimpse_gym.sensors import Box, get_box, get_pixel, get_source_pixel, get_source_size

AGENT_KEYS_COLUMN, PERCEIVER_KEYS_COLUMN = "agent.keys", "perceiver.keys"
"""These hold the observation keys that were read, and are removed from finished records."""
PERCEIVER_PREFIX = "perceiver/"
"""It marks the perceiver's columns until the records are finished."""


class _Curves:
    """The values of each metric after every glimpse of one rollout."""

    def __init__(self, rollout: Rollout) -> None:
        self._rollout = rollout
        self._entries: dict[str, list[np.ndarray]] = {}

    def append(self, scores: Mapping[str, Any]) -> None:
        has_new_glimpse = self._rollout.has_new_glimpse.cpu().numpy()
        for name, score in scores.items():
            values, entries = (
                _convert_score(name, score, len(has_new_glimpse)),
                self._entries.setdefault(name, []),
            )
            if entries:  # an episode that has stopped keeps its last value
                values[~has_new_glimpse] = entries[-1][~has_new_glimpse]
            entries.append(values)

    def stack(self) -> dict[str, np.ndarray]:
        """Return (batch, glimpses) for each metric, or (batch, glimpses, 2, classes) for `Shares`."""
        length = self._rollout.core.world.steps + 1
        return {
            name: np.stack(entries + entries[-1:] * (length - len(entries)), 1)
            for name, entries in self._entries.items()
        }


class Perception(NamedTuple):
    """A perceiver's results for a batch of episodes.

    Attributes:
        curves: As from `_Curves.stack`.
        answers: (batch, glimpses) its most likely answers as objects, or None if it has no `beliefs`.
        accessed_keys: The observation keys that it read.
    """

    curves: dict[str, np.ndarray]
    answers: np.ndarray | None
    accessed_keys: set[str]

    def select_prefixes(self, rows: np.ndarray, step_counts: np.ndarray) -> Perception:
        """Return the results of episodes that equal those at `rows`, but stop after `step_counts` steps."""

        def select_entries(values: np.ndarray) -> np.ndarray:
            return values[rows[:, None], np.minimum(np.arange(values.shape[1]), step_counts[:, None])]

        curves = {name: select_entries(values) for name, values in self.curves.items()}
        return Perception(
            curves, None if self.answers is None else select_entries(self.answers), self.accessed_keys
        )

    def to_columns(self, row_count: int) -> Columns:
        if reserved_names := [name for name in self.curves if name in DESCRIPTIVE_COLUMNS]:
            raise GlimpseError(
                f"The perceiver's metric {reserved_names[0]!r} has the name of a column of the episode "
                "records. Rename it."
            )
        columns = _to_metric_columns(self.curves)
        if self.answers is not None:
            columns["perceiver_answer"] = pa.array(self.answers[:, -1], pa.string())
        columns = {PERCEIVER_PREFIX + name: column for name, column in columns.items()}
        return columns | {PERCEIVER_KEYS_COLUMN: to_keys_column(self.accessed_keys, row_count)}


class _PerceiverRunner:
    """Shows each observation of `rollout` to `perceiver`, and collects its scores."""

    def __init__(self, rollout: Rollout, perceiver: Perceiver) -> None:
        self._rollout, self._perceiver, self._curves = rollout, perceiver, _Curves(rollout)
        perceiver.reset(rollout.episodes)
        self._truth, self._accessed_keys = rollout.core.get_truth(), set[str]()
        has_beliefs = isinstance(perceiver, SupportsBeliefs) and self._truth.label is not None
        self._answers = (
            np.full((rollout.core.size, rollout.core.world.steps + 1), None) if has_beliefs else None
        )
        self._step = 0

    def observe(self, observation: Observation) -> None:
        perceiver: Any = self._perceiver
        perceiver.observe(copy_observation(observation, self._accessed_keys))
        self._curves.append(perceiver.score(self._truth))
        if self._answers is not None:
            rows, beliefs = self._rollout.has_new_glimpse.cpu().numpy().nonzero()[0], perceiver.beliefs()
            answers = [str(max(beliefs[row], key=beliefs[row].get)) if beliefs[row] else None for row in rows]
            self._answers[rows, self._step :] = np.array(answers, object)[:, None]
        self._step += 1

    def get_perception(self) -> Perception:
        return Perception(self._curves.stack(), self._answers, self._accessed_keys)


@torch.no_grad()
def measure_rollout(rollout: Rollout, perceiver: Perceiver | None) -> Columns:
    """Run `rollout`, and return its episodes with every metric that needs no observers."""
    core, world, curves = rollout.core, rollout.core.world, _Curves(rollout)
    runner = None if perceiver is None else _PerceiverRunner(rollout, perceiver)
    tracker = EvidenceTracker(world, core.size) if Feature.BOXES in world.has else None
    value_counts = torch.zeros(core.size, dtype=torch.float64)
    scene_value_counts = world.frame.channels * world.source_sizes[core.state.scene].prod(1).cpu()
    target_found = torch.zeros_like(rollout.has_new_glimpse)
    for observation in rollout:
        state, scores = core.state, {}
        if runner is not None:
            runner.observe(observation)
        if rollout.prediction is not None:
            scores["own_accuracy"] = world.score_answers(
                state.scene, rollout.predicted_texts or rollout.prediction
            )
        if world.target_boxes is not None and not isinstance(world.sensor, Box):  # a box has no fixated pixel
            box, centre = world.target_boxes[state.scene], get_pixel(state.centre)
            target_found |= (state.step > 0) & ((centre >= box[:, :2]) & (centre < box[:, 2:])).all(1)
            scores["target_found"] = target_found
        if tracker is not None:
            scores["evidence_seen"] = tracker.update(state)
        if world.view != "full":
            value_counts += _count_delivered_values(core, observation)
            scores["pixel_share"] = value_counts / scene_value_counts
        curves.append(scores)
    metrics = curves.stack()
    columns = _describe_rollout(rollout) | _to_metric_columns(metrics)
    if tracker is not None and not tracker.evidence.has_boxes.all():
        has_boxes = tracker.evidence.has_boxes[core.state.scene].cpu().numpy()
        columns |= exclude_undefined(
            "evidence_seen", np.where(has_boxes[:, None], metrics["evidence_seen"], np.nan)
        )
    lengths = core.state.step.cpu().double() + world.glimpses - world.steps
    columns |= _to_metric_columns({"return": rollout.returns.numpy(), "length": lengths.numpy()})
    return columns if runner is None else columns | runner.get_perception().to_columns(core.size)


@torch.no_grad()
def perceive_rollouts(rollouts: Iterable[Rollout], perceiver: Perceiver) -> Perception:
    """Run `rollouts`, and return the results of `perceiver` for all their episodes."""
    batches = []
    for rollout in rollouts:
        runner = _PerceiverRunner(rollout, perceiver)
        for observation in rollout:
            runner.observe(observation)
        batches.append(runner.get_perception())
    answers = [batch.answers for batch in batches if batch.answers is not None]
    return Perception(
        curves={
            name: np.concatenate([batch.curves[name] for batch in batches]) for name in batches[0].curves
        },
        answers=np.concatenate(answers) if answers else None,
        accessed_keys=set().union(*(batch.accessed_keys for batch in batches)),
    )


@torch.no_grad()
def measure_references(rollout: Rollout, perceiver: Any) -> Columns:
    """Return the perceiver's accuracy with no image and with the full image, for episodes that are reset."""
    perceiver.reset(rollout.episodes)
    scores = perceiver.references(rollout.core.get_truth())
    return _to_metric_columns(
        {name: _convert_score(name, score, rollout.core.size) for name, score in scores.items()}
    )


def to_keys_column(keys: Iterable[str], row_count: int) -> pa.Array:
    """Return a column whose first row lists the `keys` that were read in a batch."""
    return pa.array([sorted(map(str, keys))] + [None] * (row_count - 1), pa.list_(pa.string()))


def to_actions_column(actions: torch.Tensor, action_counts: np.ndarray | None = None) -> pa.Array:
    """Convert (steps, batch, ...) actions to one type for all action spaces, so that a sweep can mix them."""
    return to_column(torch.atleast_3d(actions).float().cpu().numpy().swapaxes(0, 1), action_counts)


def _count_delivered_values(core: Core, observation: Observation) -> torch.Tensor | int:
    """Return the number of values in each current glimpse, without the padding of a box."""
    if (projection := core.world.grid.projection) is None or not projection.is_resized:
        return observation["glimpse"][0].numel()
    return core.world.frame.channels * projection.compute_glimpse_extents(core.state.centre).prod(1).cpu()


def _describe_rollout(rollout: Rollout) -> Columns:
    """Return the fixations, the actions and the answers of a finished rollout."""
    core, world = rollout.core, rollout.core.world
    step_counts, path = (
        core.state.step.cpu().numpy(),
        core.state.path.cpu().numpy().swapaxes(0, 1).astype(np.int32),
    )
    first_index = world.steps + 1 - world.glimpses  # 1 if the reset's glimpse is not a fixation
    # An episode that stops or answers takes one action that does not move.
    action_counts = step_counts + ((step_counts < world.steps) | (core.actions.answers > 0))
    columns = {}
    if world.has_boxed_centres:
        columns["boxes"] = to_column(get_box(path)[:, first_index:], step_counts + 1 - first_index)
        columns["scene_size"] = to_column(get_source_size(path[:, 0]))
        path = np.concatenate([get_source_pixel(path), path[..., 2 : 2 + (world.sensor.levels > 1)]], 2)
    columns |= {
        "reset_centre": to_column(path[:, 0]),
        "fixations": to_column(path[:, first_index:], step_counts + 1 - first_index),
        "recorded_actions": to_actions_column(torch.stack(rollout.actions), action_counts),
        AGENT_KEYS_COLUMN: to_keys_column(rollout.accessed_keys, core.size),
    }
    if core.actions.has_fixations:
        columns["durations"] = to_column(core.state.scanpaths[..., 2].int().cpu().numpy(), step_counts)
    if world.labels is not None:
        columns["answer"] = pa.array(rollout.get_answers(), pa.string())
    return columns


def _convert_score(name: str, score: Any, batch_size: int) -> np.ndarray:
    """Return a new (batch,) float64 array, or (batch, 2, classes) for the hits and totals of `Shares`."""
    if isinstance(score, Shares):
        return np.stack([tensor.cpu().double().numpy() for tensor in score], 1)
    score = torch.as_tensor(score)
    if score.shape != (batch_size,):
        raise GlimpseError(
            f"The perceiver's metric {name!r} must have shape ({batch_size},), one value per episode, "
            f"got {tuple(score.shape)}."
        )
    return score.cpu().double().numpy().copy()


def _to_metric_columns(metrics: Mapping[str, np.ndarray]) -> Columns:
    columns: Columns = {}
    for name, values in metrics.items():
        if values.ndim > 2:
            columns |= to_pooled_columns(name, values[..., 0, :], values[..., 1, :])
        else:
            columns[name] = to_column(values)
    return columns
