"""The variance that only a sharp glimpse resolves, for tasks whose evidence is too fine to imagine."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_agents.baselines.coverage import find_widest_scale
from glimpse_agents.imaginative.backbones.base import SceneShape
from glimpse_agents.imaginative.native_scenes import LAYER_STRIDE
from glimpse_agents.layers import build_conv_block, to_channels_last

MAX_CANVAS_SIZE = 80
TYPICAL_VARIANCE = 0.002
"""The variance of an image's pixels within blocks of 2x2, summed over the channels."""


class FineDetailNetwork(nn.Module):
    """Predicts the variance that is visible at `min_acuity` and not at half of it, from a coarse canvas.

    Imagined scenes have the working size, so they agree about small print whether or not it was read. This
    network learns from the training images alone where such detail lies. After the overview of a native
    scene, it predicts all the variance that is visible at `min_acuity` and not in the overview.

    Attributes:
        stride: That of the canvas, in pixels of the scene.
    """

    def __init__(
        self, shape: SceneShape, min_acuity: float, is_native: bool = False, width: int = 16
    ) -> None:
        super().__init__()
        self.stride = LAYER_STRIDE if is_native else math.ceil(max(shape[1:]) / MAX_CANVAS_SIZE)
        self.block_size = 2 ** find_widest_scale(min_acuity)
        self._reads_contrast = is_native
        self.layers = nn.Sequential(
            build_conv_block(shape[0] + 2 + self._reads_contrast, width, 5, stride=2),
            build_conv_block(width, width),
            build_conv_block(width, width),
            nn.Conv2d(width, 4, 1),
            nn.PixelShuffle(2),
        )

    def forward(self, canvas: Tensor) -> Tensor:
        """Map (batch, channels + 1, height, width) canvases, acuity last, to (batch, height, width)."""
        image, acuity = canvas.tensor_split([-1], 1)
        is_seen = acuity.sign()
        mean_colour = image.sum((2, 3), keepdim=True) / is_seen.sum((2, 3), keepdim=True).clamp(min=1)
        inputs = torch.cat([3 * (image - mean_colour) * is_seen, 1 - is_seen, acuity], 1)
        if self._reads_contrast:
            # A photograph's detail spans orders of magnitude, and is nearly proportional to its contrast.
            local_means = F.avg_pool2d(image, 3, stride=1, padding=1, count_include_pad=False)
            contrast = (image - local_means).square().sum(1, keepdim=True)
            inputs = torch.cat([inputs, (contrast / TYPICAL_VARIANCE + 0.01).log() / 4], 1)
        log_variance = self.layers(to_channels_last(inputs))[:, 0, : image.shape[2], : image.shape[3]]
        return TYPICAL_VARIANCE * log_variance.float().clamp(max=8).exp()

    def compute_loss(self, canvas: Tensor, images: Tensor) -> Tensor:
        """Compute the Poisson deviance of the prediction, given the true `images` in [0, 1]."""
        sharp = images if self.block_size == 1 else F.avg_pool2d(images, self.block_size, ceil_mode=True)
        mean_squares, means = (F.avg_pool2d(x, 2, ceil_mode=True) for x in (sharp.square(), sharp))
        return self.compute_deviance(canvas, (mean_squares - means.square()).sum(1))

    def compute_deviance(self, canvas: Tensor, true_variance: Tensor) -> Tensor:
        """Compute the Poisson deviance, given the (batch, height, width) `true_variance` at any size."""
        variance = self(canvas) + 1e-9
        target = F.adaptive_avg_pool2d(true_variance, variance.shape[1:])
        return (variance - target * variance.log()).mean() / TYPICAL_VARIANCE
