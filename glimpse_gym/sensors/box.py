"""The sensor that delivers any rectangle of a scene in a fixed budget of pixels."""

import torch
from torch import Tensor

from glimpse_gym.backend.kernels.resize import resize_boxes
from glimpse_gym.errors import require_count
from glimpse_gym.sensors.base import Sensor
from glimpse_gym.sensors.coordinates import get_box
from glimpse_gym.sensors.retina import MAX_SCALES, MAX_SPAN


class Box(Sensor):
    """A rectangle of the scene, resized so that its longer side has `size` pixels.

    A glimpse is (channels, size, size). The rectangle keeps its aspect ratio and is at the top left, and the
    remaining pixels are 0.

    Args:
        size: The width and height of a glimpse.
        scales: The number of zoom levels of the action grid.
        window: The side of the square that a grid position stands for at level 0, in pixels of the source.
            A rectangle has acuity 1 if it is no larger. The default is `size`.
    """

    def __init__(self, size: int, scales: int = 1, window: int | None = None) -> None:
        self.size = require_count("size", size, MAX_SPAN)
        self.scales = self.levels = require_count("scales", scales, MAX_SCALES)
        self.window = require_count("window", self.size if window is None else window, 2**24)
        self.acuity = torch.ones(self.size, self.size)

    def __repr__(self) -> str:
        return f"Box(size={self.size}, scales={self.scales}, window={self.window})"

    def __call__(self, images: Tensor, scene: Tensor, centre: Tensor) -> Tensor:
        return resize_boxes(images, scene, get_box(centre), self.size)

    @property
    def fovea(self) -> Tensor:
        return torch.ones(self.size, self.size, dtype=torch.bool)
