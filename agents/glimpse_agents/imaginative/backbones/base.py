"""The interfaces that each type of scene implements."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn

from glimpse_agents.imaginative.flows import MultivariateGaussian
from glimpse_agents.imaginative.glimpses import Geometry, GlimpseSequence, PixelSlices
from glimpse_agents.imaginative.likelihoods import Likelihood
from glimpse_agents.imaginative.settings import ImaginativeSettings
from glimpse_agents.layers import build_mlp
from glimpse_agents.training import Batch
from glimpse_gym import World

CPU_CHUNK_VALUES = 2**18
"""The number of values of a read-out's memory that a CPU processes per call."""

SceneShape = tuple[int, int, int]
"""A scene's (channels, height, width)."""


class Examples(NamedTuple):
    """A batch of training scenes, each with a path of glimpses.

    Attributes:
        images: (batch, channels, height, width) uint8. For native scenes, the result of `sample_layers`.
        labels: (batch,) class indices.
        class_maps: (batch, height, width) uint8.
        centres: (time, batch, 2 or 3). After augmentation the buffer snaps them to the action grid, and adds
            their boxes in a world that has those.
        scenes: (batch,) indices into the world.
    """

    images: Tensor
    labels: Tensor | None
    class_maps: Tensor | None
    centres: Tensor
    scenes: Tensor | None = None


class Context(NamedTuple):
    """The conditioning input of the flows.

    Attributes:
        features: h_t, (..., cells, hidden).
        base_distribution: An approximation of p(z_K | h_t), for a latent of one cell. If there is one, the
            flows operate in the space that it whitens.
    """

    features: Tensor
    base_distribution: MultivariateGaussian | None = None

    def whiten_latents(self, z: Tensor) -> tuple[Tensor, Tensor | float]:
        """Map `z` to the space of the flows, and return the result and the log-determinant."""
        return (z, 0.0) if self.base_distribution is None else self.base_distribution.whiten_samples(z)

    def unwhiten_latents(self, z: Tensor) -> tuple[Tensor, Tensor | float]:
        """Invert `whiten_latents`."""
        return (z, 0.0) if self.base_distribution is None else self.base_distribution.unwhiten_samples(z)


class Readout(nn.Module, ABC):
    """A direct read-out: classifies the glimpses without sampling scenes. Repeated glimpses are ignored."""

    stride = 1

    def update_memory(self, sequence: GlimpseSequence, memory: Tensor | None = None) -> Tensor:
        """Return the (batch, ...) `memory` with `sequence` added. By default it is a canvas at `stride`."""
        return sequence.render_canvas(self.stride, memory)

    @abstractmethod
    def forward(self, memory: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Return the class logits (batch, classes, ...) and the input features of the gain network."""

    def compute_training_logits(self, memory: Tensor, batch: Batch) -> Tensor:
        """Compute the logits with any regularisation noise, which is drawn from `batch`."""
        return self(memory)[0]

    def forward_in_chunks(self, memory: Tensor) -> tuple[Tensor, list[Tensor]]:
        """Apply `forward` to chunks of the batch that fit a CPU's cache."""
        chunk_size = (
            max(1, CPU_CHUNK_VALUES // memory[0].numel()) if memory.device.type == "cpu" else len(memory)
        )
        logits, features = zip(*map(self, memory.split(chunk_size)), strict=True)
        return torch.cat(logits), [torch.cat(level) for level in zip(*features, strict=True)]


class GainNetwork(nn.Module, ABC):
    """Predicts a read-out's information gain from a glimpse at each position."""

    @abstractmethod
    def forward(self, logits: Tensor, features: list[Tensor], geometry: Geometry) -> Tensor:
        """Map the read-out's outputs to (batch, positions) gains, up to a constant per scene."""


class Backbone(nn.Module, ABC):
    """The encoder, the decoder and the glimpse features. A scene's latent has shape (cells, latent).

    Attributes:
        size: The working (height, width), at which scenes are imagined.
        cell_count: The number of cells of the latent.
        is_recurrent: Whether a GRU aggregates the results of `embed_glimpses`. If not, the result of
            `accumulate_memory` is the entire memory.
        pixel_stride: A training step evaluates the likelihood on every n-th row and column.
        initial_std: The standard deviation of sampled latents before training. A small value keeps the noise
            from dominating h_t.
        is_native: Whether the frame's pixels are point samples of a source of any size.
        has_overview: Whether the reset shows the whole scene more sharply than the model could imagine it.
    """

    likelihood: Likelihood
    size: tuple[int, int]
    cell_count = 1
    is_recurrent = True
    pixel_stride = 1
    initial_std = 0.2
    is_native = False
    has_overview = False

    def __init__(self, settings: ImaginativeSettings, shape: SceneShape) -> None:
        super().__init__()
        self.settings, self.shape = settings, shape

    @property
    def working_acuity(self) -> float:
        """The acuity at which a glimpse has the resolution of the working size."""
        return self.size[0] / self.shape[1]

    def fit_statistics(self, world: World) -> Tensor:
        """Fit the non-gradient state, and return the logits of the best prediction before any glimpse."""
        return self.likelihood.fit_statistics(world, self.size)

    @abstractmethod
    def encode_scenes(self, target: Tensor) -> Tensor:
        """Return the mean and log standard deviation of q(z_0 | x), as (batch, cells, 2 * latent)."""

    @abstractmethod
    def decode_latents(self, latents: Tensor, pixels: PixelSlices) -> Tensor:
        """Decode (batch, cells, latent) to the logits (batch, channels, height, width) of `pixels`."""

    def embed_glimpses(self, sequence: GlimpseSequence) -> Tensor:
        """Embed each glimpse separately: (time * batch, locations, hidden). Each location has a GRU state."""
        raise NotImplementedError

    def accumulate_memory(self, sequence: GlimpseSequence, initial: Tensor | None) -> Tensor | None:
        """Return any (time, batch, locations, n) memory that is computed exactly, and not by the GRU."""
        return None

    @abstractmethod
    def compute_context(self, memory: Tensor) -> Context:
        """Compute h_t from the (batch, locations, hidden + n) `memory`."""

    def correlate_noise(self, noise: Tensor, preserve_moments: bool = False) -> Tensor:
        """Give independent (..., cells, latent) `noise` the spatial correlation of the scenes.

        With `preserve_moments`, moment-matched (samples, cells, latent) `noise` stays moment-matched.
        """
        return noise

    def compute_calibration_features(self, images: Tensor) -> list[Tensor]:
        """Compute the linear functions of (..., channels, height, width) `images` that calibration scores."""
        return [images]

    @abstractmethod
    def build_readout(self) -> Readout: ...

    def build_latent_readout(self) -> nn.Module:
        """Build a classifier of flattened (..., cells * latent) latents."""
        return build_mlp(
            self.settings.latent, self.settings.hidden, self.settings.hidden, self.settings.classes
        )

    def build_gain_network(self) -> GainNetwork | None:
        """Build a gain network, or return None if the scenes have class maps instead of labels."""
        return None

    @abstractmethod
    def augment_examples(self, examples: Examples, batch: Batch) -> Examples:
        """Apply an augmentation that preserves the data distribution."""

    def augment_for_readout(self, examples: Examples, batch: Batch) -> Examples:
        """Apply an augmentation that only has to preserve the class."""
        return self.augment_examples(examples, batch)
