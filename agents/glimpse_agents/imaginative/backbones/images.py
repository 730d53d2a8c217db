"""The image backbones' base class and augmentation, the small images' backbone, and the canvas CNNs."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_agents.imaginative.backbones.base import (
    Backbone,
    Context,
    Examples,
    GainNetwork,
    Readout,
    SceneShape,
)
from glimpse_agents.imaginative.glimpses import Geometry, GlimpseSequence, PixelSlices
from glimpse_agents.imaginative.likelihoods import Bernoulli, Gaussian, resize_nearest
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.layers import PositionEmbedding, build_conv_block, build_mlp, to_channels_last
from glimpse_agents.training import Batch
from glimpse_gym.sensors import Frame

MAX_CANVAS_SIZE = 64
"""The maximum height and width of the read-out's canvas."""
MAX_DENSE_SIZE = 32
"""The edge length of the largest image for which dense layers are used."""
AFFINE_STD = 0.05
"""The standard deviation of each entry of the random affine maps that augment the read-out's images."""
MAX_SHIFT_FRACTION, MAX_LOG_SCALE, MAX_LOG_BRIGHTNESS = 0.08, 0.2, 0.25
"""The limits of `augment_photographs`."""


def compute_canvas_layout(shape: SceneShape, max_size: int) -> tuple[int, tuple[int, int]]:
    """Return the stride that fits a canvas within `max_size`, and that canvas's (height, width)."""
    stride = math.ceil(max(shape[1:]) / max_size)
    height, width = (len(range(min(stride, extent) // 2, extent, stride)) for extent in shape[1:])
    return stride, (height, width)


def divide_size(size: tuple[int, int], factor: int) -> tuple[int, int]:
    return math.ceil(size[0] / factor), math.ceil(size[1] / factor)


def augment_photographs(examples: Examples, batch: Batch, shape: SceneShape | None = None) -> Examples:
    """Randomly flip, scale, shift and brighten each scene. Paths are flipped, but not scaled or shifted.

    `shape` is that of the frame. It is needed for native scenes, whose images are stacks of smaller layers.
    """
    _, plane_count, height, width = examples.images.shape
    channels, _, frame_width = shape or (plane_count, height, width)
    flip, scale, brightness, x_shift, y_shift = (2 * batch.rand(5, 1) - 1).unbind(1)
    scale = (MAX_LOG_SCALE * scale).exp()
    x = _compute_source_indices(width, flip.sign() * scale, MAX_SHIFT_FRACTION * x_shift)
    y = _compute_source_indices(height, scale, MAX_SHIFT_FRACTION * y_shift)
    pixel_indices = (y.unsqueeze(2) * width + x.unsqueeze(1)).flatten(1)
    images = examples.images.flatten(2).gather(2, pixel_indices.unsqueeze(1).expand(-1, plane_count, -1))
    channel_gains = (MAX_LOG_BRIGHTNESS * (brightness + 0.3 * (2 * batch.rand(channels) - 1))).exp()
    plane_gains = channel_gains.repeat(1, plane_count // channels)
    images = (images * plane_gains.unsqueeze(2)).clamp_(max=255).byte().view_as(examples.images)
    class_maps = examples.class_maps
    if class_maps is not None:
        class_maps = class_maps.flatten(1).gather(1, pixel_indices).view_as(class_maps)
    centre_x, *other_coordinates = examples.centres.unbind(2)
    centre_x = centre_x.where(flip.squeeze(1) > 0, frame_width - centre_x)
    centres = torch.stack([centre_x, *other_coordinates], 2)
    return examples._replace(images=images, class_maps=class_maps, centres=centres)


def _compute_source_indices(extent: int, scale: Tensor, shift: Tensor) -> Tensor:
    """Compute the (batch, extent) source index of each pixel along one axis, reflected at the edges."""
    offsets = torch.arange(extent, device=scale.device) - (extent - 1) / 2
    indices = (offsets * scale + (extent - 1) / 2 + shift * extent).round().long().abs()
    return (extent - 1 - (extent - 1 - indices).abs()).clamp(min=0)


class ImageBackbone(Backbone):
    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__(settings, shape)
        self.stride, self.size = compute_canvas_layout(shape, settings.side)
        self.value_count = shape[0] * math.prod(self.size)
        self.likelihood = (
            Bernoulli(self.value_count) if shape[0] == 1 else Gaussian(self.value_count, settings.sigma)
        )

    def build_readout(self) -> Readout:
        return CanvasReadout(self.settings, self.shape)

    def build_gain_network(self) -> GainNetwork:
        return CanvasGainNetwork(self.settings, self.shape)

    def augment_examples(self, examples: Examples, batch: Batch) -> Examples:
        return augment_photographs(examples, batch, self.shape) if self.settings.reframe else examples

    def augment_for_readout(self, examples: Examples, batch: Batch) -> Examples:
        """Apply a small random affine map to each image, at the canvas's resolution, and to its path."""
        frame = Frame(*self.shape, device=batch.device)
        images = resize_nearest(
            examples.images, compute_canvas_layout(self.shape, MAX_CANVAS_SIZE)[1]
        ).float()
        affine = torch.eye(2, 3, device=batch.device) + AFFINE_STD * batch.randn(2, 3)
        with torch.autocast(batch.device.type, enabled=False):
            grid = F.affine_grid(affine, list(images.shape), align_corners=False)
            images = F.grid_sample(images, grid, padding_mode="border", align_corners=False).round().byte()
            locations = frame.location(examples.centres) - affine[:, :, 2]
            locations = torch.linalg.inv_ex(affine[:, :, :2]).inverse @ locations.unsqueeze(-1)
        centres = torch.cat([frame.centre(locations[..., 0]), examples.centres[..., 2:]], 2)
        return examples._replace(images=resize_nearest(images, examples.images.shape[2:]), centres=centres)


class SmallImageBackbone(ImageBackbone):
    """An MLP autoencoder with one global latent.

    Attributes:
        features: Embeds one glimpse.
        mixer: Maps the GRU's state to h_t.
    """

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__(settings, shape)
        width, hidden = settings.width, settings.hidden
        self.encoder = build_mlp(self.value_count, width, width, 2 * settings.latent)
        self.decoder = build_mlp(settings.latent, width, width, self.value_count)
        self.features = nn.Sequential(nn.Linear(self.value_count, hidden), nn.LayerNorm(hidden), nn.SiLU())
        self.mixer = nn.Sequential(nn.Linear(hidden, hidden), nn.SiLU())

    def encode_scenes(self, target: Tensor) -> Tensor:
        return self.encoder(target.flatten(1)).unsqueeze(1)

    def decode_latents(self, latents: Tensor, pixels: PixelSlices) -> Tensor:
        return self.decoder(latents.squeeze(1)).view(len(latents), -1, *self.size)[..., *pixels]

    def embed_glimpses(self, sequence: GlimpseSequence) -> Tensor:
        # A glimpse pasted on an empty canvas encodes both content and position for a linear layer. The acuity
        # offset distinguishes seen black pixels from unseen ones.
        canvas = sequence.flatten_time().render_canvas(self.stride)
        return self.features((2 * canvas[:, :-1] - 0.5 * canvas[:, -1:]).flatten(1)).unsqueeze(1)

    def compute_context(self, memory: Tensor) -> Context:
        return Context(self.mixer(memory))


class CanvasReadout(Readout):
    """A CNN classifier of the canvas.

    Attributes:
        fine: Computes features at 1/4 of the canvas's resolution.
        coarse: Computes features at 1/8 of the canvas's resolution.
        anywhere: Global max pooling, which detects an object at any position.
        layout: For small canvases, a dense layer that adds position-dependent features.
    """

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__()
        self.stride, size = compute_canvas_layout(shape, MAX_CANVAS_SIZE)
        width = settings.readout_width
        self.fine = nn.Sequential(
            build_conv_block(shape[0] + 1, width, 5, stride=2),
            build_conv_block(width, 2 * width, stride=2),
            build_conv_block(2 * width, 2 * width),
        )
        self.coarse = build_conv_block(2 * width, 4 * width, stride=2)
        self.anywhere = nn.Sequential(
            build_conv_block(4 * width, 8 * width, 1), nn.AdaptiveMaxPool2d(1), nn.Flatten()
        )
        self.layout = (
            nn.Linear(4 * width * math.prod(divide_size(size, 8)), 8 * width)
            if max(size) <= MAX_DENSE_SIZE
            else None
        )
        self.head = build_mlp(8 * width, 8 * width, settings.classes)

    def forward(self, memory: Tensor) -> tuple[Tensor, list[Tensor]]:
        fine = self.fine(to_channels_last(2 * memory - 0.5))
        coarse = self.coarse(fine)
        pooled = self.anywhere(coarse)
        if self.layout is not None:
            pooled = pooled + F.relu(self.layout(coarse.permute(0, 2, 3, 1).flatten(1)))
        return self.head(pooled), [fine, coarse, pooled]


class CanvasGainNetwork(GainNetwork):
    """Predicts a gain map per zoom level, and samples it at the positions of the action grid.

    Attributes:
        belief: Embeds the read-out's pooled features and class probabilities.
        reduce: Projects the read-out's coarse features.
        coarse: Combines those two at 1/8 resolution.
        lateral: Projects the read-out's fine features.
        fine: The output head.
    """

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__()
        _, size = compute_canvas_layout(shape, MAX_CANVAS_SIZE)
        width = settings.readout_width
        self.belief = build_mlp(8 * width + settings.classes, 4 * width, 2 * width)
        self.reduce = nn.Sequential(
            nn.Conv2d(4 * width, 2 * width, 1), PositionEmbedding(2 * width, divide_size(size, 8))
        )
        self.coarse = nn.Sequential(
            build_conv_block(2 * width, 2 * width), build_conv_block(2 * width, 2 * width)
        )
        self.lateral = nn.Sequential(
            nn.Conv2d(2 * width, 2 * width, 1), PositionEmbedding(2 * width, divide_size(size, 4))
        )
        self.fine = nn.Sequential(
            build_conv_block(2 * width, width),
            nn.Conv2d(width, 4 * settings.levels, 3, padding=1),
            nn.PixelShuffle(2),
        )

    def forward(self, logits: Tensor, features: list[Tensor], geometry: Geometry) -> Tensor:
        fine, coarse, pooled = features
        belief = self.belief(torch.cat([pooled, 4 * logits.softmax(1)], 1))
        coarse = self.coarse(F.relu(self.reduce(coarse) + belief[:, :, None, None]))
        gains = self.fine(F.relu(self.lateral(fine) + F.interpolate(coarse, fine.shape[2:]))).float()
        locations = geometry.frame.location(geometry.grid.points).expand(len(gains), 1, -1, -1)
        return F.grid_sample(gains, locations, padding_mode="border", align_corners=False).flatten(1)
