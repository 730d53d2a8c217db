"""A compact form of native scenes for training, which cannot afford to decode a source for each example.

A canvas keeps one value of a glimpse at each of its pixels, and that value depends only on the scene and the
acuity. A scene is therefore stored as *layers*: samples of the source at each resolution of the sensor.
"""

import itertools
import math
from functools import lru_cache

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from glimpse_agents.baselines.coverage import find_widest_scale
from glimpse_agents.imaginative.glimpses import Geometry, GlimpseSequence
from glimpse_agents.imaginative.likelihoods import resize_nearest
from glimpse_gym import Sensor, World
from glimpse_gym.progress import track_progress
from glimpse_gym.sensors import Box, Canvas, Frame, get_source_size

LAYER_STRIDE = 2
"""A layer has a sample for every this many pixels of the frame."""


def sample_layers(world: World, scenes: Tensor, min_acuity: float) -> Tensor:
    """Return (scenes, layers * 3, height, width) uint8.

    The first layer samples the source itself. The next ones sample it at the acuities 1, 1/2, 1/4 and so on,
    down to the sensor's lowest and to half of a positive `min_acuity`. A box adds its overview as the last.
    """
    sensor, size = world.sensor, (world.frame.width // LAYER_STRIDE, world.frame.height // LAYER_STRIDE)
    if isinstance(sensor, Box):
        scale_count, base_factor, method = (
            sensor.levels,
            sensor.window / sensor.size,
            Image.Resampling.BICUBIC,
        )
    else:
        acuities = sensor.layers(world.frame.channels)[0]
        lowest_acuity = min(float(acuities[acuities > 0].min()), (min_acuity or 2) / 2)
        scale_count, base_factor, method = find_widest_scale(lowest_acuity) + 1, 1, Image.Resampling.BOX
    layers = np.empty((len(scenes), 1 + scale_count + isinstance(sensor, Box), 3, *size[::-1]), np.uint8)
    for index, scene in enumerate(track_progress(scenes.tolist(), "Sampling scenes")):
        source = world.source_picture(scene)
        factors = [1.0, *(base_factor * 2**scale for scale in range(scale_count))]
        if isinstance(sensor, Box):
            factors.append(max(source.size) / sensor.size)
        for layer, factor in zip(layers[index], factors, strict=True):
            width, height = (max(1, math.floor(extent / factor)) for extent in source.size)
            image = source.resize((width, height), method, reducing_gap=2) if factor > 1 else source
            layer[:] = np.asarray(image.resize(size, Image.Resampling.NEAREST)).transpose(2, 0, 1)
    return torch.from_numpy(layers).flatten(1, 2).to(world.device)


def compute_resolved_variance(layers: Tensor, sensor: Sensor, min_acuity: float) -> Tensor:
    """Return (batch, height, width): the squared difference that a sharp glimpse reveals, summed over RGB.

    It is the difference between the scene at `min_acuity` and at half of that, or between a box's closest
    window and its overview.
    """
    sharp_index = 1 if isinstance(sensor, Box) else 1 + find_widest_scale(min_acuity)
    images = layers.unflatten(1, (-1, 3))
    coarse = images[:, -1 if isinstance(sensor, Box) else sharp_index + 1]
    return (images[:, sharp_index] / 255 - coarse / 255).square().sum(1)


class LayerSequence(GlimpseSequence):
    """Renders canvases from layers. In place of each glimpse, `glimpses` holds the layers of its scene."""

    @classmethod
    def from_layers(cls, layers: Tensor, centres: Tensor, geometry: Geometry) -> LayerSequence:
        return cls(layers.expand(len(centres), -1, -1, -1, -1), centres, geometry)

    def render_canvas(self, stride: int, initial: Tensor | None = None) -> Tensor:
        return self._look_up_pixels(self._compute_acuities(stride, initial).amax(0, keepdim=True))[0]

    def render_canvas_history(self, stride: int, initial: Tensor | None = None) -> list[Tensor]:
        acuities = self._compute_acuities(stride, initial)
        for previous, current in itertools.pairwise(acuities):
            current.clamp_(min=previous)
        return list(self._look_up_pixels(acuities))

    def _compute_acuities(self, stride: int, initial: Tensor | None) -> Tensor:
        """Return (time, batch, 1, height, width): the acuity of each glimpse alone, over `initial`."""
        canvas = _get_empty_canvas(self.geometry.sensor, self.geometry.frame, stride)
        acuities = canvas.compute_acuities(self.centres.flatten(0, 1)).unflatten(
            0, (len(self.centres), -1, 1)
        )
        return acuities if initial is None else acuities.maximum(initial[:, -1:])

    def _look_up_pixels(self, acuities: Tensor) -> Tensor:
        """Return the (time, batch, 4, height, width) canvases that have `acuities`."""
        layers = resize_nearest(self.glimpses[0], acuities.shape[3:]).unflatten(1, (-1, 3)).transpose(0, 1)
        indices = (1 - acuities.log2()).round_().clamp_(max=len(layers) - 1)
        if isinstance(sensor := self.geometry.sensor, Box):
            overview_acuity = sensor.window / get_source_size(self.centres[0]).amax(1).view(-1, 1, 1, 1)
            indices.masked_fill_(acuities < 1.0001 * overview_acuity, len(layers) - 1)
        pixels = layers.gather(0, indices.long().expand(-1, -1, 3, -1, -1))
        return torch.cat([pixels * (acuities.sign() / 255), acuities], 2)


@lru_cache(maxsize=4)
def _get_empty_canvas(sensor: Sensor, frame: Frame, stride: int) -> Canvas:
    """Return a canvas for its geometry. Its tables have the size of the sensor's window, so it is reused."""
    return Canvas(sensor, frame, 1, stride)
