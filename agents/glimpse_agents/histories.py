"""Finds the episodes of a batch that have seen the same glimpses, so that a network runs once for them."""

from collections.abc import Callable

import torch
from torch import Tensor

from glimpse_gym import Episodes, Observation


class HistoryGroups:
    """Groups episodes by their glimpses so far. A scene's repeats and an image's questions often share them.

    Args:
        episodes: The batch.
        contexts: (batch, ...) integers that must also be equal within a group, such as the task's tokens.

    Attributes:
        indices: (batch,) the index of each episode's group.
        representatives: The index of one episode from each group that has not stopped.
        sources: (batch,) each episode's index among the representatives. That of a stopped episode is 0.
    """

    def __init__(self, episodes: Episodes, contexts: Tensor | None = None) -> None:
        self._episodes, self.indices = episodes, torch.zeros_like(episodes.seeds)
        if contexts is not None:
            self.indices = split_groups(self.indices, contexts)

    def update(self, observation: Observation) -> None:
        """Split the groups by the latest glimpse."""
        time, centre = observation["time"], self._episodes.centre(observation)
        self.indices = split_groups(self.indices, time, centre, observation["glimpse"])
        active_indices = (time[:, 0] == time.max()).nonzero()[:, 0]
        self.representatives, inverse = select_representatives(active_indices, self.indices)
        self.sources = torch.zeros_like(self.indices).index_copy_(0, active_indices, inverse)

    def map_active(self, function: Callable[..., Tensor], *inputs: Tensor) -> Tensor:
        """Return `function(*inputs)`, computed once per group. A stopped episode's result is arbitrary."""
        return function(*(values[self.representatives] for values in inputs))[self.sources]


def split_groups(indices: Tensor, *keys: Tensor) -> Tensor:
    """Return (batch,) group indices that are equal where `indices` and all (batch, ...) `keys` are."""
    rows = torch.cat([indices[:, None], *(key.flatten(1) for key in keys)], 1)
    return rows.unique(dim=0, return_inverse=True)[1]


def select_representatives(env_indices: Tensor, keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the first of `env_indices` with each of the (batch,) `keys`, and the inverse indices."""
    unique_keys, inverse = keys[env_indices].unique(return_inverse=True)
    representatives = torch.zeros_like(unique_keys).scatter_reduce_(
        0, inverse, env_indices, "amin", include_self=False
    )
    return representatives, inverse
