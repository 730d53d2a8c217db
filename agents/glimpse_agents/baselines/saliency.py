"""The bottom-up saliency gaze baseline, which uses the image and ignores the task."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import adaptive_avg_pool2d, avg_pool2d, pad

from glimpse_agents.baselines.center import Center
from glimpse_gym import Episodes, Observation, World
from glimpse_gym.data import FRAME, GRID, cells
from glimpse_gym.envs.gaze import OVERVIEW_FACTOR
from glimpse_gym.evaluation import build_blur_matrix

CENTRE_SURROUND_STDS = ((1.0, 4.0), (2.5, 12.0))
"""The standard deviations of the centre and the surround at each scale, in pixels of the 60x80 image."""
MAX_FIT_ITEMS = 200
INVERSE_TEMPERATURE = 2.0
"""Scales the saliency map. A larger value gives less diversity than humans on OSIE's validation split."""
INHIBITION_NATS, INHIBITION_STD, INHIBITION_DECAY = 4.0, 16.0, 0.7
"""Inhibition of return: its depth, its radius in pixels, and the fraction left after each fixation."""


def compute_conspicuity_maps(images: Tensor) -> Tensor:
    """Map (batch, 3, 60, 80) images in [0, 1] to (batch, maps, 1200), each with mean 0 and std at most 1.

    The maps are the centre-surround contrasts of intensity, two colour opponencies and two edge orientations
    at each scale, followed by the two edge magnitudes.
    """
    red, green, blue = images.unbind(1)
    intensity = images.mean(1)
    edges = [pad(intensity.diff(dim=2), (0, 1)).abs(), pad(intensity.diff(dim=1), (0, 0, 0, 1)).abs()]
    channels = torch.stack([intensity, red - green, blue - (red + green) / 2, *edges], 1)
    contrasts = [
        (_blur_maps(channels, centre_std) - _blur_maps(channels, surround_std)).abs()
        for centre_std, surround_std in CENTRE_SURROUND_STDS
    ]
    maps = avg_pool2d(_blur_maps(torch.cat([*contrasts, channels[:, 3:]], 1), 1.5), 2).flatten(2)
    maps = (maps + 1e-3).sqrt()
    return (maps - maps.mean(2, keepdim=True)) / (maps.std(2, keepdim=True) + 1e-2)


class Saliency(Center):
    """A noisy winner-take-all on a saliency map, with inhibition of return.

    The map is a weighted sum of the conspicuity maps and the centre bias. Its weights maximise the likelihood
    of the training fixations. After Itti, Koch and Niebur, 1998: https://doi.org/10.1109/34.730558
    """

    view = "full"

    def __init__(self, training_world: World) -> None:
        super().__init__(training_world)
        scene_indices = np.unique(np.linspace(0, len(training_world) - 1, MAX_FIT_ITEMS).astype(np.int64))
        image_indices = training_world.picture(torch.from_numpy(scene_indices).to(training_world.device))
        overview_size = FRAME[1] // OVERVIEW_FACTOR, FRAME[0] // OVERVIEW_FACTOR
        overviews = torch.cat(
            [
                adaptive_avg_pool2d(training_world.pixels.read_images(indices).cpu() / 255, overview_size)
                for indices in image_indices.split(20)
            ]
        )
        items = [training_world.gaze_set.items[index] for index in scene_indices]
        fixated_cells = [cells(np.concatenate(item.scanpaths()), item.size) for item in items]
        counts = np.stack([np.bincount(indices, minlength=GRID[0] * GRID[1]) for indices in fixated_cells])
        self.weights = _fit_weights(
            self._compute_feature_maps(overviews), torch.tensor(counts / counts.sum(), dtype=torch.float32)
        )

    def reset(self, episodes: Episodes) -> None:
        super().reset(episodes)
        self._saliency: Tensor | None = None
        self._inhibition = torch.zeros(episodes.size, len(self._cell_indices), device=episodes.device)

    def compute_logits(self, observation: Observation) -> Tensor:
        episodes = self._episodes
        if self._saliency is None:
            _, unique_indices, inverse_indices = np.unique(
                episodes.keys, return_index=True, return_inverse=True
            )
            maps = self._compute_feature_maps(observation["image"][unique_indices])
            saliency = (self.weights.to(maps.device).unsqueeze(1) * maps).sum(1)
            self._saliency = saliency[:, self._cell_indices][inverse_indices]
        else:
            offsets = episodes.actions.grid.points - episodes.centre(observation)[:, None, :2]
            fixation_map = torch.exp(
                offsets.square().sum(2) / (-2 * (INHIBITION_STD * episodes.frame.width / FRAME[0]) ** 2)
            )
            self._inhibition = fixation_map.maximum(INHIBITION_DECAY * self._inhibition)
        return INVERSE_TEMPERATURE * self._saliency - INHIBITION_NATS * self._inhibition

    def _compute_feature_maps(self, images: Tensor) -> Tensor:
        log_bias = self.log_bias.to(images.device).expand(len(images), 1, -1)
        return torch.cat([compute_conspicuity_maps(images), log_bias], 1)


def _blur_maps(maps: Tensor, std: float) -> Tensor:
    y_weights, x_weights = (
        torch.from_numpy(build_blur_matrix(size, std)).to(maps) for size in maps.shape[-2:]
    )
    return y_weights.T @ maps @ x_weights


@torch.enable_grad()
def _fit_weights(maps: Tensor, fixation_fractions: Tensor) -> Tensor:
    """Return the (maps,) weights that minimise the L2-regularised cross-entropy of a softmax over cells.

    Args:
        maps: (items, maps, 1200).
        fixation_fractions: (items, 1200): each cell's fraction of all fixations.
    """
    weights = torch.zeros(maps.shape[1], requires_grad=True)
    optimiser = torch.optim.LBFGS([weights], max_iter=30, line_search_fn="strong_wolfe")

    def compute_loss() -> Tensor:
        optimiser.zero_grad()
        logits = (weights.expand(len(maps), 1, -1) @ maps).squeeze(1)
        loss = 1e-3 * weights.square().sum() - (fixation_fractions * logits.log_softmax(1)).sum()
        loss.backward()
        return loss

    optimiser.step(compute_loss)
    return weights.detach()
