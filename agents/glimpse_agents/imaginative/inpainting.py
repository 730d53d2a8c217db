"""Inpainting with a pretrained masked autoencoder (He et al., CVPR 2022), https://arxiv.org/abs/2111.06377."""

from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from glimpse_agents.pretrained import denormalise_images, get_inference_dtype, normalise_images
from glimpse_gym import GlimpseError
from glimpse_gym.data.hub import load_from_hub
from glimpse_gym.sensors import fill_unseen

MIN_SEEN_FRACTION = 0.4
"""A patch is visible to the model if this fraction of it was seen. Its other pixels are interpolated."""


@torch.no_grad()
def inpaint_canvas(model_name: str, image: Tensor, acuity: Tensor) -> Tensor:
    """Predict the unseen pixels of a canvas. The result is (batch, 3, n, n), at the model's input size."""
    model = load_inpainter(model_name, image.device)
    size, patch_size = model.config.image_size, model.config.patch_size
    filled = F.interpolate(fill_unseen(image, acuity), (size, size), mode="bilinear", antialias=True)
    seen_fractions = F.adaptive_avg_pool2d(acuity.sign(), size // patch_size).flatten(1)
    visible = (seen_fractions >= MIN_SEEN_FRACTION).scatter(1, seen_fractions.argmax(1, keepdim=True), True)
    visible_counts = visible.sum(1)
    prediction = torch.empty_like(filled)
    # The model takes one mask ratio per batch, and leaves the patches with the lowest `noise` unmasked.
    for count in visible_counts.unique().tolist():
        model.config.mask_ratio = 1 - (count + 0.5) / visible.shape[1]
        for indices in (visible_counts == count).nonzero()[:, 0].split(16 if image.is_cpu else 512):
            output = model(
                normalise_images(filled[indices]).to(model.dtype), noise=(~visible[indices]).float()
            )
            prediction[indices] = denormalise_images(model.unpatchify(output.logits).float())
    visible_mask = F.interpolate(visible.float().view(len(visible), 1, size // patch_size, -1), (size, size))
    return prediction.clamp(0, 1).lerp(filled, visible_mask)


@cache
def load_inpainter(model_name: str, device: torch.device) -> Any:
    model = load_from_hub(model_name, "ViTMAEForPreTraining", "To disable inpainting, set inpainter to ''.")
    if model.config.norm_pix_loss:
        raise GlimpseError(
            f"The setting inpainter must name a model with norm_pix_loss=False, got {model_name}, "
            "which predicts each patch's normalised pattern but not its colour."
        )
    return model.eval().to(device, get_inference_dtype(device))
