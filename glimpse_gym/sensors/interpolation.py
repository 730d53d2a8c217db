"""Filling in the unobserved pixels of a canvas without a model."""

import torch
from torch import Tensor
from torch.nn import functional as F


def fill_unseen(picture: Tensor, acuity: Tensor) -> Tensor:
    """Interpolate the unobserved pixels of a canvas from the observed ones. An empty canvas becomes grey.

    Args:
        picture: (batch, channels, height, width).
        acuity: (batch, 1, height, width), 0 where a pixel is unobserved.
    """
    observed = acuity.sign()
    levels = [torch.cat([picture * observed, observed], 1)]
    while max(levels[-1].shape[2:]) > 1:
        levels.append(F.avg_pool2d(levels[-1], 2, ceil_mode=True))
    filled = torch.full_like(levels[-1][:, :-1], 0.5)
    for level in reversed(levels):
        sums, observed_fraction = level[:, :-1], level[:, -1:]
        # A pixel that is a quarter observed gets full weight, so that colours extend well beyond a glimpse.
        weight = (4 * observed_fraction).clamp(max=1)
        upsampled = F.interpolate(filled, level.shape[2:], mode="bilinear")
        filled = upsampled.lerp(sums / observed_fraction.clamp(min=1e-12), weight)
    return filled
