"""The gradient estimators, against exact gradients on a three-armed bandit."""

import itertools

import numpy as np
import torch
from scipy import stats

from glimpse_agents.scanpath.losses import consistency_divergence, contrasts_of, gap, self_critical
from glimpse_gym.metrics import scanmatch

ARM_SIMILARITY = torch.tensor([[1.0, 0.2, 0.5], [0.2, 1.0, 0.1], [0.5, 0.1, 1.0]])


def enumerate_samples(logits):
    """Enumerate every way to sample one arm per row of the (samples, arms) `logits`.

    Returns:
        The (combinations, samples) arms, their log-probabilities, and each combination's probability.
    """
    sample_count, arm_count = logits.shape
    arms = torch.tensor(list(itertools.product(range(arm_count), repeat=sample_count)))
    log_probs = logits.log_softmax(1)[torch.arange(sample_count), arms]
    return arms, log_probs, log_probs.sum(1).exp()


def get_pairwise_similarity(arms):
    return ARM_SIMILARITY[arms[:, :, None], arms[:, None]]


def test_self_critical_gradient_is_unbiased():
    logits = torch.tensor([0.3, -0.5, 0.9], requires_grad=True)
    rewards = torch.tensor([0.2, 0.9, 0.4])
    arms, log_probs, probabilities = enumerate_samples(logits.expand(5, -1))
    (estimate,) = torch.autograd.grad(
        probabilities.detach() @ self_critical(log_probs, rewards[arms]), logits
    )
    (expected,) = torch.autograd.grad(-logits.softmax(0) @ rewards, logits)
    torch.testing.assert_close(estimate, expected)


def test_similarity_penalty_gives_the_gradient_of_a_proper_scoring_rule():
    human_distribution = torch.tensor([0.5, 0.3, 0.2])
    rewards = ARM_SIMILARITY @ human_distribution

    def estimate_gradient(logits):
        arms, log_probs, probabilities = enumerate_samples(logits.requires_grad_().expand(4, -1))
        loss = self_critical(log_probs, rewards[arms], get_pairwise_similarity(arms))
        return torch.autograd.grad(probabilities.detach() @ loss, logits)[0]

    logits = torch.tensor([0.3, -0.5, 0.9], requires_grad=True)
    residual = logits.softmax(0) - human_distribution
    (expected,) = torch.autograd.grad(residual @ ARM_SIMILARITY @ residual / 2, logits)
    torch.testing.assert_close(estimate_gradient(logits), expected)
    assert estimate_gradient(human_distribution.log()).abs().max() < 1e-6


def test_consistency_divergence_gradient_is_unbiased():
    logits = torch.tensor([[0.3, -0.5, 0.9], [0.0, 0.7, -0.2]], requires_grad=True)
    arms, log_probs, probabilities = enumerate_samples(logits.repeat_interleave(3, 0))
    loss, gaps = consistency_divergence(log_probs, get_pairwise_similarity(arms), torch.tensor([[0.3, -0.1]]))
    (estimate,) = torch.autograd.grad(probabilities.detach() @ loss, logits, retain_graph=True)
    (expected,) = torch.autograd.grad(probabilities @ gaps, logits)
    assert expected.abs().max() > 0.01
    torch.testing.assert_close(estimate, expected)


def test_contrasts_are_within_group_minus_between_group_similarity():
    rng = np.random.default_rng(0)
    size = (320, 240)
    scanpaths = [rng.uniform((100, 80, 100), (180, 140, 400), (rng.integers(3, 8), 3)) for _ in range(5)]
    correct, incorrect = scanpaths[:3], scanpaths[3:]

    def compute_mean_similarity(pairs):
        return np.mean(
            [
                stats.hmean([scanmatch(*pair, size, durations) for durations in (False, True)])
                for pair in pairs
            ]
        )

    between = compute_mean_similarity(itertools.product(correct, incorrect))
    expected = [
        compute_mean_similarity(itertools.combinations(group, 2)) - between for group in (correct, incorrect)
    ]
    np.testing.assert_allclose(contrasts_of([correct], [incorrect], [size])[0], expected, atol=1e-6)


def test_gap_ignores_groups_that_are_too_small_for_a_contrast():
    scanpath = np.array([[10.0, 10, 200]])
    targets = contrasts_of([[scanpath] * 2] * 2, [[scanpath], []], [(320, 240)] * 2)
    assert targets.isnan().tolist() == [[False, True], [True, True]]
    assert gap(torch.full((2, 2), 0.25), targets).tolist() == [0.25, 0]
