import torch

from glimpse_agents.baselines.gaussian import GaussianSceneModel
from glimpse_gym.envs.world import make_world


def test_explained_variance_matches_gaussian_conditioning():
    model = GaussianSceneModel(make_world("GlimpseImage-v0"))
    acuity = torch.zeros(1, 28, 28)
    acuity[0, 9:17, 6:14] = 1
    seen_mask = acuity.flatten().bool()
    loadings = model._loadings.flatten(0, 2).double()
    cross_covariance = loadings @ loadings[seen_mask].T
    seen_covariance = cross_covariance[seen_mask] + model._noise_variance * torch.eye(64)
    expected = (cross_covariance * torch.linalg.solve(seen_covariance, cross_covariance.T).T).sum(1)
    torch.testing.assert_close(
        model.compute_explained_variance(acuity).flatten().double(), expected, atol=1e-5, rtol=0
    )
