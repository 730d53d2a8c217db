"""The distributions that a scanpath is sampled from (equations 2 and 3), always in float32."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from glimpse_agents.scanpath.grid import CELL_COUNT, STOP_ACTION
from glimpse_gym.core import hashed_random

UNIFORMS_PER_STEP = CELL_COUNT + 2
"""The uniform random numbers that one step consumes: one per cell, one for stop, one for the duration."""


@dataclass(frozen=True)
class Choice:
    """Equation 2: a softmax over the cells and stop, factorised into P(stop) and P(cell | not stop).

    Attributes:
        cell_log_probs: (batch, cells) log P(cell | not stop).
        stop_logit: (batch,) log-odds of stopping.
    """

    cell_log_probs: Tensor
    stop_logit: Tensor

    def log_prob(self, action: Tensor) -> tuple[Tensor, Tensor]:
        """Return the stop term and the cell term of log P(action). The cell term of a stop action is 0."""
        is_stop = action == STOP_ACTION
        cell_term = self.cell_log_probs.gather(1, action.clamp(max=CELL_COUNT - 1)[:, None])[:, 0]
        return F.logsigmoid(torch.where(is_stop, self.stop_logit, -self.stop_logit)), cell_term * ~is_stop

    def sample(self, uniform: Tensor) -> Tensor:
        """Sample (batch,) actions with (batch, cells + 1) uniform random numbers.

        The cell is sampled with the Gumbel-max trick, whose result is far less sensitive to rounding errors
        than that of inverse transform sampling.
        """
        cell = (self.cell_log_probs.detach() + hashed_random.to_gumbel(uniform[:, :CELL_COUNT])).argmax(1)
        return torch.where(uniform[:, STOP_ACTION] < self.stop_logit.detach().sigmoid(), STOP_ACTION, cell)


@dataclass(frozen=True)
class LogNormal:
    """Equation 3: a fixation's duration in ms. `mean` and `std` are (batch,), and describe its logarithm."""

    mean: Tensor
    std: Tensor

    def log_prob(self, duration: Tensor) -> Tensor:
        z_score = (duration.log() - self.mean) / self.std
        return -0.5 * z_score**2 - (duration * self.std * math.sqrt(2 * math.pi)).log()

    def sample(self, uniform: Tensor) -> Tensor:
        """Sample (batch,) durations with uniform random numbers. They are detached, as REINFORCE requires."""
        log_duration = self.mean + self.std * torch.special.ndtri(uniform.clamp(1e-6, 1 - 1e-6))
        return log_duration.detach().clamp(-30, 30).exp()  # outside this range, `log_prob` would be NaN
