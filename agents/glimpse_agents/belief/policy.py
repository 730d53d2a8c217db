"""The belief of a batch of episodes, and the policy `infogain` that follows it."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from glimpse_agents.baselines.coverage import find_widest_scale
from glimpse_agents.belief.network import MAP_SHAPE, BeliefModel
from glimpse_agents.belief.views import encode_views
from glimpse_agents.windows import compute_acuity_maps, count_crops, sum_windows
from glimpse_gym import Episodes, Observation
from glimpse_gym.core import Grid
from glimpse_gym.sensors import Sensor, get_source_size

SUBDIVISION = 4
"""The area that has been seen is tracked at this multiple of the belief's resolution."""
FINE_SHAPE = SUBDIVISION * MAP_SHAPE[0], SUBDIVISION * MAP_SHAPE[1]
WIDEST_CROP = slice(-1, None)


class UndeliveredArea:
    """The part of each scene that no glimpse has delivered at `min_acuity`.

    Attributes:
        mask: (batch, *FINE_SHAPE) 1.0 in that part, and 0.0 elsewhere.
    """

    def __init__(self, grid: Grid, sensor: Sensor, min_acuity: float, batch_size: int) -> None:
        self._grid, self._sensor, self._min_acuity = grid, sensor, min_acuity
        self.mask = torch.ones(batch_size, *FINE_SHAPE, device=grid.frame.device)

    def add_glimpses(self, centres: Tensor) -> None:
        self._sizes = get_source_size(centres)
        self.mask *= compute_acuity_maps(self._sensor, centres, FINE_SHAPE) < self._min_acuity

    def compute_masses(self, probabilities: Tensor) -> Tensor:
        """Return the (batch, *FINE_SHAPE) undelivered part of (batch, *MAP_SHAPE) `probabilities`."""
        fine = F.interpolate(probabilities.unsqueeze(1), FINE_SHAPE, mode="bilinear")[:, 0]
        return fine * self.mask / SUBDIVISION**2

    def score_positions(self, probabilities: Tensor) -> Tensor:
        """Return (batch, positions): the probability that a glimpse there is the first to deliver evidence.

        Only the widest zoom level that delivers evidence scores above 0, as it contains the closer ones.
        """
        sensor, grid = self._sensor, self._grid
        scale = min(find_widest_scale(self._min_acuity), max(sensor.levels, count_crops(sensor)) - 1)
        scores = sum_windows(self.compute_masses(probabilities), grid, sensor, self._sizes, scale)
        level = min(scale, sensor.levels - 1)
        return F.pad(scores, (level * len(grid.points), (sensor.levels - 1 - level) * len(grid.points)))


class BeliefTracker:
    """Updates the belief of each episode of a batch with its glimpses. It reads nothing but observations.

    Attributes:
        area: What the glimpses have not delivered.
    """

    def __init__(self, model: BeliefModel, episodes: Episodes) -> None:
        self._model, self._episodes, settings = model.to(episodes.device), episodes, model.settings
        self.area = UndeliveredArea(
            episodes.actions.grid, episodes.sensor, settings.min_acuity, episodes.size
        )
        self._keys = torch.zeros(episodes.size, *MAP_SHAPE, settings.width, device=episodes.device)
        self._memory = F.pad(self._keys, (0, 1))
        self.set_tasks(episodes.tasks)

    def set_tasks(self, tasks: Sequence[str]) -> None:
        self._tokens = self._model.prior.text.tokenise_texts(tasks).unsqueeze(1)

    @torch.no_grad()
    def update(self, observation: Observation) -> Tensor:
        """Add the glimpses, and return the (batch, *MAP_SHAPE) probabilities of the evidence's position.

        A glimpse at time 0 starts a new episode.
        """
        model, sensor = self._model, self._episodes.sensor
        glimpses, centres = observation["glimpse"], self._episodes.centre(observation)
        settings, is_first = model.settings, self._episodes.step(observation) == 0

        def add_details(env_mask: Tensor, crops: slice) -> None:
            if settings.update_steps and env_mask.any():
                size = (settings.detail_size,) * 2
                views = encode_views(
                    settings.backbone, sensor, glimpses[env_mask], centres[env_mask], size, crops
                )
                self._memory[env_mask] += model.update.summarise_views(views)

        if is_first.any():
            size = settings.overview_height, settings.overview_width
            views = encode_views(
                settings.backbone, sensor, glimpses[is_first], centres[is_first], size, WIDEST_CROP
            )
            self._keys[is_first], self._memory[is_first], self.area.mask[is_first] = model.prior(views), 0, 1
            if count_crops(sensor) > 1:
                add_details(is_first, slice(-1))
        add_details(~is_first, slice(None))
        self.area.add_glimpses(centres)
        keys = model.update(self._keys, self._memory) if self._memory.any() else self._keys
        return model.compute_log_beliefs(keys, self._tokens).exp().view(-1, *MAP_SHAPE)


class BeliefInfoGain:
    """Fixates the window with the most expected information about the content of the evidence.

    A glimpse reveals that content if it is the first to deliver the evidence, and otherwise nothing of it.
    Its expected information is thus proportional to the belief's mass in the undelivered part of its window.

    Attributes:
        belief: (batch, 30, 40) the probability that the evidence is in each cell, as of the last `act`.
    """

    row_bytes = 2**23

    def __init__(self, model: BeliefModel) -> None:
        self._model = model

    def reset(self, episodes: Episodes) -> None:
        self._episodes, self._tracker = episodes, BeliefTracker(self._model, episodes)

    def act(self, observation: Observation) -> Tensor:
        self.belief = self._tracker.update(observation)
        return self._episodes.choose(self._tracker.area.score_positions(self.belief), observation, stop=False)
