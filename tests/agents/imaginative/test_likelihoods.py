"""Equation 8 and the error maps, compared with reference implementations."""

import pytest
import torch
from torch.nn import functional as F

from glimpse_agents.imaginative.likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    SeenPixels,
    compute_median_frequency_weights,
)
from glimpse_gym.core.episodes import Truth


@pytest.mark.parametrize("size", [(6, 8), (12, 16), (15, 19)])
@pytest.mark.parametrize(
    ("likelihood", "compute_distance"),
    [(Bernoulli(1), F.binary_cross_entropy), (Gaussian(1, 1.0), F.mse_loss)],
)
@pytest.mark.parametrize("seen_fraction", [0, 0.4])
def test_pixel_errors_match_those_of_upsampled_samples(likelihood, compute_distance, size, seen_fraction):
    torch.manual_seed(0)
    logits = torch.randn(5, 1, 1, 6, 8)
    truth, canvas = torch.rand(2, 1, 1, *size)
    scenes = likelihood.to_scenes(logits)
    mask = torch.rand(1, 1, *size) < seen_fraction
    seen = SeenPixels(canvas, mask.float(), detail_variance=torch.zeros(())) if seen_fraction else None
    errors = likelihood.compute_errors(logits, scenes, Truth(truth), seen)
    samples = canvas.where(mask, F.interpolate(scenes[:, 0], size, mode="nearest-exact"))
    distances = torch.stack([compute_distance(sample, truth[0]) for sample in samples])
    torch.testing.assert_close(errors.error.mean(), distances.mean())
    torch.testing.assert_close(errors.mean_error.mean(), compute_distance(samples.mean(0), truth[0]))
    torch.testing.assert_close(errors.variance, samples.var(0, correction=0))
    torch.testing.assert_close(errors.squared_error, (samples.mean(0) - truth[0]).square())
    # Equation 8.
    squared_norms = torch.linalg.vector_norm(scenes - scenes.mean(0), dim=2) ** 2
    torch.testing.assert_close(likelihood.uncertainty(scenes), squared_norms.mean(0))


def test_class_map_errors_are_weighted_and_ignore_void():
    torch.manual_seed(0)
    likelihood = Categorical(3, 1)
    likelihood.weights.copy_(torch.tensor([0.5, 1.0, 4.0]))
    logits = torch.randn(4, 1, 3, 2, 3)
    class_map = torch.randint(3, (1, 4, 6))
    class_map[0, :2, 1:4] = 255  # leaves 18 of 24 pixels labelled
    truth = Truth(torch.empty(0), None, class_map)
    scenes = likelihood.to_scenes(logits)
    errors = likelihood.compute_errors(logits, scenes, truth)
    samples = F.interpolate(scenes[:, 0], scale_factor=2)

    def compute_reference_error(scene):
        return (
            F.nll_loss(scene.log()[None], class_map, likelihood.weights, ignore_index=255, reduction="sum")
            / 18
        )

    error = errors.error.mean()
    torch.testing.assert_close(
        error, torch.stack([compute_reference_error(sample) for sample in samples]).mean()
    )
    torch.testing.assert_close(errors.mean_error.mean(), compute_reference_error(samples.mean(0)))
    is_labelled = class_map[0] != 255
    one_hot = F.one_hot(class_map[0].clamp(max=2), 3).movedim(2, 0)
    torch.testing.assert_close(
        errors.squared_error[0], (samples.mean(0) - one_hot).square().sum(0) * is_labelled
    )
    torch.testing.assert_close(errors.variance[0], samples.var(0, correction=0).sum(0) * is_labelled)
    target = likelihood.target(truth, (2, 3))
    torch.testing.assert_close(likelihood.compute_distance(logits, target).mean(), error * 18 / 24)
    entropy = torch.distributions.Categorical(scenes.mean(0).movedim(1, -1)).entropy()
    torch.testing.assert_close(likelihood.uncertainty(scenes), entropy)


def test_class_frequency_counts_only_maps_that_contain_the_class():
    class_maps = torch.tensor([[[0, 0, 0, 1]], [[0, 2, 255, 255]]], dtype=torch.uint8)
    frequencies = torch.tensor([4 / 6, 1 / 4, 1 / 2])
    torch.testing.assert_close(
        compute_median_frequency_weights(class_maps, 4), F.pad(0.5 / frequencies, (0, 1))
    )
