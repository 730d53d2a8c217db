import pytest
import torch
from torch.nn import functional as F

from glimpse_agents.layers import Conv, SeparableResize, to_channels_last


@pytest.mark.parametrize("size", [(1, 1), (4, 1), (1, 4), (3, 3)])
def test_strided_convolution_has_correct_bfloat16_gradient_on_narrow_input(size):
    torch.manual_seed(0)
    layer = Conv(8, 8, 3, 2).to(memory_format=torch.channels_last)
    x = to_channels_last(torch.rand(8, 8, *size))
    (expected,) = torch.autograd.grad(F.conv2d(x, layer.weight, None, 2, 1).sum(), layer.weight)
    with torch.autocast("cpu", torch.bfloat16):
        (actual,) = torch.autograd.grad(layer(x).sum(), layer.weight)
    torch.testing.assert_close(actual, expected, rtol=0.02, atol=0.01)


@pytest.mark.parametrize("factor", [1, 2, 4, 5])
def test_separable_resize_matches_torch(factor):
    images = torch.rand(2, 3, 15, 22)
    pool = SeparableResize(torch.nn.AvgPool1d(factor, ceil_mode=True), (15, 22))
    torch.testing.assert_close(pool(images), F.avg_pool2d(images, factor, ceil_mode=True))
    upsample = SeparableResize(torch.nn.Upsample(scale_factor=factor, mode="linear"), (15, 22))
    torch.testing.assert_close(upsample(images), F.interpolate(images, scale_factor=factor, mode="bilinear"))
