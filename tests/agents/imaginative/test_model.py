"""Equation 7 and the recurrent state, compared with reference implementations."""

import math

import pytest
import torch
from support import EXPLORATION_IDS
from torch.distributions import Normal
from torch.nn import functional as F

from glimpse_agents.imaginative.backbones.base import Context
from glimpse_agents.imaginative.glimpses import GlimpseSequence
from glimpse_agents.imaginative.policies import Uncertainty
from glimpse_gym.evaluation.rollout import Rollout


def apply_flow(flow, z, context):
    """Return the output of `flow` for the vector `z`, and its log-determinant computed by autograd."""
    jacobian = torch.autograd.functional.jacobian(lambda z: flow(z, context)[0], z)
    return flow(z, context)[0], torch.linalg.slogdet(jacobian).logabsdet


def test_terms_match_equation_7(build_components):
    world, _, model, buffer = build_components("GlimpseImage-v0", "paper", {"side": 28})
    imagination = model.imagination
    images = world.images[:1]
    x = images / 255
    centres = torch.tensor([[[4, 4]], [[9, 6]], [[20, 20]]])
    noise = torch.randn(2, 1, 1, 1, 3)
    times = torch.tensor([[1]])
    sequence = buffer.geometry.sense(images, centres)
    terms = imagination.terms(x, imagination.contexts(sequence, times), sequence.seen(times, (28, 28)), noise)

    def compute_log_likelihoods(z):
        scene = imagination.decode_latents(z.view(1, 1, 3)).sigmoid()
        return -F.binary_cross_entropy(scene, x, reduction="none")[0, 0]

    # The third glimpse comes after t, so the reference omits it.
    memory = imagination.update_state(buffer.geometry.sense(images, centres[:2]))[-1]
    h = imagination.backbone.compute_context(memory).features[0, 0]
    prior = Normal(0.0, 1.0)
    posterior = Normal(*(moment[0, 0] for moment in imagination.posterior(x)))
    z_0 = posterior.mean + posterior.stddev * noise[0].flatten()
    z_k, warp_log_det = apply_flow(imagination.flows.warp, z_0, h)
    z_K, unwarp_log_det = apply_flow(imagination.flows.unwarp, z_k, h)
    sample, sample_log_det = apply_flow(imagination.flows.unwarp, noise[1].flatten(), h)
    mask = torch.zeros(28, 28)
    mask[0:8, 0:8] = mask[2:10, 5:13] = 1
    expected = {
        "scene": -compute_log_likelihoods(z_K).sum(),
        "prior": posterior.log_prob(z_0).sum() - warp_log_det - unwarp_log_det - prior.log_prob(z_K).sum(),
        "warp": posterior.log_prob(z_0).sum() - warp_log_det - prior.log_prob(z_k).sum(),
        "seen": -(784 / mask.sum()) * (compute_log_likelihoods(sample) * mask).sum(),
        "realism": prior.log_prob(noise[1]).sum() - sample_log_det - prior.log_prob(sample).sum(),
    }
    for name, term in terms._asdict().items():
        assert term.item() == pytest.approx(expected[name].item(), rel=1e-4, abs=1e-4), name


def test_warp_term_has_gradient_for_warp_but_not_unwarp_or_decoder(build_components):
    world, _, model, buffer = build_components("GlimpseImage-v0", "paper", {"side": 28})
    imagination = model.imagination
    times = torch.zeros(1, 2, dtype=torch.long)
    sequence = buffer.geometry.sense(world.images[:2], world.positions[None, :2])
    context, seen = imagination.contexts(sequence, times), sequence.seen(times, (28, 28))
    imagination.terms(world.images[:2] / 255, context, seen, torch.randn(2, 1, 2, 1, 3)).warp.sum().backward()
    assert all(parameter.grad is not None for parameter in imagination.flows.warp.parameters())
    for module in (imagination.flows.unwarp, imagination.backbone.decoder):
        assert all(parameter.grad is None for parameter in module.parameters())


@torch.no_grad()
def test_view_grid_pixel_subsets_average_to_full_likelihood(build_components):
    world, settings, model, _ = build_components("GlimpseViewGrid-v0", "paper", {"side": 32})
    imagination = model.imagination
    target = world.images[:2] / 255
    context = Context(torch.randn(2, 1, settings.hidden))
    subsets = [(slice(top, None, 4), slice(left, None, 4)) for top in range(4) for left in range(4)]
    estimates = torch.stack([imagination.compute_central_nll(target, context, pixels) for pixels in subsets])
    scene = imagination.decode_latents(imagination.sample_latents(torch.zeros(2, 1, 3), context))
    constant = target[0].numel() * math.log(settings.sigma * math.sqrt(2 * math.pi))
    expected = -Normal(scene, settings.sigma).log_prob(target).double().sum((1, 2, 3)) - constant
    torch.testing.assert_close(estimates.mean(0).double(), expected, rtol=1e-4, atol=0)


@pytest.mark.parametrize("env_id", EXPLORATION_IDS)
@torch.no_grad()
def test_incremental_memory_equals_memory_of_full_sequence(build_components, env_id):
    world, _, model, buffer = build_components(env_id, glimpses=3)
    rollout = Rollout.from_world(world, Uncertainty(model), torch.arange(4))
    memory = readout_memory = None
    for observation in rollout:
        latest = GlimpseSequence.from_observation(observation, rollout.episodes)
        memory = model.imagination.update_state(latest, memory)[-1]
        readout_memory = model.readout.update_memory(latest, readout_memory)
    sequence = buffer.geometry.sense(world.images[:4], rollout.core.state.path)
    torch.testing.assert_close(model.imagination.update_state(sequence)[-1], memory, atol=1e-4, rtol=0)
    torch.testing.assert_close(model.readout.update_memory(sequence), readout_memory, atol=1e-4, rtol=0)
    # Training pads a truncated path with its first glimpse, so a repeat must change nothing.
    repeat = buffer.geometry.sense(world.images[:4], rollout.core.state.path[:1])
    torch.testing.assert_close(
        model.readout.update_memory(repeat, readout_memory), readout_memory, atol=1e-4, rtol=0
    )
