"""Replays recorded episodes and observers' scanpaths, without the agent that made them."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import torch

from glimpse_gym.core import Core, Episodes, Observation, World, ZeroReward
from glimpse_gym.data import OUTCOMES
from glimpse_gym.evaluation.columns import to_array
from glimpse_gym.evaluation.rollout import Rollout

if TYPE_CHECKING:
    import pandas as pd


class ActionReplay:
    """An agent that repeats the (batch, steps, components) float32 `actions` of `recorded_actions`."""

    def __init__(self, actions: np.ndarray) -> None:
        self._actions = torch.tensor(actions)

    def reset(self, episodes: Episodes) -> None:
        # A replay without the recorded reward may have no component for the answer, which is the last.
        shape = episodes.actions.shape
        actions = self._actions[..., : math.prod(shape)].reshape(*self._actions.shape[:2], *shape)
        self._pending_actions = iter((actions if episodes.actions.continuous else actions.long()).unbind(1))

    def act(self, observation: Observation) -> torch.Tensor:
        return next(self._pending_actions)


class AnswerReplay(ActionReplay):
    """Also repeats the final `answers`, which an action cannot hold if they were predictions or free text."""

    def __init__(self, actions: np.ndarray, answers: list[str]) -> None:
        super().__init__(actions)
        self._answers = answers

    def predict(self, observation: Observation) -> list[str]:
        return self._answers


class ScanpathReplay:
    """An agent that repeats `scanpaths`, in pixels of the frame, snapped to the action grid and truncated."""

    def __init__(self, world: World, scanpaths: Sequence[np.ndarray]) -> None:
        fixations = np.zeros((len(scanpaths), world.steps + 1, 3))
        lengths = np.array([min(len(path), world.steps) for path in scanpaths])
        for padded, path, length in zip(fixations, scanpaths, lengths, strict=True):
            padded[:length] = path[:length]
        # Cell borders lie on half pixels, so flooring to those keeps each fixation's cell in float32.
        points = np.floor(2 * fixations[..., :2]).astype(np.float32) / 2
        self._positions = world.grid.nearest(world.tensor(points))
        self._durations = world.tensor(fixations[..., 2].astype(np.float32))
        self._lengths = world.tensor(lengths)

    def reset(self, episodes: Episodes) -> None:
        self._encode_action, self._step = episodes.actions.encode, 0

    def act(self, observation: Observation) -> torch.Tensor:
        step, self._step = self._step, self._step + 1
        return self._encode_action(self._positions[:, step], self._durations[:, step], self._lengths <= step)


class Observers:
    """The trials of a world's outcome, sorted by scene.

    Attributes:
        trials: Each `Trial`.
        scenes: (trials,) the index of each one's scene.
        indices: (trials,) its index among the trials of that scene.
        lengths: (trials,) its number of fixations.
    """

    def __init__(self, world: World) -> None:
        self._world, correct = world, OUTCOMES[world.outcome]
        groups = [
            [trial for trial in item.trials if correct in (None, trial.correct)]
            for item in world.gaze_set.items
        ]
        self.trials = [trial for group in groups for trial in group]
        self.lengths = np.array([len(trial.scanpath) for trial in self.trials])
        self.scenes = np.arange(len(groups)).repeat([len(group) for group in groups])
        self.indices = np.concatenate([np.arange(len(group)) for group in groups])

    def get_scanpaths(self, rows: np.ndarray) -> list[np.ndarray]:
        """Return the scanpaths of the trials with the indices `rows`, in pixels of the frame."""
        items, frame = self._world.gaze_set.items, self._world.frame
        return [
            self.trials[row].scanpath * (frame.width, frame.height, 1) / (*items[self.scenes[row]].size, 1)
            for row in rows
        ]

    def find_outcome(self, outcome: str) -> np.ndarray:
        """Return the indices of the trials that have `outcome`."""
        return np.flatnonzero([OUTCOMES[outcome] in (None, trial.correct) for trial in self.trials])


def replay_episodes(rows: pd.DataFrame, world: World, seed: int) -> Rollout:
    """Return one batch that repeats the glimpses of `rows` of `episodes`, and computes no reward.

    `world` and `seed` must be those of the evaluation, but the reward of `world` may differ.
    """
    scenes, repeats = (
        torch.tensor(rows[name].to_numpy(), device=world.device) for name in ("scene", "repeat")
    )
    agent = ActionReplay(to_array(pa.array(rows["recorded_actions"])))
    return Rollout(Core(world, len(rows), ZeroReward()), agent, scenes, repeats, seed)
