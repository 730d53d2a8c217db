"""The uniform random baseline."""

from torch import Tensor

from glimpse_gym import Episodes, Observation, World


class Random:
    """Fixates uniformly random positions, and gives a uniformly random answer."""

    def __init__(self, training_world: World | None = None) -> None:
        """Ignore `training_world`, which the registry passes to every baseline."""

    def reset(self, episodes: Episodes) -> None:
        self._episodes = episodes

    def act(self, observation: Observation) -> Tensor:
        uniform = self._episodes.uniform(observation, len(self._episodes.actions.grid) + 1)
        return self._episodes.choose(
            uniform[:, 1:], observation, answer=(uniform[:, 0] * self._episodes.actions.answers).long()
        )
