"""The backbone of large images: the latent is a grid of cells, and a U-Net on the canvas computes h_t."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_agents.imaginative.backbones.base import Backbone, Context, SceneShape
from glimpse_agents.imaginative.backbones.images import ImageBackbone, divide_size
from glimpse_agents.imaginative.glimpses import GlimpseSequence, PixelSlices
from glimpse_agents.imaginative.likelihoods import compute_sample_variance, downsample_mean, resize_nearest
from glimpse_agents.imaginative.noise import GaussianField, match_moments
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.layers import (
    PositionEmbedding,
    ResidualBlock,
    build_conv_block,
    build_conv_norm_block,
    build_mlp,
    to_channels_last,
    to_feature_map,
)
from glimpse_gym.sensors import fill_unseen

CELL_SIZE = 4
"""The edge length of a latent cell, in working pixels."""
DIFFERENCE_WEIGHT = 0.5
"""In calibration, the weight of the differences between adjacent pixels along one axis. Pixels have 1."""
UNET_DEPTH = 3
TYPICAL_VARIANCE = 0.005
"""The variance of a photograph's pixels within a small block."""


def _unpack_canvas(memory: Tensor, size: tuple[int, int]) -> tuple[Tensor, ...]:
    """Split the `memory` of a `LargeImageBackbone` into the canvas's image and acuity."""
    return memory.view(len(memory), -1, *size).tensor_split([-1], 1)


class LargeImageBackbone(ImageBackbone):
    """The flows transform each cell independently. Spatially correlated noise gives the samples structure.

    Attributes:
        outline: The linear skip connection around `encoder`.
        sketch: The linear skip connection around `decoder`.
        entry: The U-Net's input layer.
        down: The U-Net's downsampling blocks.
        up: The U-Net's upsampling blocks.
        mixer: A residual MLP that maps the U-Net's output to h_t.
        field: The distribution of the noise.
    """

    is_recurrent = False

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__(settings, shape)
        self.grid_size = divide_size(self.size, CELL_SIZE)
        self.cell_count = math.prod(self.grid_size)
        latent, width, hidden = settings.latent, settings.width, settings.hidden
        in_channels = shape[0] * CELL_SIZE**2
        self.encoder = nn.Sequential(
            build_conv_block(in_channels, width, 1),
            build_conv_block(width, width),
            nn.Conv2d(width, 2 * latent, 1),
        )
        # A cell has too few dimensions for a sharp colour patch, which would show block artefacts.
        self.decoded_cell_size = CELL_SIZE if shape[0] == 1 else CELL_SIZE // 2
        out_channels = shape[0] * self.decoded_cell_size**2
        self.decoder = nn.Sequential(
            build_conv_block(latent, width),
            build_conv_block(width, width, 1),
            nn.Conv2d(width, out_channels, 1),
        )
        # Without these skip connections, the KL term collapses some dimensions early in training.
        self.outline, self.sketch = nn.Conv2d(in_channels, 2 * latent, 1), nn.Conv2d(latent, out_channels, 1)
        self.entry = nn.Sequential(
            nn.Conv2d(in_channels + CELL_SIZE**2 + 1, hidden, 1), PositionEmbedding(hidden, self.grid_size)
        )
        self.down = nn.ModuleList(build_conv_block(hidden, hidden, stride=2) for _ in range(UNET_DEPTH))
        self.up = nn.ModuleList(ResidualBlock(hidden) for _ in range(UNET_DEPTH + 1))
        self.mixer = build_mlp(hidden, hidden, hidden)
        self.field = GaussianField(self.grid_size, latent)

    def encode_scenes(self, target: Tensor) -> Tensor:
        cells = self._to_cells(2 * target - 1)
        return (self.outline(cells) + 0.3 * self.encoder(cells)).flatten(2).mT

    def decode_latents(self, latents: Tensor, pixels: PixelSlices) -> Tensor:
        cells = to_feature_map(latents, self.grid_size)
        logits = F.pixel_shuffle(self.sketch(cells) + self.decoder(cells), self.decoded_cell_size)
        logits = F.interpolate(logits, scale_factor=CELL_SIZE / self.decoded_cell_size, mode="bilinear")
        # Gaussian logits are pixel values, which need a smaller range than Bernoulli logits.
        return logits[..., : self.size[0], : self.size[1]][..., *pixels] * (1 if self.shape[0] == 1 else 0.1)

    def accumulate_memory(self, sequence: GlimpseSequence, initial: Tensor | None) -> Tensor:
        canvas = None if initial is None else initial.view(len(initial), -1, *self.size)
        history = sequence.render_canvas_history(self.stride, canvas)
        return torch.stack(history).flatten(2).unsqueeze(2)

    def compute_context(self, memory: Tensor) -> Context:
        image, acuity = _unpack_canvas(memory, self.size)
        cells = self._to_cells(torch.cat([4 * fill_unseen(image, acuity) - 2, acuity.sqrt()], 1))
        seen_fraction = cells[:, -(CELL_SIZE**2) :].sign().mean(1, keepdim=True)
        levels = [self.entry(to_channels_last(torch.cat([cells, 2 * seen_fraction - 1], 1)))]
        for block in self.down:
            levels.append(block(levels[-1]))
        x = levels[-1].mean((2, 3), keepdim=True)
        for block, level in zip(self.up, reversed(levels), strict=True):
            x = block(level + F.interpolate(x, level.shape[2:], mode="bilinear"))
        features = x.flatten(2).mT
        return Context(features + self.mixer(features))

    def correlate_noise(self, noise: Tensor, preserve_moments: bool = False) -> Tensor:
        field = self.field(noise)
        # The variance of a few samples of a smooth field differs between regions, so match it per cell.
        return match_moments(field.transpose(0, 1)).transpose(0, 1) if preserve_moments else field

    def compute_calibration_features(self, images: Tensor) -> list[Tensor]:
        """Return the pixels, their mean and their differences, since marginals alone ignore correlation."""
        levels = [images.flatten(0, -4)]
        while len(levels) < 3 and min(levels[-1].shape[2:]) >= 2 * CELL_SIZE:
            levels.append(F.avg_pool2d(levels[-1], CELL_SIZE))
        differences = [
            DIFFERENCE_WEIGHT * x.diff(dim=axis) for x in levels for axis in (2, 3) if x.shape[axis] > 1
        ]
        features = [levels[0], levels[0].mean((2, 3), keepdim=True), *differences]
        return [feature.unflatten(0, images.shape[:-3]) for feature in features]

    def build_latent_readout(self) -> nn.Module:
        return LatentGridClassifier(self.settings, self.grid_size)

    def _to_cells(self, maps: Tensor) -> Tensor:
        padding = (0, -self.size[1] % CELL_SIZE, 0, -self.size[0] % CELL_SIZE)
        return to_channels_last(F.pixel_unshuffle(F.pad(maps, padding, mode="replicate"), CELL_SIZE))


class DetailNetwork(nn.Module):
    """Predicts the Gaussian likelihood's noise variance per working pixel, mostly from the local contrast.

    This *detail* variance covers structure finer than the glimpses and the decoder resolve, and small objects
    that no sample contains. Without it, an image seen entirely but zoomed out would have zero uncertainty.
    """

    def __init__(self, backbone: Backbone, width: int = 12) -> None:
        super().__init__()
        self.size, self.working_acuity = backbone.size, backbone.working_acuity
        self.layers = nn.Sequential(
            build_conv_block(5, width), build_conv_block(width, width, 1), nn.Conv2d(width, 1, 1)
        )

    def forward(self, memory: Tensor) -> Tensor:
        """Return the (batch, 1, height, width) variance, given the `memory` of a `LargeImageBackbone`."""
        image, acuity = _unpack_canvas(memory, self.size)
        image = fill_unseen(image, acuity)
        contrast = (image - _blur_maps(image, 2)).square().mean(1, keepdim=True)
        log_contrasts = [(x / TYPICAL_VARIANCE + 0.01).log() / 2 for x in (contrast, _blur_maps(contrast, 4))]
        inputs = torch.cat(
            [*log_contrasts, image.mean(1, keepdim=True) - 0.5, acuity.sign(), 2 * acuity.sqrt()], 1
        )
        return TYPICAL_VARIANCE * self.layers(to_channels_last(inputs)).float().clamp(max=5).exp()

    def compute_loss(self, memory: Tensor, scenes: Tensor, canvas: Tensor, image: Tensor) -> Tensor:
        """Compute the Poisson deviance, under which the variances sum to the mean scene's squared errors.

        Args:
            memory: The backbone's memory.
            scenes: (samples, batch, channels, height, width) imagined scenes at the working size.
            canvas: (batch, channels + 1, height, width) at the scene's size, with the acuity last.
            image: The true image at the scene's size.
        """
        prediction = canvas[:, :-1].where(
            canvas[:, -1:] >= self.working_acuity, resize_nearest(scenes.mean(0), image.shape[2:])
        )
        squared_error = downsample_mean((prediction - image).square().sum(1, keepdim=True), self.size)[:, 0]
        variance = (
            torch.add(*self.split_variance(compute_sample_variance(scenes), memory, self(memory))) + 1e-9
        )
        return (variance - squared_error * variance.log()).mean() / TYPICAL_VARIANCE

    def split_variance(
        self, sample_variance: Tensor, memory: Tensor, detail: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Split the sum of `sample_variance` and `detail` into coarse and fine (batch, height, width) maps.

        The fine map is the detail variance of the pixels that were seen, but not at full acuity.
        """
        image, acuity = _unpack_canvas(memory, self.size)
        acuity = acuity[:, 0]
        detail = image.shape[1] * detail[:, 0] * (acuity < 1)
        coarse = sample_variance * (acuity < self.working_acuity) + detail * (acuity == 0)
        return coarse, detail * (acuity > 0)


def _blur_maps(maps: Tensor, kernel_size: int) -> Tensor:
    return F.interpolate(F.avg_pool2d(maps, kernel_size, ceil_mode=True), maps.shape[2:], mode="bilinear")


class LatentGridClassifier(nn.Module):
    """Classifies a spatial latent. Global max pooling detects the object at any position."""

    def __init__(self, settings: ImaginativeSettings, grid_size: tuple[int, int]) -> None:
        super().__init__()
        self.grid_size = grid_size
        width = settings.readout_width
        self.layers = nn.Sequential(
            build_conv_norm_block(settings.latent, width),
            build_conv_norm_block(width, 2 * width, stride=2),
            build_conv_norm_block(2 * width, 3 * width),
            nn.AdaptiveMaxPool2d(1),
            nn.Flatten(),
            build_mlp(3 * width, 4 * width, settings.classes),
        )

    def forward(self, latents: Tensor) -> Tensor:
        return self.layers(to_feature_map(latents.flatten(0, -2), self.grid_size)).unflatten(
            0, latents.shape[:-1]
        )
