"""Shared network layers. None uses batch statistics, so an output never depends on the rest of its batch."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor, nn


def build_mlp(*widths: int) -> nn.Sequential:
    """Build linear layers with SiLUs between them. `widths` runs from the input size to the output size."""
    layers = [layer for sizes in itertools.pairwise(widths) for layer in (nn.Linear(*sizes), nn.SiLU())]
    return nn.Sequential(*layers[:-1])


class Conv(nn.Conv2d):
    """A convolution that is padded so that only `stride` reduces the spatial size."""

    def __init__(self, in_channels: int, out_channels: int, kernel_size: int, stride: int) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding=(kernel_size - 1) // 2)

    def forward(self, x: Tensor) -> Tensor:
        # On an input of width 1 the x stride has no effect, but breaks oneDNN's bfloat16 weight gradient.
        stride = (self.stride[0], 1) if x.shape[-1] == 1 else self.stride
        return torch.conv2d(x, self.weight, self.bias, stride, self.padding)


def build_conv_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Build a convolution and a ReLU, initialised to preserve the scale of the input."""
    convolution = Conv(in_channels, out_channels, kernel_size, stride)
    nn.init.kaiming_normal_(convolution.weight)
    return nn.Sequential(convolution, nn.ReLU(inplace=True))


def build_conv_norm_block(
    in_channels: int, out_channels: int, kernel_size: int = 3, stride: int = 1
) -> nn.Sequential:
    """Build a convolution, a group normalisation and a SiLU, which train stably on small batches."""
    return nn.Sequential(
        Conv(in_channels, out_channels, kernel_size, stride), nn.GroupNorm(1, out_channels), nn.SiLU()
    )


class ResidualBlock(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            build_conv_norm_block(channels, channels), nn.Conv2d(channels, channels, 3, padding=1)
        )

    def forward(self, x: Tensor) -> Tensor:
        return x + 0.3 * self.branch(x)


class PositionEmbedding(nn.Module):
    """Adds a learnt vector to each pixel of a map of `size`, so that convolutions can depend on position."""

    def __init__(self, channels: int, size: tuple[int, int]) -> None:
        super().__init__()
        self.vectors = nn.Parameter(0.1 * torch.randn(1, channels, *size))

    def forward(self, x: Tensor) -> Tensor:
        return x + self.vectors.to(x.dtype)


class SeparableResize(nn.Module):
    """Resizes maps of `size` by two matrix products, which are several times faster for few channels.

    `resize_rows` is a linear function that resizes the last axis of a (1, rows, columns) tensor.
    """

    def __init__(self, resize_rows: Callable[[Tensor], Tensor], size: tuple[int, ...]) -> None:
        super().__init__()
        self.y_weights, self.x_weights = (
            nn.Buffer(resize_rows(torch.eye(length)[None])[0], persistent=False) for length in size
        )

    def forward(self, maps: Tensor) -> Tensor:
        return self.y_weights.T @ (maps @ self.x_weights)


def to_channels_last(x: Tensor) -> Tensor:
    """Return `x` in the memory format in which convolutions are fastest."""
    return x.contiguous(memory_format=torch.channels_last)


def to_feature_map(cells: Tensor, size: tuple[int, int]) -> Tensor:
    """Reshape (batch, ...) values in row-major cell order to (batch, channels, *size)."""
    return cells.reshape(len(cells), *size, -1).permute(0, 3, 1, 2)
