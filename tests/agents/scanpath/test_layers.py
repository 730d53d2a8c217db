import numpy as np
import torch

from glimpse_agents.scanpath.layers import SaccadeKernels


def test_saccade_kernels_are_weighted_products_of_profiles_around_each_anchor():
    kernels = SaccadeKernels()
    anchors = torch.tensor([[0, 620], [415, 1199]])
    weights = torch.randn(2, 3, 2, kernels.PROFILE_COUNT, kernels.PROFILE_COUNT)
    expected = torch.zeros(2, 3, 30, 40)
    for batch_index, component, anchor in np.ndindex(2, 3, 2):
        y, x = divmod(int(anchors[batch_index, anchor]), 40)
        expected[batch_index, component] += (
            kernels.y_profiles[y] @ weights[batch_index, component, anchor] @ kernels.x_profiles[x].T
        )
    torch.testing.assert_close(kernels(anchors, weights.flatten(2)), expected.flatten(2), atol=1e-5, rtol=0)
