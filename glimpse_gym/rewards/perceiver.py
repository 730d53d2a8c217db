"""The reward that a perceiver computes."""

import copy
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor

from glimpse_gym.core import BatchContext, Observation, Reward, State
from glimpse_gym.duck_typing import DynamicProtocolMeta
from glimpse_gym.errors import make_choice_error


@runtime_checkable
class SupportsScore(Protocol, metaclass=DynamicProtocolMeta):
    """The members by which `reward=` recognises a perceiver."""

    observe: Any
    score: Any


@runtime_checkable
class SupportsAsReward(Protocol, metaclass=DynamicProtocolMeta):
    """A perceiver with a faster reward than `PerceiverReward`."""

    def as_reward(self) -> Reward: ...


class PerceiverReward(Reward):
    """The decrease in the perceiver's `metric` that each glimpse causes."""

    per_glimpse = True

    def __init__(self, perceiver: Any, metric: str = "error") -> None:
        self.perceiver, self.metric = perceiver, metric

    def __repr__(self) -> str:
        return f"{type(self.perceiver).__name__}.{self.metric}"

    def prepare(self, core: BatchContext) -> None:
        # A perceiver is stateful, so environments cannot share one.
        self.perceiver, self._core = copy.deepcopy(self.perceiver), core
        shape = core.world.steps + 1, core.size
        self._history = {
            name: torch.tensor(space.sample(), device=core.device).new_zeros(*shape, *space.shape or ())
            for name, space in core.observation_space.items()
        }
        self._env_indices = torch.arange(core.size, device=core.device)
        self._losses = torch.zeros(shape, device=core.device)
        self._observed_steps = 0

    def begin(self, state: State[Tensor], observation: Observation, rows: Tensor | None) -> None:
        if rows is None or rows.any():
            self._observed_steps = 0
            self._record_observation(state.step, observation)

    @torch.no_grad()
    def __call__(self, state: State[Tensor], observation: Observation) -> Tensor:
        steps, moved = state.step, state.moved
        self._record_observation(steps, observation)
        step_count = int(steps.max()) + 1
        # A perceiver advances its batch in lockstep, so a lagging environment forces a replay from step 0.
        if (moved & (steps < self._observed_steps)).any():
            self._observed_steps = 0
        if not self._observed_steps:
            self.perceiver.reset(self._core.describe_episodes())
            self._truth = self._core.get_truth()
        for step in range(self._observed_steps, step_count):
            self.perceiver.observe({name: values[step] for name, values in self._history.items()})
            scores = self.perceiver.score(self._truth)
            if self.metric not in scores:
                raise make_choice_error("metric of the perceiver", self.metric, scores)
            self._losses[step] = scores[self.metric]
        self._observed_steps = step_count
        decrease = self._losses[steps - 1, self._env_indices] - self._losses[steps, self._env_indices]
        return decrease.where(moved, 0.0)

    def _record_observation(self, steps: Tensor, observation: Observation) -> None:
        for name, values in self._history.items():
            values[steps, self._env_indices] = observation[name]
