import math

import pytest
import torch
from torch.distributions import MultivariateNormal

from glimpse_agents.imaginative.flows import ConditionalBNAF, FlowPair, MultivariateGaussian


def make_perturbed_flow(size, noise_std=0.5):
    """Make a float64 flow, with a context of size 3, that is far from the identity."""
    torch.manual_seed(0)
    flow = ConditionalBNAF(size, context_size=3).double()
    with torch.no_grad():
        for parameter in flow.parameters():
            parameter += noise_std * torch.randn_like(parameter)
    return flow


@pytest.mark.parametrize("size", [1, 2, 5, 25])
def test_bnaf_log_determinant_matches_autograd(size):
    flow = make_perturbed_flow(size)
    x, context = torch.randn(size).double(), torch.randn(3).double()
    jacobian = torch.autograd.functional.jacobian(lambda x: flow(x, context)[0], x)
    assert flow(x, context)[1].item() == pytest.approx(torch.linalg.slogdet(jacobian).logabsdet.item())
    assert (jacobian != 0).all(), "every variable should depend on every other"


@torch.no_grad()
def test_bnaf_density_integrates_to_one_in_two_dimensions():
    flow = make_perturbed_flow(2, noise_std=0.3)
    axis = torch.linspace(-16, 16, 300).double()
    for context in torch.randn(2, 3).double():
        y, log_det = flow(torch.cartesian_prod(axis, axis), context)
        density = (log_det - y.square().sum(1) / 2).exp() / (2 * math.pi)
        assert (density.sum() * (axis[1] - axis[0]) ** 2).item() == pytest.approx(1, abs=1e-3)


def test_context_changes_more_than_shift_and_scale():
    flow = make_perturbed_flow(2)
    y, _ = flow(torch.randn(500, 1, 2).double(), torch.randn(2, 3).double())
    standardised = (y - y.mean(0)) / y.std(0)
    assert (standardised[:, 0] - standardised[:, 1]).abs().mean() > 0.1


def test_context_broadcasts_over_samples():
    flow = make_perturbed_flow(4)
    x, context = torch.randn(5, 1, 2, 4).double(), torch.randn(3, 2, 3).double()
    y, log_det = flow(x, context)
    torch.testing.assert_close((y[4, 2, 1], log_det[4, 2, 1]), flow(x[4, 0, 1], context[2, 1]))


def test_large_inputs_under_autocast_give_finite_float32():
    flow = make_perturbed_flow(4).float()
    with torch.autocast("cpu", torch.bfloat16):
        y, log_det = flow(1e4 * torch.randn(50, 4), 1e3 * torch.randn(50, 3))
    assert y.dtype == log_det.dtype == torch.float32
    assert y.isfinite().all() and log_det.isfinite().all()


def test_gaussian_whitening_matches_density_of_each_batch_element():
    torch.manual_seed(0)
    root = torch.randn(6, 4, 4).double()
    mean, precision = torch.randn(6, 4).double(), root @ root.mT + torch.eye(4)
    gaussian = MultivariateGaussian(mean, torch.linalg.cholesky(precision))
    noise = torch.randn(5, 2, 3, 1, 4).double()
    z, log_det = gaussian.unwhiten_samples(noise)
    expected = MultivariateNormal(mean, precision_matrix=precision).log_prob(z.view(5, 6, 4))
    log_density = -(noise.square() + math.log(2 * math.pi)).sum(-1) / 2 - log_det
    torch.testing.assert_close(log_density.view(5, 6), expected)
    torch.testing.assert_close(gaussian.whiten_samples(z), (noise, -log_det))


@pytest.mark.parametrize("units", [0, 3])
def test_flow_pair_log_determinant_matches_autograd(units):
    torch.manual_seed(0)
    flows = FlowPair(4, 3, units, 2)
    x, context = torch.randn(4), torch.randn(3)
    torch.nn.init.normal_(flows.affine.weight, std=0.4)
    jacobian = torch.autograd.functional.jacobian(lambda x: flows(x, context)[0], x)
    expected = torch.linalg.slogdet(jacobian).logabsdet.item()
    assert flows(x, context)[1].item() == pytest.approx(expected, abs=1e-4)


def fit_bimodal_distribution(units, step_count):
    """Fit modes at -2 and 2, on a different axis for each of two contexts.

    Returns:
        The (3, contexts) fractions of the samples at the left mode, between the modes, and at the right mode.
    """
    torch.manual_seed(0)
    flows = FlowPair(2, 2, units, 4)
    contexts = torch.eye(2)
    optimiser = torch.optim.Adam(flows.parameters(), 0.03, (0.9, 0.99), fused=True)
    for step in range(step_count):
        x = contexts * (4 * torch.randint(2, (64, 2, 1)) - 2) + 0.3 * torch.randn(64, 2, 2)
        warped, log_det, inverse_error = flows(x, contexts)
        optimiser.param_groups[0]["lr"] = 0.03 * (1 - step / step_count)
        optimiser.zero_grad()
        (warped.square().sum(2) / 2 - log_det + inverse_error).mean().backward()
        optimiser.step()
    coordinates = (flows.transform_noise(torch.randn(2000, 1, 2), contexts) * contexts).sum(2)
    return torch.stack([coordinates < -1, coordinates.abs() <= 1, coordinates > 1]).float().mean(1)


def test_flow_pair_samples_both_modes_and_rarely_between():
    left, between, right = fit_bimodal_distribution(units=8, step_count=600)
    assert (left > 0.4).all() and (right > 0.4).all() and (between < 0.06).all()


def test_affine_flow_pair_cannot_separate_two_modes():
    _, between, _ = fit_bimodal_distribution(units=0, step_count=100)
    assert (between > 0.3).all()
