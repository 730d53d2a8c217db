"""The centre-bias gaze baseline, which ignores the image."""

import torch
from torch import Tensor

from glimpse_gym import Episodes, Feature, Observation, World
from glimpse_gym.core import hashed_random
from glimpse_gym.data import cells
from glimpse_gym.evaluation import compute_center_bias


class Center:
    """Samples fixations from the training split's centre bias, with its observers' lengths and durations."""

    def __init__(self, training_world: World) -> None:
        training_world.require(f"`{type(self).__name__.lower()}` is fitted to observers", Feature.OBSERVERS)
        self.log_bias = (
            torch.tensor(compute_center_bias(training_world.training.gaze_set), dtype=torch.float32)
            .log()
            .flatten()
        )

    def reset(self, episodes: Episodes) -> None:
        self._episodes = episodes
        # For each point of the action grid, the cell of a 30x40 map that contains it.
        cell_indices = cells(
            episodes.actions.grid.points.cpu().numpy(), (episodes.frame.width, episodes.frame.height)
        )
        self._cell_indices = torch.from_numpy(cell_indices).to(episodes.device)

    def compute_logits(self, observation: Observation) -> Tensor:
        """Return the next fixation's (batch, points) logits. Call it exactly once per step."""
        return self.log_bias.to(self._episodes.device)[self._cell_indices].expand(self._episodes.size, -1)

    def act(self, observation: Observation) -> Tensor:
        gumbel = hashed_random.to_gumbel(self._episodes.uniform(observation, len(self._cell_indices)))
        return self._episodes.choose(self.compute_logits(observation) + gumbel, observation)

    def log_prob(self, observation: Observation, action: Tensor) -> Tensor:
        actions = self._episodes.actions
        position = actions.grid.nearest(actions.decode(action, self._episodes.centre(observation)).centre)
        return self.compute_logits(observation).log_softmax(1).gather(1, position.unsqueeze(1)).squeeze(1)
