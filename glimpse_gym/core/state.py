"""The mutable state of a batch of episodes."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Generic

import numpy as np
import torch
from torch import Tensor

from glimpse_gym.backend import Array, NumpyRecord, to_numpy, to_torch

UNSET_COORDINATE = -(2**20)
"""The value in `State.path` of a glimpse that has not been taken yet."""


@dataclass
class State(Generic[Array]):
    """The state of each environment in a batch, as tensors on its device. Rewards must not modify it."""

    key: Array
    """(batch,) a hash of the environment's seed."""
    episode: Array
    """(batch,) the number of episodes started since the environment was seeded."""
    scene: Array
    """(batch,) the index of the scene, which is an item in a gaze environment."""
    step: Array
    """(batch,) the number of glimpses since the reset. In a gaze environment it is the scanpath's length."""
    centre: Array
    """(batch, 2) the centre of the current glimpse, in pixels. A zoom or a box appends entries."""
    path: Array
    """(steps + 1, batch, 2) all centres since the reset, including the reset's. Later entries are -2**20."""
    scanpaths: Array
    """(batch, steps + 1, 3) float32 x, y and ms, if actions have durations. The first `step` are valid."""
    turn: Array
    """(batch, 2) the offset of the agent's frame from the scene's in pixels, if the azimuth is hidden."""
    answer: Array
    """(batch,) the answer in the latest action."""
    moved: Array
    """(batch,) whether the latest step took a new glimpse."""
    ended: Array
    """(batch,) whether the latest step terminated the episode."""
    done: Array
    """(batch,) whether the episode has terminated or been truncated."""
    invalid: Array
    """(batch,) whether an action was invalid and its error has not been raised yet."""
    all_moved: bool
    """True only if `moved` is true for all environments. Reading it does not synchronise with the device."""
    observer: Array | None
    """(batch,) while observers are replayed, the index of the replayed one, who is excluded from scoring."""
    answer_texts: dict[int, str]
    """The text of `answer` by environment index, for the answers that an agent gave as text."""

    @property
    def actions_taken(self) -> Array:
        """(batch,) the action count, including one that stops or answers, if the latest step acted."""
        return self.step + ~self.moved


class NumpyState(State[np.ndarray], NumpyRecord):
    """The state of a batch that steps in NumPy."""

    def to_torch(self) -> State[Tensor]:
        return _TensorView(self)


class _TensorView(State[Tensor]):
    """Converts each field of a `NumpyState` on access, so that there is only one state to update."""

    def __init__(self, source: NumpyState) -> None:
        vars(self)["_source"] = source

    def __getattr__(self, name: str) -> Any:
        return to_torch(getattr(self._source, name))

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._source, name, to_numpy(value))

    def __reduce__(self) -> tuple[Any, ...]:
        return _TensorView, (self._source,)


def create_state(batch_size: int, max_steps: int, centre_size: int, device: torch.device) -> State[Tensor]:
    """Return a state of zeros. `centre_size` is the number of entries in a centre."""
    zeros = partial(torch.zeros, dtype=torch.int64, device=device)
    return State(
        **{name: zeros(batch_size) for name in ("key", "episode", "scene", "step", "answer")},
        **{name: zeros(batch_size, dtype=torch.bool) for name in ("moved", "ended", "done", "invalid")},
        all_moved=False,
        observer=None,
        answer_texts={},
        centre=zeros(batch_size, centre_size),
        turn=zeros(batch_size, 2),
        path=zeros(max_steps + 1, batch_size, centre_size),
        scanpaths=zeros(batch_size, max_steps + 1, 3, dtype=torch.float32),
    )
