"""Pretrained image models, loaded by their timm names."""

import math
from contextlib import suppress
from functools import cache
from typing import Any, NamedTuple, Protocol, runtime_checkable

import torch
from torch import Tensor

from glimpse_agents.training import has_fast_bfloat16
from glimpse_gym import GlimpseError
from glimpse_gym.data.hub import explain_load_errors

DINOV2 = "vit_small_patch14_dinov2.lvd142m"
"""A self-supervised model, so it was not trained on the labels of any data set."""
IMAGENET_STATISTICS = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}


@runtime_checkable
class FixedSizeModel(Protocol):
    """A timm model, such as a vision transformer, that must be configured for its input size."""

    def set_input_size(self, img_size: tuple[int, int]) -> None: ...


class FeatureShape(NamedTuple):
    """The (height, width) of a model's input, and the sizes of the results of `extract_features`."""

    input_size: tuple[int, int]
    pooled_count: int
    channel_count: int


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """Call `timm.create_model`, raising a `GlimpseError` that names the cause of a failure."""
    import timm  # deferred, because the import takes seconds

    if not timm.is_model(name) and not name.startswith(("hf-hub:", "local-dir:")):
        raise GlimpseError(
            f"timm has no model {name!r}. Expected a name from timm.list_models(pretrained=True), "
            "hf-hub:OWNER/NAME or local-dir:DIRECTORY."
        )
    with explain_load_errors(name):
        try:
            return timm.create_model(name, pretrained=pretrained, **options)
        except RuntimeError:
            if not timm.is_model(name) or timm.is_model_pretrained(name):
                raise
            architecture = name.partition(".")[0]
            choices = ", ".join(timm.list_pretrained(f"{architecture}.*")) or "none"
            raise GlimpseError(
                f"timm has no pretrained weights named {name!r}. For {architecture} it has {choices}."
            ) from None


@cache
def load_frozen_model(name: str, size: tuple[int, int], device: torch.device) -> Any:
    """Load a pretrained model without its classifier, for images whose (height, width) is `size`."""
    model = _create_headless_model(name, pretrained=True)
    _set_input_size(model, size)
    return model.to(device, get_inference_dtype(device))


@cache
def find_feature_shape(name: str, requested_size: int) -> FeatureShape:
    """Choose a square input size at which the model uses every pixel, and measure its features.

    The size is `requested_size` rounded up to a multiple of the model's stride, or else the size at which
    the model was trained. timm does not declare which sizes work, so a model with random weights is tried.
    """
    model = _create_headless_model(name, pretrained=False)
    native_size = tuple(model.pretrained_cfg["input_size"][1:])
    with suppress(Exception):  # each architecture rejects a size with its own exception type
        stride = model.feature_info[-1]["reduction"]
        size = (stride * math.ceil(requested_size / stride),) * 2
        _set_input_size(model, size)
        shape, is_complete = _probe_model(model, size)
        if is_complete:
            return shape
    with explain_load_errors(name):
        return _probe_model(_create_headless_model(name, pretrained=False), native_size)[0]


def extract_features(model: Any, images: Tensor) -> tuple[Tensor, Tensor]:
    """Return a headless model's output (batch, features) and last feature map (batch, channels, n, n).

    `images` is (batch, 1 or 3, size, size) in [0, 1].
    """
    inputs = normalise_images(images, model.pretrained_cfg).to(next(model.parameters()).dtype)
    output = model.forward_features(inputs)
    pooled = model.forward_head(output, pre_logits=True)
    if isinstance(output, list | tuple):  # one result per branch
        output = max(output, key=lambda branch: branch.shape[1])
    if output.dim() == 3 and output.shape[1] <= 2:  # PiT returns only its class tokens
        (output,) = model.forward_intermediates(inputs, indices=1, intermediates_only=True)
    elif output.dim() == 3:  # a sequence in which the patches follow any class and register tokens
        grid_size = math.isqrt(output.shape[1] - getattr(model, "num_prefix_tokens", 0))
        output = output[:, -(grid_size**2) :].unflatten(1, (grid_size, grid_size)).movedim(3, 1)
    elif output.shape[2] != output.shape[3]:  # channels last
        output = output.movedim(3, 1)
    return (pooled if pooled.dim() == 2 else output.mean((2, 3))).float(), output.float()


def _create_headless_model(name: str, pretrained: bool) -> Any:
    with torch.random.fork_rng(devices=[]):  # a cache miss must not change later random numbers
        return create_timm_model(name, pretrained, num_classes=0).eval().requires_grad_(False)


def _set_input_size(model: Any, size: tuple[int, int]) -> None:
    is_native_size = size == tuple(model.pretrained_cfg["input_size"][1:])
    if isinstance(model, FixedSizeModel) and not is_native_size:
        with torch.random.fork_rng(devices=[]):
            model.set_input_size(img_size=size)
    model.eval().requires_grad_(False)  # for the modules and parameters that were replaced


def _probe_model(model: Any, size: tuple[int, int]) -> tuple[FeatureShape, bool]:
    """Return the model's shapes for an input of `size`, and whether the features use all of that input."""
    images = torch.linspace(0, 1, math.prod(size)).view(size).repeat(2, 3, 1, 1)
    images[1, :, -1, -1] = math.nan  # it reaches the features unless a stride skips it
    pooled, feature_map = extract_features(model, images)
    is_complete = feature_map[0].isfinite().all() and feature_map[1].isnan().any()
    return FeatureShape(size, pooled.shape[1], feature_map.shape[1]), bool(is_complete)


def get_inference_dtype(device: torch.device) -> torch.dtype:
    """Return the dtype in which a frozen model runs on `device`."""
    return torch.bfloat16 if has_fast_bfloat16(device) else torch.float32


def normalise_images(images: Tensor, statistics: dict[str, Any] = IMAGENET_STATISTICS) -> Tensor:
    """Standardise (batch, 1 or 3, height, width) images in [0, 1] by the `mean` and `std` of `statistics`."""
    mean, std = _to_mean_and_std(statistics, images)
    return (images - mean) / std


def denormalise_images(images: Tensor) -> Tensor:
    """Invert `normalise_images` for ImageNet's statistics."""
    mean, std = _to_mean_and_std(IMAGENET_STATISTICS, images)
    return images * std + mean


def _to_mean_and_std(statistics: dict[str, Any], like: Tensor) -> Tensor:
    return like.new_tensor([statistics["mean"], statistics["std"]]).view(2, 3, 1, 1)
