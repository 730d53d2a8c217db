import torch

from glimpse_agents.sb3.sampling import _FastCategorical


def test_sampling_frequencies_match_the_probabilities():
    torch.manual_seed(0)
    probabilities = torch.tensor([0.0, 0.1, 0.0, 0.6, 0.3, 0.0])
    samples = _FastCategorical(probabilities.log().expand(20_000, -1)).sample()
    frequencies = samples.bincount(minlength=6) / 20_000
    assert torch.equal(frequencies > 0, probabilities > 0)
    torch.testing.assert_close(frequencies, probabilities, atol=0.015, rtol=0)


def test_entropy_log_prob_and_their_gradients_match_torch():
    logits = torch.randn(5, 7, generator=torch.Generator().manual_seed(0), requires_grad=True)
    losses = [
        (distribution.entropy() + distribution.log_prob(torch.arange(5))).square().sum()
        for distribution in (_FastCategorical(logits), torch.distributions.Categorical(logits=logits))
    ]
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits) for loss in losses))
