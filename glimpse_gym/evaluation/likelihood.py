"""The likelihood of the observers' fixations under an agent's `log_prob`."""

import copy
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from glimpse_gym.core import Episodes, Feature, Observation, World
from glimpse_gym.data import GRID
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation.protocols import Privileged, SupportsLogProb
from glimpse_gym.evaluation.replay import ScanpathReplay
from glimpse_gym.evaluation.rollout import RolloutFactory, describe_output, resolve_batch_size
from glimpse_gym.sensors import Box

PROBABILITY_SUM_TOLERANCE = 0.02  # allows for half precision


class LikelihoodReplay(ScanpathReplay):
    """Replays `scanpaths`, and evaluates `model.log_prob` at each fixation."""

    def __init__(self, world: World, scanpaths: Sequence[np.ndarray], model: Any) -> None:
        super().__init__(world, scanpaths)
        self._model, self._log_probs = model, torch.zeros_like(self._durations)

    def reveal(self, world: World, scenes: torch.Tensor) -> None:
        if isinstance(self._model, Privileged):
            self._model.reveal(world, scenes)

    def reset(self, episodes: Episodes) -> None:
        super().reset(episodes)
        self._encode_action = copy.deepcopy(episodes.actions).encode  # the model may modify its `episodes`
        self._model.reset(episodes)

    def act(self, observation: Observation) -> torch.Tensor:
        step, is_active = self._step, self._lengths > self._step
        if is_active.any():
            action = self._encode_action(self._positions[:, step].clone(), self._durations[:, step], answer=0)
            log_prob = self._model.log_prob(observation, action)
            if not (
                isinstance(log_prob, torch.Tensor)
                and log_prob.shape == is_active.shape
                and (log_prob[is_active] <= 1e-4).all()
            ):
                raise GlimpseError(
                    f"{type(self._model).__name__}.log_prob must return a tensor of shape "
                    f"{tuple(is_active.shape)} with values of at most 0, got {describe_output(log_prob)}."
                )
            self._log_probs[:, step] = log_prob
        return super().act(observation)

    def get_log_probs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the (batch, steps + 1) padded log-probabilities, and the (batch,) number of each row's."""
        return self._log_probs.cpu().double().numpy(), self._lengths.cpu().numpy()


def has_likelihood(agent: object, world: World) -> bool:
    return (
        isinstance(agent, SupportsLogProb)
        and Feature.OBSERVERS in world.has
        and world.grid.shape[::-1] == GRID
        and not isinstance(world.sensor, Box)  # near a border, many cells stand for one window
    )


def require_distribution(agent: Any, world: World) -> None:
    """Raise `GlimpseError` unless `agent.log_prob` is normalised at the first and the second fixation."""
    if not has_likelihood(agent, world):
        return
    factory, batch_size = RolloutFactory(world, 0, rewarded=False), resolve_batch_size(world, agent, None)
    for step in range(min(2, world.steps)):
        # All scanpaths share their first `step` fixations, and then each fixates a different cell.
        scanpaths = [
            np.array([[100.0, 100.0, 250.0]] * step + [[*centre, 250.0]])
            for centre in world.grid.points.tolist()
        ]
        total = 0.0
        for start in range(0, len(scanpaths), batch_size):
            batch = scanpaths[start : start + batch_size]
            replay, zeros = LikelihoodReplay(world, batch, agent), np.zeros(len(batch), np.int64)
            factory.create_rollout(replay, zeros, zeros).run_to_end()
            total += np.exp(replay.get_log_probs()[0][:, step]).sum()
        if abs(total - 1) > PROBABILITY_SUM_TOLERANCE:
            raise GlimpseError(
                f"{type(agent).__name__}.log_prob is not a distribution: the probabilities of the "
                f"{len(scanpaths):,} cells, given that the scanpath continues, must sum to 1, "
                f"got {total:.4g}."
            )
