"""Conditional block neural autoregressive flows (BNAFs).

The unconditional flow is De Cao, Titov and Aziz's (UAI 2019), https://arxiv.org/abs/1904.04676. Here the
context enters every hidden layer, and each block is residual: a network that ends in tanh is bounded, so it
could not be surjective without the skip connection.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

MAX_LOG_SCALE = 4.0
"""The bound on a block's absolute log scale, which keeps the first training steps finite."""
MAX_BLOCK_SHEAR_SIZE, MAX_SHARED_SHEAR_SIZE = 24, 48
"""The largest latent sizes that get a shear per block, and one shared shear. The cost is quadratic."""


class BlockLinear(nn.Module):
    """A block lower-triangular linear map with positive diagonal blocks.

    Each of the `size` variables has `in_units` input units and `out_units` output units.
    """

    def __init__(self, size: int, in_units: int, out_units: int, gain: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(
            torch.randn(size * out_units, size * in_units) * gain / math.sqrt(size * in_units)
        )
        self.log_diagonal = nn.Parameter(
            0.3 * torch.randn(size, out_units, in_units) + math.log(gain / in_units)
        )
        lower_mask = torch.kron(torch.ones(size, size).tril(-1), torch.ones(out_units, in_units))
        self.lower_mask = nn.Buffer(lower_mask, persistent=False)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Return the output and the (size, out_units, in_units) diagonal blocks."""
        blocks = self.log_diagonal.exp()
        block_diagonal = torch.diag_embed(blocks.permute(1, 2, 0), dim1=0, dim2=2)
        return F.linear(x, self.weight * self.lower_mask + block_diagonal.reshape_as(self.weight)), blocks


class BNAFBlock(nn.Module):
    """Computes y = shift(h) + scale(h) * (x + shear(h) x + net(x, h)) for a context h.

    y_i increases with x_i and does not depend on later variables. The shear is strictly lower-triangular, and
    lets the context select the directions that stay uncertain. If `units` is 0, the block is affine.

    Attributes:
        condition: Maps h to the net's hidden bias, the shear, the shift and the log scale.
        expand: The net's hidden layer.
        contract: The net's output layer.
    """

    def __init__(self, size: int, context_size: int, units: int, scale: float, has_shear: bool) -> None:
        super().__init__()
        self.has_shear, self.units = has_shear, units
        self.split_sizes = [size * units, size * size if has_shear else 0, size, size]
        self.condition = nn.Linear(context_size, sum(self.split_sizes))
        if units:
            self.expand = BlockLinear(size, 1, units, gain=1.0)
            self.contract = BlockLinear(size, units, 1, gain=0.1)
        with torch.no_grad():
            self.condition.weight[size * units :] *= 0.1
            self.condition.bias[-size:] = math.log(scale)

    def forward(self, x: Tensor, context: Tensor, exact_log_det: bool = True) -> tuple[Tensor, Tensor]:
        """Return y and log |det dy/dx|, which omits the net's term unless `exact_log_det` is true."""
        bias, shear, shift, log_scale = self.condition(context).to(x.dtype).split(self.split_sizes, -1)
        log_slope = log_scale = _bound_log_scale(log_scale)
        y = x
        with torch.autocast(x.device.type, enabled=False):
            if self.has_shear:
                y = y + torch.einsum("...ij,...j->...i", _to_lower_triangular(shear), x)
            if self.units:
                hidden, expand_blocks = self.expand(x)
                hidden = torch.tanh(hidden + bias)
                residual, contract_blocks = self.contract(hidden)
                y = y + residual
        if self.units and exact_log_det:
            # The Jacobian is triangular, and its diagonal is a product of the positive blocks. The skip
            # connection adds 1 to it, so underflow is harmless and no log-domain arithmetic is needed.
            products = expand_blocks.squeeze(2) * contract_blocks.squeeze(1)
            net_slope = ((1 - hidden.square()).unflatten(-1, products.shape) * products).sum(-1)
            log_slope = log_scale + net_slope.log1p()
        y = torch.addcmul(shift, log_scale.exp(), y)
        return y, log_slope.sum(-1).expand(y.shape[:-1])


def _to_lower_triangular(entries: Tensor) -> Tensor:
    """Convert (..., size * size) entries to a scaled, strictly lower-triangular (..., size, size) matrix."""
    size = math.isqrt(entries.shape[-1])
    return entries.unflatten(-1, (size, size)).tril(-1) / math.sqrt(size)


def _bound_log_scale(log_scale: Tensor) -> Tensor:
    return MAX_LOG_SCALE * torch.tanh(log_scale / MAX_LOG_SCALE)


class ConditionalBNAF(nn.Module):
    """A bijection of the last axis for each context. At initialisation it multiplies by about `scale`.

    >>> flow = ConditionalBNAF(size=2, context_size=3)
    >>> y, log_det = flow(torch.randn(5, 2), torch.randn(5, 3))
    >>> y.shape, log_det.shape
    (torch.Size([5, 2]), torch.Size([5]))
    """

    def __init__(
        self,
        size: int,
        context_size: int,
        units: int = 4,
        block_count: int = 2,
        scale: float = 1.0,
        has_shear: bool = True,
    ) -> None:
        super().__init__()
        self.blocks = nn.ModuleList(
            BNAFBlock(size, context_size, units, scale ** (1 / block_count), has_shear)
            for _ in range(block_count)
        )

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor]:
        """Map `x` (..., size) to y and log |det dy/dx| (...), given a `context` that broadcasts with `x`."""
        log_det = x.new_zeros(())
        for block in self.blocks:
            x, block_log_det = block(x, context)
            # Reversing the order lets every variable depend on every other after two blocks.
            x, log_det = x.flip(-1), log_det + block_log_det
        return x, log_det

    def transform_points(self, x: Tensor, context: Tensor) -> Tensor:
        """Return y without the log-determinant, which is cheaper than `forward`."""
        for block in self.blocks:
            x = block(x, context, exact_log_det=False)[0].flip(-1)
        return x


class UntiedFlows(nn.Module):
    """The paper's warping and unwarping flows, which are coupled only by equation 7.

    At initialisation, samples have a standard deviation of about `initial_std`.
    """

    def __init__(
        self, size: int, context_size: int, units: int, block_count: int, initial_std: float
    ) -> None:
        super().__init__()
        self.size = size
        self.warp, self.unwarp = (
            ConditionalBNAF(size, context_size, units, block_count, scale, size <= MAX_BLOCK_SHEAR_SIZE)
            for scale in (1 / initial_std, initial_std)
        )

    def transform_noise(self, noise: Tensor, context: Tensor) -> Tensor:
        return self.unwarp.transform_points(noise, context)

    def compute_centre(self, context: Tensor) -> Tensor:
        return self.transform_noise(context.new_zeros(self.size, dtype=torch.float32), context)


class FlowPair(nn.Module):
    """A conditional density of x, and a sampler of that density.

    Attributes:
        warp: Maps x to N(0, I), and is trained by maximum likelihood.
        unwarp: Is trained to invert `warp`, because a BNAF has no closed-form inverse.
        affine: Predicts an affine map that precedes `warp`, and whose exact inverse follows `unwarp`.
    """

    def __init__(
        self, size: int, context_size: int, units: int, block_count: int, allow_shear: bool = True
    ) -> None:
        super().__init__()
        self.warp, self.unwarp = (
            ConditionalBNAF(size, context_size, units, block_count, has_shear=False) for _ in range(2)
        )
        self.split_sizes = [size, size, size * size if allow_shear and size <= MAX_SHARED_SHEAR_SIZE else 0]
        self.affine = nn.Linear(context_size, sum(self.split_sizes))
        nn.init.zeros_(self.affine.weight)
        nn.init.zeros_(self.affine.bias)

    def forward(self, x: Tensor, context: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the warped x, its log |det| (...), and the squared error (...) of the learnt inverse."""
        shift, log_scale, shear = self.affine(context).float().split(self.split_sizes, -1)
        x = x - shift
        log_scale = _bound_log_scale(log_scale)
        if shear.numel():
            x = x + (_to_lower_triangular(shear) * x.unsqueeze(-2)).sum(-1)
        x = x * (-log_scale).exp()
        warped, log_det = self.warp(x, context)
        residual = self._invert_warp(warped.detach(), context.detach()) - x.detach()
        return warped, log_det - log_scale.sum(-1), residual.square().sum(-1)

    def transform_noise(self, noise: Tensor, context: Tensor) -> Tensor:
        """Return (samples, ..., size) samples of x, from standard normal `noise` that broadcasts to them."""
        shift, log_scale, shear = self.affine(context).float().split(self.split_sizes, -1)
        x = _bound_log_scale(log_scale).exp() * self._invert_warp(noise, context)
        if shear.numel():
            x = torch.linalg.solve_triangular(
                _to_lower_triangular(shear), x.movedim(0, -1), upper=False, unitriangular=True
            ).movedim(-1, 0)
        return shift + x

    def compute_centre(self, context: Tensor) -> Tensor:
        return self.affine(context)[..., : self.split_sizes[0]].float()

    def _invert_warp(self, warped: Tensor, context: Tensor) -> Tensor:
        # In reversed order, each block has the triangular structure of the inverse of one block of `warp`.
        return self.unwarp.transform_points(warped.flip(-1), context).flip(-1)


class MultivariateGaussian(NamedTuple):
    """A batch of Gaussians, each used as an affine flow to and from N(0, I).

    The methods take x of shape (..., size), whose innermost leading axes flatten to the batch. They return y
    and log |det dy/dx| (...).

    Attributes:
        mean: (batch, size).
        precision_factor: (batch, size, size), the lower Cholesky factor of the precision matrix.
    """

    mean: Tensor
    precision_factor: Tensor

    def whiten_samples(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.autocast(x.device.type, enabled=False):
            y = (x.reshape(-1, *self.mean.shape) - self.mean).transpose(0, 1) @ self.precision_factor
        return y.transpose(0, 1).reshape(x.shape), self._compute_log_det(x)

    def unwhiten_samples(self, x: Tensor) -> tuple[Tensor, Tensor]:
        batch_first = x.reshape(-1, *self.mean.shape).transpose(0, 1)
        y = torch.linalg.solve_triangular(self.precision_factor, batch_first, upper=False, left=False)
        return (y.transpose(0, 1) + self.mean).reshape(x.shape), -self._compute_log_det(x)

    def _compute_log_det(self, x: Tensor) -> Tensor:
        log_det = self.precision_factor.diagonal(dim1=1, dim2=2).log().sum(1)
        return log_det.repeat(x.numel() // self.mean.numel()).view(x.shape[:-1])
