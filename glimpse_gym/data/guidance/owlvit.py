"""Guidance from OWL-ViT, an object detector that takes text or an image as its query.

Minderer et al., 2022: https://arxiv.org/abs/2205.06230
"""

import itertools
import re
from functools import cache, lru_cache
from typing import Any

import numpy as np
from PIL import Image

from glimpse_gym.data.guidance import compute_cell_coverage
from glimpse_gym.data.hub import load_from_hub

MODEL = "google/owlvit-base-patch32"

_STOP_WORDS = """
    a an the this that these those it its they their there is are was were be been do does did has have had
    what which who whose where when why how many much of to in on at by for from with and or than as not no
    any some both either same different other left right above below behind under near next front top bottom
    side kind type name colour color larger smaller higher lower nearer made see you image picture photo"""


def extract_phrases(task: str) -> list[str]:
    """Return the runs of words between stop words and punctuation, which may name objects.

    >>> extract_phrases("Is the red circle to the left of the star?")
    ['red circle', 'star']
    """
    separators = {*_STOP_WORDS.split(), *",;:?!."}
    runs = itertools.groupby(re.findall(r"[\w'-]+|[,;:?!.]", task.lower()), separators.__contains__)
    return list(dict.fromkeys(" ".join(words) for is_separator, words in runs if not is_separator)) or [task]


def detect_objects(
    image: Image.Image, task: str, target: Image.Image | None = None, device: Any = "cpu"
) -> np.ndarray:
    """Return a (30, 40) map of boxes, each weighted by its odds relative to its query's best box."""
    import torch

    model, processor = _load_model(device)
    with torch.inference_mode():
        features, boxes = _predict_regions(image.convert("RGB").tobytes(), image.size, device)
        if target is None:
            texts = [f"a photo of a {phrase}" for phrase in extract_phrases(task)]
            tokens = processor(text=[texts], truncation=True, return_tensors="pt").to(model.device)
            queries = model.owlvit.text_projection(model.owlvit.text_model(**tokens).pooler_output)[None]
        else:
            target_features = _compute_feature_map(target, device)
            queries = model.embed_image_query(target_features.flatten(1, 2), target_features)[0]
        logits = model.class_predictor(features, queries)[0][0].cpu().double()  # (boxes, queries)
    odds = (logits - logits.amax(0)).exp().amax(1).numpy()
    centres, sizes = np.split(boxes[0].cpu().numpy(), 2, 1)
    coverage = compute_cell_coverage(np.hstack([centres - sizes / 2, centres + sizes / 2]), (1, 1))
    return (odds[:, None, None] * coverage).max(0)


@lru_cache(maxsize=1)
def _predict_regions(pixels: bytes, size: tuple[int, int], device: Any) -> tuple[Any, Any]:
    """Return an image's region features and boxes. They dominate the cost, and its questions share them."""
    feature_map = _compute_feature_map(Image.frombytes("RGB", size, pixels), device)
    features = feature_map.flatten(1, 2)
    return features, _load_model(device)[0].box_predictor(features, feature_map)


def _compute_feature_map(image: Image.Image, device: Any) -> Any:
    model, processor = _load_model(device)
    return model.image_embedder(**processor(images=image, return_tensors="pt").to(model.device))[0]


@cache
def _load_model(device: Any) -> tuple[Any, Any]:
    model, processor = (
        load_from_hub(MODEL, class_name, "Or choose another guidance.")
        for class_name in ("OwlViTForObjectDetection", "OwlViTProcessor")
    )
    return model.to(device), processor
