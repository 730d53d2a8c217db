"""The error of the prior prediction within the fovea, which the `surprise` reward sums.

The prior is the training split's mean image, or its per-pixel class distribution if the scenes have class
maps. Each class returns (batch, planes, size, size) terms of the mean error over the scene.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import avg_pool2d, pad

from glimpse_gym.backend import Array, DeviceBuffer, call_with_tensors
from glimpse_gym.backend.kernels.gather import RunGather
from glimpse_gym.backend.kernels.novelty import Patches
from glimpse_gym.core import World
from glimpse_gym.data import Allocate, compute_fingerprint, load_or_build
from glimpse_gym.sensors import Crop, Retina


class PixelErrors:
    """Computes the squared error of the mean image at each pixel of the fovea."""

    def __init__(self, world: World) -> None:
        self._world, self._crop = world, Crop(len(world.sensor.fovea))
        self._crop.prepare(world.frame, world.FOVEA_INSIDE)
        self._scale = world.frame.size**-0.5  # its square turns a sum over pixels into the scene's mean
        self._mean_patches = Patches(world.tensor(world.moments.mean) * self._scale, self._crop.size)

    def __call__(self, scene: Array, centre: Array, glimpse: Array) -> Array:
        world = self._world
        if type(world.sensor) is Retina:
            glimpse = glimpse[:, : world.frame.channels]
        elif type(world.sensor) is not Crop:  # a custom sensor may transform the pixels
            glimpse = world.pixels.read_glimpses(self._crop, call_with_tensors(world.picture, scene), centre)
        return self._mean_patches.compute_squared_residuals(centre, glimpse, self._scale)


class CellErrors:
    """Reads the error of each cell of the fovea from a cached table for all images.

    Cells of `cell_size` pixels are aligned with every reachable window, so a step reads one value per cell.
    """

    def __init__(self, world: World, cell_size: int) -> None:
        self._world, frame, size = world, world.frame, len(world.sensor.fovea)
        # The table is padded to complete cells, and far enough for a fovea that leaves the frame.
        border = 0 if world.FOVEA_INSIDE else size
        left, top = (border + (size // 2 - axis.start) % cell_size for axis in (world.grid.x, world.grid.y))
        padding = (left, border, top, border)
        shape = ((frame.height + top + border) // cell_size, (frame.width + left + border) // cell_size)
        x, y = (
            (torch.arange(extent) + margin - size // 2) // cell_size
            for extent, margin in ((frame.width, left), (frame.height, top))
        )
        block_shape = size // cell_size, size // cell_size
        self._gather = RunGather.for_blocks((1, *shape), block_shape, x, y, world.device)
        cpu_world = world.on_cpu()

        def build_table(allocate: Allocate) -> dict[str, np.ndarray]:
            table = allocate("table", (len(world.pixels), *shape), np.float32)
            chunk_size = 2**22 // frame.size + 1
            for start in range(0, len(table), chunk_size):
                chunk = slice(start, start + chunk_size)
                errors = pad(_compute_errors(cpu_world, chunk), padding)
                table[chunk] = avg_pool2d(errors, cell_size, divisor_override=1).numpy()
            return {"table": table}

        prior = cpu_world.moments.mean if cpu_world.class_prior is None else cpu_world.class_prior.numpy()
        settings = [cpu_world.fingerprint, compute_fingerprint(prior), cell_size, padding]
        self._table = DeviceBuffer(
            world.tensor(load_or_build("surprise", build_table, settings=settings)["table"])
        )

    def __call__(self, scene: Array, centre: Array, glimpse: Array) -> Array:
        return self._gather(
            self._table.view_like(scene), call_with_tensors(self._world.picture, scene), centre
        )


class ClassErrors:
    """Computes the cross-entropy at each pixel of the fovea, where a table would double the GPU memory."""

    def __init__(self, world: World) -> None:
        assert world.class_prior is not None and world.class_maps is not None
        self._class_maps, self._costs = world.class_maps, _compute_class_costs(world.class_prior)
        size = len(world.sensor.fovea)
        self._offsets = torch.arange(size, device=world.device) - size // 2

    def __call__(self, scene: Tensor, centre: Tensor, glimpse: Tensor) -> Tensor:
        x, y = (centre.unsqueeze(2) + self._offsets).unbind(1)
        x, y = x[:, None, None], y[:, None, :, None]
        classes = self._class_maps[scene.view(-1, 1, 1, 1), y, x]
        return self._costs[classes.clamp(max=len(self._costs) - 1).long(), y, x]


def _compute_class_costs(prior: Tensor) -> Tensor:
    """Return (classes + 1, height, width): each class's term of the mean cross-entropy, and 0 for void."""
    return pad(-prior.log(), (0, 0, 0, 0, 0, 1)) / prior[0].numel()


def _compute_errors(world: World, image_slice: slice) -> Tensor:
    """Return (images, height, width): each pixel's term of the prior's mean error."""
    if world.class_prior is None or world.class_maps is None:
        residuals = world.pixels.read_images(image_slice) / 255 - world.tensor(world.moments.mean)
        return residuals.square_().sum(1) / world.frame.size
    costs = _compute_class_costs(world.class_prior)
    return costs.gather(0, world.class_maps[image_slice].clamp(max=len(costs) - 1).long())
