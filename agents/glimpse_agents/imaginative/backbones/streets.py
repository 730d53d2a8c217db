"""The backbone of streets: the glimpses are RGB, and the imagined scene is the class map."""

import math
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_agents.imaginative.backbones.base import Backbone, Context, Examples, Readout, SceneShape
from glimpse_agents.imaginative.backbones.images import augment_photographs, divide_size
from glimpse_agents.imaginative.glimpses import GlimpseSequence, PixelSlices
from glimpse_agents.imaginative.likelihoods import Categorical
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.layers import (
    PositionEmbedding,
    ResidualBlock,
    build_conv_norm_block,
    to_channels_last,
    to_feature_map,
)
from glimpse_agents.pretrained import create_timm_model, normalise_images
from glimpse_agents.training import Batch

LOCATION_SIZE = 8
"""The edge length of one location of the memory grid, in working pixels."""
PASTE_SCALE = 4
"""Glimpse features are pasted on a grid that is this many times finer than the memory grid."""
FEATURE_CHANNELS = 32


class SmallTrunk(nn.Module):
    """A feature pyramid that is trained from scratch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.channels = (width, 2 * width, 3 * width)
        self.levels = nn.ModuleList(
            [
                nn.Sequential(
                    build_conv_norm_block(3, width // 2, stride=2),
                    build_conv_norm_block(width // 2, width, stride=2),
                ),
                nn.Sequential(
                    build_conv_norm_block(width, 2 * width, stride=2),
                    build_conv_norm_block(2 * width, 2 * width),
                ),
                build_conv_norm_block(2 * width, 3 * width, stride=2),
            ]
        )

    def forward(self, images: Tensor, seen_mask: Tensor | float = 1.0) -> list[Tensor]:
        fine = self.levels[0](_prepare_input(images, seen_mask))
        medium = self.levels[1](fine)
        return [fine, medium, self.levels[2](medium)]


class ResNetTrunk(nn.Module):
    """The first three stages of a ResNet-18. It stays in eval mode, to keep ImageNet's batch statistics."""

    channels = (64, 128, 256)

    def __init__(self) -> None:
        super().__init__()
        self.resnet = _create_resnet(pretrained=False)

    def load_pretrained(self) -> None:
        """Load ImageNet's weights before training. A stored run contains them, so it loads offline."""
        self.resnet.load_state_dict(_create_resnet(pretrained=True).state_dict())

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, images: Tensor, seen_mask: Tensor | float = 1.0) -> list[Tensor]:
        return self.resnet(_prepare_input(images, seen_mask))


def _prepare_input(images: Tensor, seen_mask: Tensor | float) -> Tensor:
    """Normalise `images`, and set unseen pixels to 0, the mean colour, which the padding also has."""
    return to_channels_last(normalise_images(images) * seen_mask)


def _create_resnet(pretrained: bool) -> nn.Module:
    return create_timm_model(
        "resnet18.a1_in1k", pretrained, zero_init_last=False, features_only=True, out_indices=(1, 2, 3)
    )


def build_trunk(settings: ImaginativeSettings) -> ResNetTrunk | SmallTrunk:
    """Build a feature pyramid, with maps at 1/4, 1/8 and 1/16 of the image's resolution."""
    return ResNetTrunk() if settings.pretrained else SmallTrunk(settings.readout_width)


class StreetBackbone(Backbone):
    """The memory is a grid of locations. The latent has one cell per location if `spatial`, else one in all.

    Attributes:
        posterior: The linear output layer after `encoder`.
        stem: The linear input layer before `decoder`.
        outline: The linear skip connection around `encoder`.
        sketch: The linear skip connection around `decoder`.
        trunk: The feature pyramid of a glimpse.
        reducers: Project the pyramid's two coarser levels to `FEATURE_CHANNELS`.
        activation: Normalises and activates the sum of those projections.
        gather: A strided convolution from the pasted glimpse features to the memory grid.
        mixer: A CNN on the GRU states of the memory grid.
        summary: Maps the output of `mixer` to h_t.
    """

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__(settings, shape)
        scale = settings.side / LOCATION_SIZE / max(shape[1:])
        self.grid_size = (max(1, round(shape[1] * scale)), max(1, round(shape[2] * scale)))
        self.size = (LOCATION_SIZE * self.grid_size[0], LOCATION_SIZE * self.grid_size[1])
        self.cell_count = math.prod(self.grid_size) if settings.spatial else 1
        self.likelihood = Categorical(settings.classes, math.prod(self.size))
        width, hidden = settings.width, settings.hidden
        locations_per_cell = math.prod(self.grid_size) // self.cell_count

        self.encoder = nn.Sequential(
            build_conv_norm_block(settings.classes, width // 2, 4, stride=4),
            build_conv_norm_block(width // 2, width, 4, stride=2),
            PositionEmbedding(width, self.grid_size),
            build_conv_norm_block(width, width, 1),
        )
        self.posterior = nn.Linear(locations_per_cell * width, 2 * settings.latent)
        self.stem = nn.Linear(settings.latent, locations_per_cell * width)
        # Without these skip connections, the KL terms collapse the posterior early in training.
        self.outline = nn.Linear(locations_per_cell * 4 * settings.classes, settings.latent)
        self.sketch = nn.Linear(settings.latent, locations_per_cell * 4 * settings.classes)
        with torch.no_grad():
            nn.init.orthogonal_(self.sketch.weight, gain=3.0)
            self.outline.weight.copy_(self.sketch.weight.T / 3)
        self.decoder = nn.Sequential(
            PositionEmbedding(width, self.grid_size),
            ResidualBlock(width),
            build_conv_norm_block(width, 4 * (width // 2), 1),
            nn.PixelShuffle(2),
            build_conv_norm_block(width // 2, width),
            nn.Conv2d(width, 16 * settings.classes, 1),
            nn.PixelShuffle(4),
        )
        self.trunk = build_trunk(settings).requires_grad_(not settings.pretrained)
        self.reducers = nn.ModuleList(
            nn.Conv2d(channels, FEATURE_CHANNELS, 1) for channels in self.trunk.channels[1:]
        )
        self.activation = nn.Sequential(nn.GroupNorm(1, FEATURE_CHANNELS), nn.SiLU())
        self.gather = nn.Conv2d(FEATURE_CHANNELS + 1, hidden, PASTE_SCALE, stride=PASTE_SCALE, bias=False)
        nn.init.kaiming_normal_(self.gather.weight)
        self.mixer = nn.Sequential(
            nn.GroupNorm(1, hidden),
            PositionEmbedding(hidden, self.grid_size),
            ResidualBlock(hidden),
            ResidualBlock(hidden),
        )
        self.summary = nn.Sequential(
            nn.Linear(locations_per_cell * hidden, hidden), nn.LayerNorm(hidden), nn.SiLU()
        )

    def encode_scenes(self, target: Tensor) -> Tensor:
        skip = self.outline(self._to_cells(F.pixel_unshuffle(F.avg_pool2d(target, LOCATION_SIZE // 2), 2)))
        residual = self.posterior(self._to_cells(self.encoder(to_channels_last(target))))
        return F.pad(skip, (0, skip.shape[2])) + 0.3 * residual

    def decode_latents(self, latents: Tensor, pixels: PixelSlices) -> Tensor:
        skip = F.pixel_shuffle(to_feature_map(self.sketch(latents), self.grid_size), 2)
        residual = self.decoder(to_feature_map(self.stem(latents), self.grid_size))
        return (F.interpolate(skip, self.size, mode="bilinear") + residual)[..., *pixels].contiguous()

    def embed_glimpses(self, sequence: GlimpseSequence) -> Tensor:
        windows = sequence.render_windows()
        _, fine, coarse = self.trunk(windows)
        coarse = F.interpolate(self.reducers[1](coarse), fine.shape[2:], mode="bilinear")
        features = self.activation(self.reducers[0](fine) + coarse)
        features = F.pad(features, (0, 0, 0, 0, 0, 1), value=1.0)  # a channel of ones marks the coverage
        map_size = (PASTE_SCALE * self.grid_size[0], PASTE_SCALE * self.grid_size[1])
        y_overlaps, x_overlaps = sequence.geometry.compute_overlaps(
            sequence.centres.flatten(0, 1), windows.shape[2], fine.shape[2], map_size
        )
        pasted = torch.einsum(
            "nxj,nyjc->nyxc", x_overlaps, torch.einsum("nyi,ncij->nyjc", y_overlaps, features)
        )
        return self.gather(pasted.permute(0, 3, 1, 2)).flatten(2).mT

    def compute_context(self, memory: Tensor) -> Context:
        return Context(self.summary(self._to_cells(self.mixer(to_feature_map(memory, self.grid_size)))))

    def build_readout(self) -> Readout:
        return UNetReadout(self.settings, self.shape)

    def augment_examples(self, examples: Examples, batch: Batch) -> Examples:
        return augment_photographs(examples, batch)

    def _to_cells(self, maps: Tensor) -> Tensor:
        return maps.permute(0, 2, 3, 1).reshape(len(maps), self.cell_count, -1)


class UNetReadout(Readout):
    """Segments the canvas at 1/4 of its resolution.

    Attributes:
        trunk: The feature pyramid of the canvas.
        laterals: Project each pyramid level, together with the acuity.
        top: The bottleneck at 1/32 resolution, whose wide receptive field predicts the unseen regions.
        merges: The upsampling blocks, from the finest level to the coarsest.
    """

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__()
        self.trunk = build_trunk(settings)
        widths = [factor * settings.readout_width for factor in (1, 2, 3)]
        self.laterals = nn.ModuleList(
            nn.Conv2d(in_channels + 1, out_channels, 1)
            for in_channels, out_channels in zip(self.trunk.channels, widths, strict=True)
        )
        self.top = nn.Sequential(
            build_conv_norm_block(widths[2], widths[2], stride=2),
            PositionEmbedding(widths[2], divide_size(shape[1:], 32)),
            ResidualBlock(widths[2]),
            ResidualBlock(widths[2]),
        )
        self.merges = nn.ModuleList(
            build_conv_norm_block(in_channels, out_channels)
            for in_channels, out_channels in zip(widths, (widths[0], *widths[:2]), strict=True)
        )
        self.head = nn.Conv2d(widths[0], settings.classes, 1)

    def forward(self, memory: Tensor) -> tuple[Tensor, list[Tensor]]:
        acuity = memory[:, -1:]
        levels = [
            lateral(
                to_channels_last(
                    torch.cat([level, F.interpolate(acuity, level.shape[2:]).to(level.dtype)], 1)
                )
            )
            for lateral, level in zip(self.laterals, self.trunk(memory[:, :-1], acuity.sign()), strict=True)
        ]
        x = self.top(levels[-1])
        for merge, level in zip(reversed(self.merges), reversed(levels), strict=True):
            x = merge(level + F.interpolate(x, level.shape[2:], mode="bilinear"))
        return self.head(x), []
