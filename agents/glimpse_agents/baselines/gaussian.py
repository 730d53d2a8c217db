"""A Gaussian model of the training images: principal components plus isotropic noise."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from glimpse_gym import Feature, World
from glimpse_gym.data import load_or_build

MAX_COMPONENTS = 32
MAX_FIT_IMAGES = 1000
TARGET_CELL_COUNT, VIEW_CELL_SIZE = 1200, 4
"""Images are pooled to about this many cells, and view-grids to cells of this side length in pixels."""
NOISE_INFLATION = 3.0
"""The ratio of a cell's noise variance to the residual variance. Neighbours' residuals are correlated."""


class GaussianSceneModel:
    def __init__(self, training_world: World) -> None:
        arrays = load_or_build(
            "components",
            lambda _: _fit_components(training_world),
            settings=[training_world.fingerprint, training_world.hidden_azimuth, MAX_COMPONENTS],
        )
        self._loadings = training_world.tensor(arrays["loadings"])
        self._noise_variance = float(arrays["noise"][0])
        self._outer_products = (
            (self._loadings.unsqueeze(4) * self._loadings.unsqueeze(3)).flatten(0, 2).flatten(1)
        )

    def compute_shared_variance(self, size: tuple[int, ...]) -> Tensor:
        """Return each pixel's variance in the components, as a map of `size`, which is (height, width)."""
        return _upsample_cells(self._loadings.square().sum(3)[None], size)[0]

    def compute_explained_variance(self, acuity: Tensor) -> Tensor:
        """Return each pixel's prior minus posterior variance, given the pixels at which `acuity` is not 0.

        `acuity` and the result are (batch, height, width).
        """
        channels, row_count, column_count, component_count = self._loadings.shape
        seen_fraction = F.adaptive_avg_pool2d(acuity.sign().unsqueeze(1), (row_count, column_count))
        cell_precisions = seen_fraction.expand(-1, channels, -1, -1).flatten(1) / self._noise_variance
        outer_products = self._outer_products.to(acuity.device)
        with torch.autocast(acuity.device.type, enabled=False):
            prior = torch.eye(component_count, device=acuity.device)
            precision = prior + (cell_precisions @ outer_products).view(-1, component_count, component_count)
            posterior = torch.cholesky_inverse(torch.linalg.cholesky_ex(precision).L)
            explained = (prior - posterior).flatten(1) @ outer_products.T
        return _upsample_cells(explained.view(-1, channels, row_count, column_count), acuity.shape[1:])


def _upsample_cells(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Average (batch, channels, rows, columns) over the channels, and resize it to (batch, *size)."""
    return F.interpolate(maps.mean(1, keepdim=True), size, mode="nearest-exact")[:, 0]


def _fit_components(world: World) -> dict[str, np.ndarray]:
    """Fit the model to at most `MAX_FIT_IMAGES` images.

    Returns:
        `loadings`, the (channels, rows, columns, components) principal components scaled by their standard
        deviations, and `noise`, the (1,) noise variance of a cell.
    """
    height, width = world.frame.shape[1:]
    cell_size = (
        VIEW_CELL_SIZE
        if Feature.VIEWS in world.has
        else math.ceil(math.sqrt(height * width / TARGET_CELL_COUNT))
    )
    grid_shape = (math.ceil(height / cell_size), math.ceil(width / cell_size))
    # If the azimuth is hidden from the agent, rotate each view-grid by a different number of views.
    shift = world.grid.x.step if world.hidden_azimuth else 0
    image_indices = range(0, len(world.pixels), math.ceil(len(world.pixels) / MAX_FIT_IMAGES))
    images = (world.pixels.read_images(slice(index, index + 1))[0] for index in image_indices)
    pooled = torch.stack(
        [
            F.adaptive_avg_pool2d(image.roll(shift * index, 2) / 255, grid_shape).cpu()
            for index, image in enumerate(images)
        ]
    )
    centred = (pooled - pooled.mean(0)).flatten(1).double() / math.sqrt(len(pooled))
    # With few images, `MAX_COMPONENTS` would overfit: it would explain them fully, and other images far less.
    component_count = min(MAX_COMPONENTS, len(pooled) // 8 + 1)
    loadings = centred.T @ torch.linalg.eigh(centred @ centred.T).eigenvectors[:, -component_count:]
    residual_variance = (centred.square().sum() - loadings.square().sum()) / len(loadings)
    return {
        "loadings": loadings.view(*pooled.shape[1:], -1).float().numpy(),
        "noise": np.array([max(NOISE_INFLATION * float(residual_variance), 1e-4)]),
    }
