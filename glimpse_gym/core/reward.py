"""The base class of rewards, and rewards that wrap a function or sum other rewards."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, Protocol

import torch
from gymnasium import spaces
from torch import Tensor

from glimpse_gym.backend import Array, accepts_numpy, call_with_tensors, to_float32
from glimpse_gym.core.episodes import Episodes, Observation, Truth
from glimpse_gym.core.state import State
from glimpse_gym.core.world import World
from glimpse_gym.errors import GlimpseError, describe_value


class BatchContext(Protocol):
    """The members of `Core` that a reward may use."""

    world: World
    size: int
    device: torch.device
    sync: bool
    uses_numpy: bool
    observation_space: spaces.Dict

    def describe_episodes(self) -> Episodes: ...

    def get_truth(self) -> Truth: ...


class Reward(ABC):
    """Subclass this, implement `__call__`, and pass an instance as `reward=`. Rewards support `+` and `*`."""

    per_glimpse = False
    """Whether the reward depends on what each glimpse reveals, rather than on the complete scanpath."""
    threaded = True
    """Whether the reward may run a network and needs torch's threads. If not, a step uses one thread."""

    @classmethod
    def named(cls, world: World) -> Reward:
        """Create the reward when a user selects it by name."""
        return cls()

    def answers(self, world: World) -> int:
        """Return the number of answers that the last action component chooses from, or 0 if there is none."""
        return 0

    def prepare(self, core: BatchContext) -> None:
        """Allocate any state on `core.device`. It is called once, on the environment's copy of the reward."""
        self.world = core.world

    @accepts_numpy  # noqa: B027
    def begin(self, state: State[Tensor], observation: Observation, rows: Tensor | None) -> None:
        """Reset any state for the environments in the (batch,) mask `rows`, or for all if it is None."""

    @abstractmethod
    def __call__(self, state: State[Tensor], observation: Observation) -> Tensor:
        """Return (batch,) float32 for the latest step. Values for finished environments are ignored."""

    def __repr__(self) -> str:
        return type(self).__name__

    def __add__(self, other: Reward) -> Sum:
        return Sum([(1.0, self), (1.0, other)])

    def __mul__(self, weight: float) -> Sum:
        return Sum([(weight, self)])

    __rmul__ = __mul__


class ZeroReward(Reward):
    """Always 0, for callers that need only the transitions."""

    threaded = False

    @accepts_numpy
    def __call__(self, state: State[Array], observation: dict[str, Array]) -> Array:
        return to_float32(state.step * 0)


class FunctionReward(Reward):
    """A reward that is a function of the state and the observation."""

    def __init__(self, function: Callable[[State[Tensor], Observation], Tensor]) -> None:
        self.function = function

    def __repr__(self) -> str:
        return getattr(self.function, "__qualname__", type(self.function).__name__)

    def __call__(self, state: State[Tensor], observation: Observation) -> Tensor:
        reward, shape = self.function(state, observation), tuple(observation["time"].shape[:1])
        if not isinstance(reward, Tensor) or reward.shape != shape:
            raise GlimpseError(
                f"The reward {self} must return a tensor of shape {shape}, got {describe_value(reward)}."
            )
        return reward.float()


class Sum(Reward):
    """A weighted sum of rewards. `terms` are pairs of a weight and a reward."""

    def __init__(self, terms: list[tuple[float, Reward]]) -> None:
        self.terms = terms
        self.per_glimpse = all(reward.per_glimpse for _, reward in terms)
        self.threaded = any(reward.threaded for _, reward in terms)

    def __repr__(self) -> str:
        return " + ".join(f"{weight:g} * ({reward})" for weight, reward in self.terms)

    def answers(self, world: World) -> int:
        return max(reward.answers(world) for _, reward in self.terms)

    def prepare(self, core: BatchContext) -> None:
        self.terms = [(weight, copy.copy(reward)) for weight, reward in self.terms]
        for _, reward in self.terms:
            reward.prepare(core)

    @accepts_numpy
    def begin(self, state: State[Array], observation: dict[str, Array], rows: Array | None) -> None:
        for _, reward in self.terms:
            call_with_tensors(reward.begin, state, observation, rows)

    @accepts_numpy
    def __call__(self, state: State[Array], observation: dict[str, Array]) -> Array:
        total: Any = sum(
            float(weight) * call_with_tensors(reward.__call__, state, observation)
            for weight, reward in self.terms
        )
        return total
