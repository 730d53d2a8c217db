"""The base class of sensors."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from glimpse_gym.backend import accepts_numpy
from glimpse_gym.sensors.coordinates import Frame, get_zoom_level


class Sensor(ABC):
    """Subclass this, set `acuity`, implement `__call__`, and pass an instance as `sensor=`."""

    acuity: Tensor
    """(size, size) in [0, 1]: the resolution of each pixel of the window around the centre. A pixel counts as
    seen if its acuity is 1."""
    levels = 1
    """The number of zoom levels that an action chooses from."""

    def prepare(self, frame: Frame, inside: bool) -> None:  # noqa: B027
        """Precompute tables. It is called once, on the environment's copy of the sensor.

        Args:
            frame: The shape and the device of the scenes.
            inside: Whether the fovea always lies inside the frame.
        """

    @abstractmethod
    def __call__(self, images: Tensor, scene: Tensor, centre: Tensor) -> Tensor:
        """Return one glimpse per environment, as float32 in [0, 1].

        Args:
            images: (images, channels, height, width) uint8.
            scene: (batch,) indices into `images`.
            centre: (batch, 2) x and y, in pixels.
        """

    def origins(self, channels: int) -> Tensor:
        """Return (size, size): the index of each window pixel's first channel in the flattened glimpse.

        A canvas needs it. The default is correct if the glimpse is the window itself.
        """
        return torch.arange(self.acuity.numel()).view(self.acuity.shape)

    def layers(self, channels: int) -> tuple[Tensor, Tensor]:
        """Return the acuity and the origins at each zoom level, both (levels, size, size)."""
        return self.acuity.unsqueeze(0), self.origins(channels).unsqueeze(0)

    @accepts_numpy
    def undimmed(self, glimpse: Tensor, centre: Tensor) -> Tensor:
        """Return the glimpses, corrected for the zero padding in coarse pixels at the scene's border.

        A canvas applies it to every glimpse that is pasted.
        """
        return glimpse

    def sides(self, centres: Tensor) -> Tensor:
        """Return the size of the fovea's window at each centre, in pixels. Each zoom level doubles it."""
        return len(self.fovea) * 2 ** get_zoom_level(centres)

    @property
    def fovea(self) -> Tensor:
        """The mask of pixels with acuity 1, cropped to the smallest centred square that contains them."""
        seen = self.acuity >= 1
        while len(seen) > 2 and seen[1:-1, 1:-1].sum() == seen.sum():
            seen = seen[1:-1, 1:-1]
        return seen
