"""Shares the language model's keys and values among the prompts that start with the same images."""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
from torch import Tensor

from glimpse_agents.answerer.chat.encoder import Encoding, join_encodings


def prefill_images(
    model: Any,
    inputs: dict[str, Any],
    image_keys: Sequence[tuple[str, ...]],
    encodings: Mapping[str, Encoding],
) -> dict[str, Any] | None:
    """Run the language model once on each distinct sequence of leading images.

    Args:
        model: An image-text-to-text model that accepts `mm_encoder_outputs`.
        inputs: The processor's output for a batch of prompts that are padded on the left, without pixels.
        image_keys: The keys in `encodings` of each prompt's images. All prompts have equally many.
        encodings: The images' encodings.

    Returns:
        The arguments with which `generate` continues, in which the padding follows the images. None if the
        model needs more than the tokens to position or mask an image, or if the prompts' images are not at
        the same positions.
    """
    from transformers import DynamicCache, DynamicLayer

    kv_cache = DynamicCache(config=model.config)
    has_full_attention = all(type(layer) is DynamicLayer for layer in kv_cache.layers)
    if inputs.keys() != {"input_ids", "attention_mask"} or not has_full_attention:
        return None
    tokens, mask = inputs["input_ids"], inputs["attention_mask"]
    rows = [row[is_token] for row, is_token in zip(tokens.cpu(), mask.cpu().bool(), strict=True)]
    ends, *other_ends = {
        _find_image_ends(row == model.config.image_token_id, [encodings[key] for key in keys])
        for row, keys in zip(rows, image_keys, strict=True)
    }
    if other_ends or not ends or not all(row[: ends[-1]].equal(rows[0][: ends[-1]]) for row in rows):
        return None

    prefix = rows[0][: ends[-1]].to(tokens.device)
    cache_indices: dict[tuple[str, ...], int] = {}
    for depth, (start, end) in enumerate(pairwise((0, *ends))):
        sequences = list(dict.fromkeys(keys[: depth + 1] for keys in image_keys))
        if depth:
            kv_cache.batch_select_indices(tokens.new_tensor([cache_indices[keys[:-1]] for keys in sequences]))
        model.base_model(
            input_ids=prefix[start:end].expand(len(sequences), -1),
            cache=kv_cache,
            use_cache=True,
            **join_encodings(encodings[keys[-1]] for keys in sequences),
        )
        cache_indices = {keys: index for index, keys in enumerate(sequences)}
    kv_cache.batch_select_indices(tokens.new_tensor([cache_indices[keys] for keys in image_keys]))

    # In a padded row, the columns after the prefix begin with the end of the images, which is masked out.
    suffix_mask = (mask * (mask.cumsum(1) > len(prefix)))[:, len(prefix) :]
    suffixes = tokens[:, len(prefix) :].where(suffix_mask.bool(), tokens[:, -1:])
    prefixes = prefix.expand(len(rows), -1)
    return {
        "input_ids": torch.cat([prefixes, suffixes], 1),
        "attention_mask": torch.cat([torch.ones_like(prefixes), suffix_mask], 1),
        "cache": kv_cache,
    }


def _find_image_ends(is_image_token: Tensor, encodings: list[Encoding]) -> tuple[int, ...]:
    """Return the index after each image's last token, or nothing unless there is one token per feature."""
    totals = list(accumulate(encoding.token_count for encoding in encodings))
    positions = is_image_token.nonzero().flatten().tolist()
    return tuple(positions[total - 1] + 1 for total in totals) if totals[-1] == len(positions) else ()
