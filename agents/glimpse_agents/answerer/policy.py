"""The policy `infogain`, for searches and for questions."""

import torch
from torch import Tensor

from glimpse_agents.answerer.encoder import CELL_SIZE, COLUMN_COUNT, ROW_COUNT, compute_cell_centres
from glimpse_agents.answerer.network import AnswererModel, Belief
from glimpse_agents.histories import HistoryGroups
from glimpse_gym import Episodes, Observation

DETECTION_THRESHOLD = 0.5
"""The probability of the 3x3 cells around the mode, above which `SearchInfoGain` fixates their centroid."""


class SearchInfoGain:
    """Fixates where the entropy of the target's position is expected to fall most, and then the target."""

    def __init__(self, model: AnswererModel) -> None:
        self._policy_model, self._gain_network = model.scout, model.gain

    def reset(self, episodes: Episodes) -> None:
        self._episodes, self._canvas = episodes, episodes.canvas()
        self._tokens = self._policy_model.tokenise_tasks(episodes.tasks).unsqueeze(1)
        self._groups = HistoryGroups(episodes, self._tokens)

    @torch.no_grad()
    def act(self, observation: Observation) -> Tensor:
        belief = self._update_belief(observation)
        probabilities, cell_centres = (
            belief.positions[:, 0, 0].exp(),
            compute_cell_centres(self._episodes.device),
        )
        distances = (cell_centres - cell_centres[probabilities.argmax(1), None]).abs().amax(2)
        weights = probabilities * (distances <= CELL_SIZE)
        mass = weights.sum(1, keepdim=True)
        centroid = (weights.unsqueeze(2) * belief.cells.centres).sum(1) / mass
        fixation = torch.where(mass > DETECTION_THRESHOLD, centroid, self._choose_fixation(belief))
        return self._episodes.look_at(fixation[self._groups.sources], observation)

    def _update_belief(self, observation: Observation) -> Belief:
        """Add the glimpses, and return the belief of each of the groups' representatives."""
        self._canvas.paste(observation["glimpse"], self._episodes.centre(observation))
        self._groups.update(observation)
        env_indices = self._groups.representatives
        cells = self._policy_model.describe_canvases(self._canvas.picture, self._canvas.acuity, env_indices)
        return self._policy_model.compute_belief(cells, self._tokens[env_indices])

    def _choose_fixation(self, belief: Belief) -> Tensor:
        """Return each representative's candidate fixation with the highest predicted gain."""
        acuity = self._canvas.acuity[self._groups.representatives]
        rows, columns = (
            torch.arange(count, device=self._episodes.device).expand(len(acuity), -1)
            for count in (ROW_COUNT, COLUMN_COUNT)
        )
        best_cell = self._gain_network(belief, acuity, rows, columns).flatten(1).argmax(1)
        return belief.cells.centres.take_along_dim(best_cell.view(-1, 1, 1), 1)[:, 0]


class QuestionInfoGain(SearchInfoGain):
    """Fixates where the answer's entropy is expected to fall most. `predict` must precede each `act`."""

    @torch.no_grad()
    def predict(self, observation: Observation) -> Tensor:
        self._belief = self._update_belief(observation)
        return self._belief.answers[self._groups.sources, 0]

    @torch.no_grad()
    def act(self, observation: Observation) -> Tensor:
        return self._episodes.look_at(self._choose_fixation(self._belief)[self._groups.sources], observation)
