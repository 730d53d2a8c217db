"""The geometry of views, and the loss, against torch's own resampling."""

import pytest
import torch
from torch.nn import functional as F

from glimpse_agents.belief.network import MAP_SHAPE, compute_overlaps
from glimpse_agents.belief.samples import Points
from glimpse_agents.belief.views import find_stage
from glimpse_gym import GlimpseError


def test_overlaps_average_a_view_into_cells_and_drop_its_overhang():
    values = torch.arange(12.0)
    overlaps = compute_overlaps(torch.tensor([[0.5, 1.25]]), 12, 8)[0]
    torch.testing.assert_close(overlaps @ values, F.pad(F.avg_pool1d(values[None, :8], 2)[0], (4, 0)))


def test_cross_entropy_interpolates_the_map_of_each_point():
    torch.manual_seed(0)
    maps, points = torch.randn(2, 3, *MAP_SHAPE), Points(torch.rand(2, 50, 2), torch.rand(2, 50))
    points.positions[0, :2] = torch.tensor([[0.0, 0.0], [1.0, 1.0]])
    map_indices, grid = torch.randint(3, (2, 50)), 2 * points.positions[:, None] - 1
    samples = F.grid_sample(maps, grid, padding_mode="border", align_corners=False)[:, :, 0]
    expected = -(samples.gather(1, map_indices[:, None])[:, 0] * points.weights).sum(1)
    torch.testing.assert_close(
        points.compute_cross_entropy(maps.flatten(2), map_indices), expected, atol=1e-4, rtol=0
    )


def test_backbone_without_a_stage_of_stride_8_is_rejected():
    with pytest.raises(GlimpseError, match=r"stride 8.*got 'test_vit'"):
        find_stage("test_vit")
