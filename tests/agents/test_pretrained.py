"""Features of timm models with random weights, compared with timm's own forward pass."""

import pytest
import timm
import torch

from glimpse_agents import pretrained


@pytest.mark.parametrize(
    ("name", "options", "size"),
    [
        ("test_vit", {}, 176),
        ("vit_small_patch14_reg4_dinov2", {"depth": 1}, 168),
        ("vit_small_patch16_dinov3", {"depth": 1}, 176),
        ("swin_tiny_patch4_window7_224", {"depths": (1, 1, 1, 1), "embed_dim": 12}, 192),
        ("maxvit_rmlp_pico_rw_256", {"depths": (1, 1, 1, 1)}, 192),
        ("pit_ti_distilled_224", {"depth": [1, 1, 1]}, 224),
        ("visformer_tiny", {"depth": (1, 1, 1)}, 224),
        ("test_convnext", {}, 192),
        ("mobilenetv3_small_050", {}, 192),
    ],
)
def test_features_equal_those_of_timm_and_depend_on_every_border(monkeypatch, name, options, size):
    torch.manual_seed(0)
    monkeypatch.setattr(
        pretrained,
        "create_timm_model",
        lambda name, _, **arguments: timm.create_model(name, **arguments, **options),
    )
    monkeypatch.setattr(pretrained, "has_fast_bfloat16", lambda device: False)
    shape = pretrained.find_feature_shape.__wrapped__(name, 168)
    assert shape.input_size == (size, size)
    model = pretrained.load_frozen_model.__wrapped__(name, shape.input_size, torch.device("cpu"))

    images = torch.rand(1, 3, size, size, requires_grad=True)
    pooled, feature_map = pretrained.extract_features(model, images)
    inputs = pretrained.normalise_images(images, model.pretrained_cfg)
    torch.testing.assert_close(pooled, model(inputs))
    (expected_map,) = model.forward_intermediates(
        inputs, indices=1, norm="pit" not in name, intermediates_only=True
    )
    torch.testing.assert_close(feature_map, expected_map)
    assert (shape.pooled_count, shape.channel_count) == (pooled.shape[1], feature_map.shape[1])

    (gradient,) = torch.autograd.grad(feature_map, images, torch.rand_like(feature_map))
    is_used = gradient[0].any(0)
    assert is_used.any(0).all() and is_used.any(1).all()
