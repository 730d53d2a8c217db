import torch

from glimpse_agents.imaginative.backbones.view_grids import split_views


def test_linear_model_gives_exact_gaussian_posterior(build_components):
    world, _, model, buffer = build_components("GlimpseViewGrid-v0")
    linear_model = model.imagination.backbone.guess
    views = torch.tensor([83, 40, 17, 40, 75])  # the last two repeat the camera positions of 40 and 83
    sequence = buffer.geometry.sense(world.images[:1], world.positions[views].unsqueeze(1))
    mean, precision_factor = linear_model(linear_model.accumulate_evidence(sequence, None)[-1])
    # Condition the joint Gaussian, in covariance form, on the three distinct views.
    loadings = linear_model.loadings.view(84, 256, 3)[views[:3]].flatten(0, 1).double()
    pixels = (split_views(world.images[:1] / 255)[0] - linear_model.mean)[views[:3]].flatten().double()
    pixel_covariance = loadings @ loadings.T + linear_model.noise * torch.eye(len(pixels))
    kalman_gain = torch.linalg.solve(pixel_covariance, loadings).T
    torch.testing.assert_close(mean[0].double(), kalman_gain @ pixels, atol=1e-3, rtol=0)
    covariance = torch.cholesky_inverse(precision_factor[0].double())
    torch.testing.assert_close(covariance, torch.eye(3) - kalman_gain @ loadings, atol=1e-6, rtol=0)
