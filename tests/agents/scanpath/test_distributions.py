"""The samplers and the log-probabilities, against exact distributions."""

import numpy as np
import pytest
import torch
from scipy import stats

from glimpse_agents.scanpath.distributions import UNIFORMS_PER_STEP, Choice, LogNormal
from glimpse_agents.scanpath.grid import CELL_COUNT, STOP_ACTION


def test_log_normal_matches_scipy():
    torch.manual_seed(0)
    distribution = LogNormal(torch.tensor(5.5, requires_grad=True), torch.tensor(0.4))
    reference = stats.lognorm(0.4, scale=np.exp(5.5))
    durations = distribution.sample(torch.rand(20_000))
    assert not durations.requires_grad
    assert stats.kstest(durations.numpy(), reference.cdf).pvalue > 0.01
    np.testing.assert_allclose(
        distribution.log_prob(durations).detach(), reference.logpdf(durations), rtol=1e-5
    )


def test_choice_is_one_softmax_over_cells_and_stop():
    torch.manual_seed(0)
    logits = torch.zeros(CELL_COUNT)
    logits[[0, 7, CELL_COUNT - 1]] = torch.tensor([6.0, 7.0, 5.0])
    batch_size = 6000
    choice = Choice(logits.log_softmax(0).expand(batch_size, -1), torch.full((batch_size,), -1.0))
    log_probs = sum(choice.log_prob(torch.arange(batch_size).clamp(max=STOP_ACTION)))
    probabilities = log_probs[: STOP_ACTION + 1].exp()
    assert probabilities.sum() == pytest.approx(1, abs=1e-5)
    frequencies = choice.sample(torch.rand(batch_size, UNIFORMS_PER_STEP)).bincount() / batch_size
    np.testing.assert_allclose(frequencies, probabilities, atol=0.015)
