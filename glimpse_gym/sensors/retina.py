"""The foveated retina, the crop that is its finest scale, and the zoom that selects one of its scales."""

import torch
from torch import Tensor

from glimpse_gym.backend import Array, accepts_numpy, convert_like, to_torch
from glimpse_gym.backend.kernels.border import BorderCorrection, correct_borders
from glimpse_gym.backend.kernels.window import WindowPooling
from glimpse_gym.errors import GlimpseError, require_count
from glimpse_gym.sensors.base import Sensor
from glimpse_gym.sensors.coordinates import (
    Frame,
    get_pixel,
    get_source_pixel,
    get_source_size,
    get_zoom_level,
    has_box,
)

MAX_SCALES = 8
MAX_SPAN = 4096
"""The largest width of the widest scale, in pixels."""


class Retina(Sensor):
    """`scales` concentric crops, each twice as wide as the previous one and area-averaged down to `size`.

    This is the sensor of [Mnih et al., 2014](https://arxiv.org/abs/1406.6247). A glimpse is
    (scales * channels, size, size), with the finest scale first. Pixels outside the scene are 0.
    """

    def __init__(self, size: int, scales: int) -> None:
        self.size, self.scales = (
            require_count("size", size, MAX_SPAN),
            require_count("scales", scales, MAX_SCALES),
        )
        if (span := self.size << (self.scales - 1)) > MAX_SPAN:
            raise GlimpseError(
                f"The widest scale must span at most {MAX_SPAN:,} pixels, got {span:,} from size={size} and "
                f"scales={scales}."
            )
        self.acuity = self._compose_scales({scale: self._make_acuity(scale) for scale in range(scales)})

    def __repr__(self) -> str:
        return f"Retina(size={self.size}, scales={self.scales})"

    def prepare(self, frame: Frame, inside: bool) -> None:
        self._pooling = WindowPooling(frame.shape, self.size, self.scales, inside, frame.device)
        self._correction = BorderCorrection((frame.width, frame.height), self.size, self.scales, frame.device)

    @accepts_numpy
    def __call__(self, images: Array, scene: Array, centre: Array) -> Array:
        return self._pooling(images, scene, centre)

    @accepts_numpy
    def undimmed(self, glimpse: Array, centre: Array) -> Array:
        if self.scales == 1:
            return glimpse
        if not has_box(centre):
            return self._correction(glimpse, centre)
        centres = to_torch(centre)
        all_scales = torch.arange(self.scales, device=centres.device)[None]
        scales = get_zoom_level(centres)[:, None] if self.levels > 1 else all_scales
        corrected = correct_borders(
            to_torch(glimpse), get_source_pixel(centres), get_source_size(centres), scales
        )
        return convert_like(corrected, glimpse)

    def origins(self, channels: int) -> Tensor:
        indices, scale_size = torch.arange(self.size**2).view(self.size, self.size), channels * self.size**2
        return self._compose_scales({scale: indices + scale * scale_size for scale in range(self.scales)})

    @property
    def fovea(self) -> Tensor:
        return torch.ones(self.size, self.size, dtype=torch.bool)

    def _make_acuity(self, scale: int) -> Tensor:
        return torch.full((self.size, self.size), 0.5**scale)

    def _compose_scales(self, layers: dict[int, Tensor]) -> Tensor:
        """Upsample each scale's (size, size) layer to its extent in the window, with finer scales on top."""
        span = self.size << (self.scales - 1)
        window = layers[min(layers)].new_zeros(span, span)
        for scale in reversed(layers):
            start = span // 2 - (self.size << scale) // 2
            extent = slice(start, start + (self.size << scale))
            window[extent, extent] = (
                layers[scale].repeat_interleave(2**scale, 0).repeat_interleave(2**scale, 1)
            )
        return window


class Crop(Retina):
    """A square crop. A glimpse is (channels, size, size)."""

    def __init__(self, size: int, scales: int = 1) -> None:
        if scales != 1:
            raise GlimpseError(f"A crop has one scale, got scales={scales}. Use sensor='retina' for several.")
        super().__init__(size, 1)

    def __repr__(self) -> str:
        return f"Crop(size={self.size})"


class Zoom(Retina):
    """The scale of a retina that the centre's zoom level selects. A glimpse is (channels, size, size)."""

    def __init__(self, size: int, scales: int) -> None:
        super().__init__(size, scales)
        self.levels = scales

    def __repr__(self) -> str:
        return f"Zoom(size={self.size}, scales={self.scales})"

    def __call__(self, images: Tensor, scene: Tensor, centre: Tensor) -> Tensor:  # type: ignore[override]
        scales = self._pooling(images, scene, get_pixel(centre)).unflatten(1, (self.scales, -1))
        return scales[torch.arange(len(scales), device=scales.device), get_zoom_level(centre)]

    def layers(self, channels: int) -> tuple[Tensor, Tensor]:
        indices = torch.arange(self.size**2).view(self.size, self.size)
        acuities = [self._compose_scales({level: self._make_acuity(level)}) for level in range(self.levels)]
        origins = [self._compose_scales({level: indices}) for level in range(self.levels)]
        return torch.stack(acuities), torch.stack(origins)
