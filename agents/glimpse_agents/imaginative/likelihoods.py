"""The likelihoods p(x | z), with their pixel distances and uncertainty maps.

A decoder's *logits* are (..., channels, height, width) at a *working size*, which may be coarser than the
scene. Errors are measured at the scene's size, after nearest-neighbour upsampling of the imagined pixels.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from glimpse_gym import Truth, World

EPSILON = 1e-7


class SeenPixels(NamedTuple):
    """The observed pixels that replace the decoder's in imagined images, at the scene's size.

    Attributes:
        image: (batch, channels, height, width) canvas.
        mask: (batch, 1, height, width), 1 where `image` replaces the decoder's pixel and 0 elsewhere.
        detail_variance: (batch, 1, height, width) variance that the decoder's samples do not represent.
    """

    image: Tensor
    mask: Tensor
    detail_variance: Tensor


class ErrorMaps(NamedTuple):
    """Maps of shape (batch, height, width). All but `uncertainty` are at the scene's size.

    Attributes:
        error: The mean over the samples of their distance to the truth.
        mean_error: The distance of the samples' mean to the truth.
        variance: The variance of the samples.
        squared_error: The squared error of the samples' mean.
        uncertainty: The result of `Likelihood.uncertainty`, at the working size.
    """

    error: Tensor
    mean_error: Tensor
    variance: Tensor
    squared_error: Tensor
    uncertainty: Tensor


def resize_nearest(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    """Resize (batch, channels, height, width) `maps` by nearest-neighbour interpolation."""
    if maps.shape[2:] == size:
        return maps
    if maps.shape[2] >= size[0]:
        return F.interpolate(maps, size, mode="nearest-exact")
    # Repeating entire rows is much faster than repeating single pixels.
    rows = ((torch.arange(size[0], device=maps.device) + 0.5) * (maps.shape[2] / size[0])).long()
    return F.interpolate(maps, (maps.shape[2], size[1]), mode="nearest-exact").index_select(2, rows)


def downsample_mean(maps: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize (batch, channels, height, width) `maps` by average pooling."""
    return maps if maps.shape[2:] == size else F.adaptive_avg_pool2d(maps, size)


def compute_entropy(probabilities: Tensor) -> Tensor:
    """Compute the entropy in nats of (batch, classes, ...) `probabilities`."""
    return -(probabilities * probabilities.clamp(min=EPSILON).log()).sum(1)


def compute_sample_variance(scenes: Tensor) -> Tensor:
    """Compute the variance of (samples, batch, channels, ...) over the samples, summed over the channels."""
    # `Tensor.var` is several times slower along the first axis.
    return (scenes - scenes.mean(0)).square_().mean(0).sum(1)


class Likelihood(nn.Module, ABC):
    """A likelihood for which -log p(x | z) is `nll_scale` times the mean pixel distance, plus a constant."""

    def __init__(self, nll_scale: float) -> None:
        super().__init__()
        self.nll_scale = nll_scale

    @abstractmethod
    def fit_statistics(self, world: World, size: tuple[int, int]) -> Tensor:
        """Fit to the training split, and return the logits of the best prediction before any glimpse."""

    @abstractmethod
    def target(self, truth: Truth, size: tuple[int, int]) -> Tensor:
        """Return the scenes x at the working `size`."""

    @abstractmethod
    def compute_distance(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute the (..., height, width) distance of each pixel to the `target`."""

    def compute_nll(self, logits: Tensor, target: Tensor) -> Tensor:
        """Compute -log p(x | z) of shape (...,), in nats and up to a constant."""
        return self.nll_scale * self.compute_distance(logits.float(), target).mean((-2, -1))

    @abstractmethod
    def to_scenes(self, logits: Tensor) -> Tensor:
        """Convert `logits` to D(z): pixel values in [0, 1], or class probabilities."""

    @abstractmethod
    def uncertainty(self, scenes: Tensor) -> Tensor:
        """Reduce (samples, batch, channels, height, width) `scenes` to a (batch, height, width) map."""

    @abstractmethod
    def compute_errors(
        self, logits: Tensor, scenes: Tensor, truth: Truth, seen: SeenPixels | None = None
    ) -> ErrorMaps:
        """Compare the samples with the `truth`, after any `seen` pixels have replaced the decoder's."""


class Pixels(Likelihood):
    """The base class of the likelihoods of pixel intensities."""

    def fit_statistics(self, world: World, size: tuple[int, int]) -> Tensor:
        return downsample_mean(world.tensor(world.moments.mean).unsqueeze(0), size)[0]

    def target(self, truth: Truth, size: tuple[int, int]) -> Tensor:
        return downsample_mean(truth.image, size)

    def uncertainty(self, scenes: Tensor) -> Tensor:
        """Return the variance map V_t (equation 8)."""
        return compute_sample_variance(scenes)

    def _compute_moments(self, scenes: Tensor, image: Tensor, seen: SeenPixels | None) -> tuple[Tensor, ...]:
        """Return the samples' mean and variance at the true `image`'s size, the squared error, and V_t."""
        uncertainty = self.uncertainty(scenes)
        moments = torch.cat([scenes.mean(0), uncertainty.unsqueeze(1) / image.shape[1]], 1)
        mean, variance = resize_nearest(moments, image.shape[2:]).tensor_split([-1], 1)
        if seen is not None:
            mean.lerp_(seen.image, seen.mask)
            variance.addcmul_(variance, seen.mask, value=-1).add_(seen.detail_variance)
        return mean, variance[:, 0], (mean - image).square_().mean(1), uncertainty


class Bernoulli(Pixels):
    """Binary cross-entropy, for greyscale images. `nll_scale` is the number of pixels."""

    def fit_statistics(self, world: World, size: tuple[int, int]) -> Tensor:
        return super().fit_statistics(world, size).logit(0.005)

    def to_scenes(self, logits: Tensor) -> Tensor:
        return logits.sigmoid()

    def compute_distance(self, logits: Tensor, target: Tensor) -> Tensor:
        return (F.softplus(logits) - target * logits).mean(-3)

    def compute_errors(
        self, logits: Tensor, scenes: Tensor, truth: Truth, seen: SeenPixels | None = None
    ) -> ErrorMaps:
        mean, variance, squared_error, uncertainty = self._compute_moments(scenes, truth.image, seen)
        mean_error = self.compute_distance(mean.logit(EPSILON), truth.image)
        # The distance is linear in the truth, so the samples can be averaged before they are upsampled.
        offset, slope = (resize_nearest(x.mean(0), mean.shape[2:]) for x in (F.softplus(logits), logits))
        error = (offset - truth.image * slope)[:, 0]
        if seen is not None:
            error = error.lerp(mean_error, seen.mask[:, 0])
        return ErrorMaps(error, mean_error, variance, squared_error, uncertainty)


class Gaussian(Pixels):
    """Squared error, for colour images and view-grids. The logits are the pixel values themselves."""

    def __init__(self, value_count: int, sigma: float) -> None:
        super().__init__(value_count / (2 * sigma**2))

    def compute_distance(self, logits: Tensor, target: Tensor) -> Tensor:
        return (logits - target).square().mean(-3)

    def to_scenes(self, logits: Tensor) -> Tensor:
        return logits.clamp(0, 1)

    def compute_errors(
        self, logits: Tensor, scenes: Tensor, truth: Truth, seen: SeenPixels | None = None
    ) -> ErrorMaps:
        _, variance, squared_error, uncertainty = self._compute_moments(scenes, truth.image, seen)
        return ErrorMaps(squared_error + variance, squared_error, variance, squared_error, uncertainty)


class Categorical(Likelihood):
    """Cross-entropy with median-frequency class `weights`, for class maps. Void pixels have zero loss."""

    def __init__(self, class_count: int, pixel_count: int) -> None:
        super().__init__(pixel_count)
        self.weights = nn.Buffer(torch.ones(class_count))

    def fit_statistics(self, world: World, size: tuple[int, int]) -> Tensor:
        assert world.class_prior is not None and world.class_maps is not None
        self.weights.copy_(compute_median_frequency_weights(world.class_maps, len(self.weights)))
        prior = downsample_mean(world.class_prior.unsqueeze(0), size)[0] * self.weights.view(-1, 1, 1)
        return (prior / prior.sum(0)).clamp(min=0.005).log()

    def target(self, truth: Truth, size: tuple[int, int]) -> Tensor:
        """Return each class's fraction of each working pixel, estimated from four points in the pixel."""
        assert truth.class_map is not None
        points = resize_nearest(truth.class_map.unsqueeze(1).float(), (2 * size[0], 2 * size[1]))
        classes = torch.arange(len(self.weights), device=points.device).view(-1, 1, 1)
        return F.avg_pool2d((points == classes).float(), 2)

    def compute_distance(self, logits: Tensor, target: Tensor) -> Tensor:
        return -(logits.log_softmax(-3) * (target * self.weights.view(-1, 1, 1))).sum(-3)

    def to_scenes(self, logits: Tensor) -> Tensor:
        return logits.softmax(-3)

    def uncertainty(self, scenes: Tensor) -> Tensor:
        """Return the entropy of each pixel's class, which replaces the variance (section 5.1)."""
        return compute_entropy(scenes.mean(0))

    def compute_errors(
        self, logits: Tensor, scenes: Tensor, truth: Truth, seen: SeenPixels | None = None
    ) -> ErrorMaps:
        assert truth.class_map is not None
        mean = scenes.mean(0)
        classes = truth.class_map.clamp(max=len(self.weights) - 1)
        is_labelled = classes == truth.class_map
        # With these weights, the mean over all pixels equals the mean over the labelled pixels.
        weights = (
            self.weights[classes]
            * is_labelled
            / is_labelled.float().mean((1, 2), keepdim=True).clamp(min=EPSILON)
        )
        log_probability, probability = (
            resize_nearest(maps, classes.shape[1:]).gather(1, classes.unsqueeze(1))[:, 0]
            for maps in (logits.log_softmax(-3).mean(0), mean)
        )
        moments = torch.stack([compute_sample_variance(scenes), mean.square().sum(1)], 1)
        variance, squared_norm = resize_nearest(moments, classes.shape[1:]).unbind(1)
        return ErrorMaps(
            error=-log_probability * weights,
            mean_error=-probability.clamp(min=EPSILON).log() * weights,
            variance=variance * is_labelled,
            squared_error=(squared_norm - 2 * probability + 1) * is_labelled,
            uncertainty=compute_entropy(mean),
        )


def compute_median_frequency_weights(class_maps: Tensor, class_count: int) -> Tensor:
    """Compute the median class frequency divided by each class's frequency, or 0 for an absent class.

    As in SegNet (https://arxiv.org/abs/1511.00561), a class's frequency is its fraction of the pixels of the
    maps in which it occurs.
    """
    counts = torch.stack(
        [class_map.flatten().bincount(minlength=class_count)[:class_count] for class_map in class_maps]
    )
    counts = counts.cpu().double()
    frequency = counts.sum(0) / (counts.sum(1, keepdim=True) * (counts > 0)).sum(0)
    return (frequency.nanquantile(0.5) / frequency).nan_to_num(0.0).float()
