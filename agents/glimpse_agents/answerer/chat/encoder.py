"""Encodes each distinct image once, through the interface that transformers' own `generate` uses."""

from collections.abc import Callable, Iterable, Mapping
from inspect import signature
from itertools import batched, chain
from typing import Any, NamedTuple

import torch
from cachetools import LRUCache
from PIL import Image
from torch import Tensor

from glimpse_agents.answerer.grouping import group_indices

MAX_CACHE_BYTES = 2**29


class Encoding(NamedTuple):
    """The output of `get_image_features` for one image."""

    output_class: type
    features: list[Any]
    """The pooled features, and those of any inner layers. Each is a tensor or a list of tensors."""

    @property
    def byte_count(self) -> int:
        return sum(tensor.nbytes for tensor in chain.from_iterable(self.features))

    @property
    def token_count(self) -> int:
        return sum(tensor.shape[:-1].numel() for tensor in self.features[0])


class ImageEncoder:
    """Keeps the most recently used encodings that fit in `MAX_CACHE_BYTES`, on the model's device.

    Args:
        model: An image-text-to-text model that accepts `mm_encoder_outputs`.
        preprocess: Returns the model's inputs for a prompt with one image.
        batch_size: The maximum number of images that are encoded at once.
    """

    def __init__(
        self, model: Any, preprocess: Callable[[Image.Image], dict[str, Any]], batch_size: int
    ) -> None:
        self._model, self._preprocess, self._batch_size = model, preprocess, batch_size
        self.cache: LRUCache[str, Encoding] = LRUCache(MAX_CACHE_BYTES, lambda encoding: encoding.byte_count)

    def get_encodings(self, images: Mapping[str, Image.Image]) -> dict[str, Encoding]:
        """Return the encodings of `images`, whose keys are hashes of their pixels."""
        encodings = {key: self.cache[key] for key in images if key in self.cache}
        for keys in batched([key for key in images if key not in encodings], self._batch_size, strict=False):
            for key, encoding in zip(keys, self._encode_images([images[key] for key in keys]), strict=True):
                encodings[key] = encoding
                if encoding.byte_count <= self.cache.maxsize:
                    self.cache[key] = encoding
        return encodings

    def _encode_images(self, images: list[Image.Image]) -> list[Encoding]:
        """Encode `images`. Those whose tensors have equal shapes form a batch, so none is padded."""
        encode = self._model.base_model.get_image_features
        names = signature(encode).parameters
        inputs = [
            {name: value for name, value in self._preprocess(image).items() if name in names}
            for image in images
        ]
        encodings = {}
        for indices in group_indices(tuple(value.shape for value in row.values()) for row in inputs).values():
            batch = {name: torch.cat([inputs[index][name] for index in indices]) for name in inputs[0]}
            output = encode(**batch, return_dict=True)
            features = [output.pooler_output, *(output.get("deepstack_features") or ())]
            for position, index in enumerate(indices):
                encodings[index] = Encoding(
                    type(output), [_copy_chunk(values, position, len(indices)) for values in features]
                )
        return [encodings[index] for index in range(len(images))]


def join_encodings(encodings: Iterable[Encoding]) -> dict[str, Any]:
    """Return the keyword argument that passes `encodings` to a model, in the order of their tokens."""
    output_classes, feature_lists = zip(*encodings, strict=True)
    pooled, *layers = (
        torch.cat(chunks) if isinstance(chunks[0], Tensor) else list(chain.from_iterable(chunks))
        for chunks in zip(*feature_lists, strict=True)
    )
    fields = {"pooler_output": pooled} | ({"deepstack_features": layers} if layers else {})
    return {"mm_encoder_outputs": {"image": output_classes[0](**fields)}}


def _copy_chunk(values: Any, index: int, chunk_count: int) -> Any:
    """Return one of the equal chunks of a tensor or a list of tensors. A view would keep the batch alive."""
    size = len(values) // chunk_count
    chunk = values[index * size : (index + 1) * size]
    return chunk.clone() if isinstance(chunk, Tensor) else [tensor.clone() for tensor in chunk]
