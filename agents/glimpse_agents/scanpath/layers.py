"""The layers of `ScanpathNetwork`. The names of their submodules and parameters are keys of stored runs."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from glimpse_agents.scanpath.grid import COLUMN_COUNT, ROW_COUNT, evaluate_gaussian, zero_tails


class ConvLSTM(nn.Module):
    """A convolutional LSTM cell with a second, static input, which is the same at every step.

    Shi et al., 2015: https://arxiv.org/abs/1506.04214

    Attributes:
        steady: Maps the static input to its term of the gate pre-activations, once per image.
        gates: Maps the step's input and the hidden state to the remaining term.
    """

    def __init__(self, static_channels: int, input_channels: int, hidden_channels: int) -> None:
        super().__init__()
        self.steady = nn.Conv2d(static_channels, 4 * hidden_channels, 3, padding=1)
        self.gates = nn.Conv2d(
            input_channels + hidden_channels, 4 * hidden_channels, 3, padding=1, bias=False
        )

    def forward(self, static_gates: Tensor, x: Tensor, hidden: Tensor, cell: Tensor) -> tuple[Tensor, Tensor]:
        """Return the next `hidden` and `cell` states. All tensors are (batch, height, width, channels)."""
        gates = static_gates + apply_channels_last(self.gates, torch.cat([x, hidden], -1))
        input_gate, forget_gate, output_gate, candidate = gates.chunk(4, -1)
        cell = (forget_gate + 1).sigmoid() * cell + input_gate.sigmoid() * candidate.tanh()
        return output_gate.sigmoid() * cell.tanh(), cell


class ContextBlock(nn.Module):
    """A residual block that adds local and global context to (images, height, width, channels) features.

    How often an object is fixated depends on the rest of the image: a face gets fewer fixations in a crowd
    than alone, which the features of the face itself cannot express.

    Attributes:
        near: The depthwise 5x5 convolution that gives the local context.
        whole: The projection of the mean-pooled and max-pooled features that gives the global context.
        expand: The first layer of the pointwise MLP.
        contract: Its second layer.
    """

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.GroupNorm(1, channels)
        self.near = nn.Conv2d(channels, channels, 5, padding=2, groups=channels)
        self.whole = nn.Linear(2 * channels, 2 * channels)
        self.expand, self.contract = nn.Linear(channels, 2 * channels), nn.Linear(2 * channels, channels)
        nn.init.zeros_(self.contract.weight)

    def forward(self, x: Tensor) -> Tensor:
        local_context = apply_channels_last(self.near, apply_channels_last(self.norm, x).to(x.dtype))
        global_context = self.whole(torch.cat([local_context.mean((1, 2)), local_context.amax((1, 2))], 1))
        return x + self.contract(F.gelu(self.expand(local_context) + global_context[:, None, None]))


class PerOutcome(nn.Module):
    """A linear layer with separate weights for each outcome.

    Outcome 0 is `any`, whose initial weights are scaled by `gain`. The weights of the other outcomes are
    zero-initialised offsets from it, so that a rare outcome benefits from training on all trials.
    """

    def __init__(
        self, in_features: int, out_features: int, outcome_count: int, gain: float = 1.0, bias: bool = True
    ) -> None:
        super().__init__()
        self.outcome_count = outcome_count
        self.linear = nn.Linear(in_features, outcome_count * out_features, bias)
        with torch.no_grad():
            self.linear.weight[:out_features] *= gain
            self.linear.weight[out_features:] = 0
            if bias:
                self.linear.bias.zero_()

    def forward(self, x: Tensor, outcome: Tensor) -> Tensor:
        """Map (batch, ..., in_features) to (batch, ..., out_features). `outcome` is (batch,) indices."""
        outputs = self.linear(x)
        if self.outcome_count == 1:
            return outputs
        outcome_indices = torch.arange(self.outcome_count, device=x.device)
        mask = (outcome_indices == 0) | (outcome_indices == outcome[:, None])
        mask = mask.view(len(x), *[1] * (x.dim() - 2), self.outcome_count, 1)
        return (outputs.unflatten(-1, (self.outcome_count, -1)) * mask).sum(-2)


class GuidancePeak(nn.Module):
    """The zero-initialised parameters that condition the network on the maximum of the guidance map.

    Template matching peaks in a single cell, whereas a target attracts fixations over several.

    Attributes:
        weights: Maps the context vector to the weights of the saccade kernels that are anchored at the peak.
        news: The embedding that is added to the context vector when a fixation is near the peak.
    """

    def __init__(self, context_size: int, component_count: int, outcome_count: int) -> None:
        super().__init__()
        self.weights = PerOutcome(
            context_size, component_count * SaccadeKernels.PROFILE_COUNT**2, outcome_count, gain=0
        )
        self.news = nn.Parameter(torch.zeros(context_size))


class SaccadeKernels(nn.Module):
    """Smooth maps around anchor cells, as weighted outer products of a vertical and a horizontal profile.

    They model the amplitude and the direction of saccades, at the cost of two small matrix products. The
    profiles are Gaussians, derivatives of Gaussians, and one constant. Standard deviations are in cells.
    """

    GAUSSIAN_STDS = (0.7, 1.5, 3.0, 6.0, 12.0)
    DERIVATIVE_STDS = (4.0, 12.0)
    PROFILE_COUNT = len(GAUSSIAN_STDS) + len(DERIVATIVE_STDS) + 1

    def __init__(self) -> None:
        super().__init__()
        self.y_profiles = nn.Buffer(self._build_profiles(ROW_COUNT), persistent=False)
        self.x_profiles = nn.Buffer(self._build_profiles(COLUMN_COUNT), persistent=False)

    def _build_profiles(self, length: int) -> Tensor:
        """Return the (anchor position, position, profile) table for an axis of `length` cells."""
        offset = torch.arange(length) - torch.arange(length)[:, None]
        gaussians = [evaluate_gaussian(offset, std) for std in self.GAUSSIAN_STDS]
        derivatives = [offset / std * evaluate_gaussian(offset, std) for std in self.DERIVATIVE_STDS]
        return zero_tails(torch.stack([*gaussians, *derivatives, torch.ones(length, length)], -1))

    def forward(self, anchors: Tensor, weights: Tensor) -> Tensor:
        """Return (batch, maps, cells): the kernels of each map, summed over the anchors.

        Args:
            anchors: (batch, anchors) cell indices.
            weights: (batch, maps, anchors * PROFILE_COUNT**2).
        """
        weights = weights.unflatten(2, (anchors.shape[1], self.PROFILE_COUNT, self.PROFILE_COUNT))
        y_profiles = self.y_profiles.index_select(0, anchors.flatten() // COLUMN_COUNT).unflatten(
            0, anchors.shape
        )
        x_profiles = self.x_profiles.index_select(0, anchors.flatten() % COLUMN_COUNT).unflatten(
            0, anchors.shape
        )
        weighted = torch.einsum("nayp,nmapq->nmyaq", y_profiles, weights).flatten(3).flatten(1, 2)
        return (weighted @ x_profiles.mT.flatten(1, 2)).view(*weights.shape[:2], -1)


def apply_channels_last(layer: nn.Module, x: Tensor) -> Tensor:
    """Apply a 2D `layer` to (batch, height, width, channels), the layout in which convolution is fastest."""
    return layer(x.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
