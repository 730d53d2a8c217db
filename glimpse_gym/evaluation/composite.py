"""Combines several perceivers into one."""

from collections import ChainMap
from typing import Any

from glimpse_gym.core import Episodes, Observation, Truth
from glimpse_gym.evaluation.protocols import HasMeanings


class CompositePerceiver:
    """Forwards every call to all of `perceivers`.

    It has exactly the metrics and optional members that they have. Where several have one, the first wins.
    """

    def __init__(self, perceivers: list[Any]) -> None:
        self.perceivers = perceivers
        self.meanings = dict(ChainMap(*(dict(p.meanings) for p in perceivers if isinstance(p, HasMeanings))))

    def reset(self, episodes: Episodes) -> None:
        for perceiver in self.perceivers:
            perceiver.reset(episodes)

    def observe(self, observation: Observation) -> None:
        for perceiver in self.perceivers:
            perceiver.observe(observation)

    def score(self, truth: Truth) -> ChainMap[str, Any]:
        return ChainMap(*(perceiver.score(truth) for perceiver in self.perceivers))

    def __getattr__(self, name: str) -> Any:
        for perceiver in vars(self).get("perceivers", ()):  # `copy` and `pickle` call this before it is set
            if hasattr(perceiver, name):
                return getattr(perceiver, name)
        raise AttributeError(f"No member of this CompositePerceiver has the attribute {name!r}.")


def get_member_perceivers(perceiver: Any) -> list[Any]:
    return perceiver.perceivers if isinstance(perceiver, CompositePerceiver) else [perceiver]
