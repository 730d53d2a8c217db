"""Batched greedy decoding with any image-text-to-text model of transformers, without repeated work."""

from collections.abc import Hashable, Sequence
from functools import cache
from inspect import signature
from itertools import batched, chain
from typing import Any, NamedTuple

import numpy as np
import torch
from cachetools import LRUCache
from PIL import Image

from glimpse_agents.answerer.chat.encoder import ImageEncoder, join_encodings
from glimpse_agents.answerer.chat.prefill import prefill_images
from glimpse_agents.answerer.grouping import group_indices
from glimpse_agents.pretrained import get_inference_dtype
from glimpse_gym import GlimpseError
from glimpse_gym.data import compute_digest
from glimpse_gym.data.hub import load_from_hub

MAX_REPLY_TOKENS = 24
MAX_CACHED_REPLIES = 2**17
# The numbers of images that the encoder and of prompts that the language model process at once.
CPU_BATCH_SIZES, GPU_BATCH_SIZES = (1, 32), (16, 64)
NO_TILING = {"do_image_splitting": False, "crop_to_patches": False, "do_pan_and_scan": False}
"""The options of image processors that would enlarge a glimpse and encode it as several tiles."""
MISSING_LIBRARY_HINT = "It answers the questions. To compare without it, choose the perceiver none."


class Prompt(NamedTuple):
    """One turn of a user, in which the images precede the text."""

    images: Sequence[Image.Image]
    text: str
    forced_reply: str | None = None
    """The reply whose probability is computed. If it is None, the most likely tokens are generated."""


class Reply(NamedTuple):
    text: str
    log_prob: float


class ChatModel:
    """Caches each image's encoding by its pixels, and each reply by its prompt.

    Prompts of one batch that start with the same images also share the language model's keys and values for
    them, if the model's positions and attention allow it.
    """

    def __init__(self, model: Any, processor: Any) -> None:
        self.model, self.processor = model, processor
        self._replies: LRUCache[Hashable, Reply] = LRUCache(MAX_CACHED_REPLIES)
        is_cpu = model.device == torch.device("cpu")
        image_batch_size, self._batch_size = CPU_BATCH_SIZES if is_cpu else GPU_BATCH_SIZES
        self.encoder = ImageEncoder(
            model, lambda image: self._tokenise([Prompt([image], "")]), image_batch_size
        )
        self._accepts_encodings = (
            "mm_encoder_outputs" in signature(model.forward).parameters
            and not model.config.is_encoder_decoder
        )

    @torch.no_grad()
    def compute_replies(self, prompts: Sequence[Prompt]) -> list[Reply]:
        keys = [(tuple(map(_hash_image, prompt.images)), *prompt[1:]) for prompt in prompts]
        replies = {key: self._replies[key] for key in keys if key in self._replies}
        pending = {key: prompt for key, prompt in zip(keys, prompts, strict=True) if key not in replies}
        # Sorting puts the prompts that share images into one batch.
        ordered_keys = sorted(pending, key=lambda key: key[0])
        for indices in group_indices((len(key[0]), key[2] is None) for key in ordered_keys).values():
            for batch in batched(map(ordered_keys.__getitem__, indices), self._batch_size, strict=False):
                batch_replies = self._decode([pending[key] for key in batch], [key[0] for key in batch])
                replies |= zip(batch, batch_replies, strict=True)
                self._replies.update(zip(batch, batch_replies, strict=True))
        return [replies[key] for key in keys]

    def _decode(self, prompts: list[Prompt], image_keys: list[tuple[str, ...]]) -> list[Reply]:
        """Return the replies to `prompts`, which have equally many images and are all forced or all free."""
        inputs = self._tokenise(prompts)
        if self._accepts_encodings and image_keys[0]:
            images = chain.from_iterable(prompt.images for prompt in prompts)
            encodings = self.encoder.get_encodings(
                dict(zip(chain.from_iterable(image_keys), images, strict=True))
            )
            inputs = {name: value for name, value in inputs.items() if not name.startswith("pixel_")}
            inputs = prefill_images(self.model, inputs, image_keys, encodings) or inputs | join_encodings(
                encodings[key] for key in chain.from_iterable(image_keys)
            )
        forced_tokens = [
            self._tokenise_reply(prompt) for prompt in prompts if prompt.forced_reply is not None
        ]
        output = self.model.generate(
            **inputs,
            **_force_tokens(forced_tokens) if forced_tokens else {"max_new_tokens": MAX_REPLY_TOKENS},
            do_sample=False,
            num_beams=1,
            output_logits=True,
            return_dict_in_generate=True,
        )
        tokens = output.sequences[:, -len(output.logits) :]
        steps = zip(output.logits, tokens.unbind(1), strict=True)
        log_probs = torch.cat([logits.log_softmax(1).gather(1, token[:, None]) for logits, token in steps], 1)
        lengths = list(map(len, forced_tokens)) or list(map(self._count_reply_tokens, tokens.tolist()))
        return [
            Reply(self.processor.decode(row[:length], skip_special_tokens=True), sum(values[:length]))
            for row, values, length in zip(tokens.tolist(), log_probs.tolist(), lengths, strict=True)
        ]

    def _tokenise(self, prompts: Sequence[Prompt]) -> dict[str, Any]:
        inputs = self.processor.apply_chat_template(
            list(map(self._to_conversation, prompts)),
            add_generation_prompt=True,
            tokenize=True,
            return_dict=True,
            return_tensors="pt",
            processor_kwargs={"padding": True, "padding_side": "left", **self._get_image_options()},
        )
        return dict(inputs.to(self.model.device, self.model.dtype))

    def _to_conversation(self, prompt: Prompt) -> list[dict[str, Any]]:
        text = prompt.text
        for token in self.processor.tokenizer.all_special_tokens:  # question files may contain <image>
            text = text.replace(token, " ")
        images = [{"type": "image", "image": image} for image in prompt.images]
        return [{"role": "user", "content": [*images, {"type": "text", "text": text.strip()}]}]

    def _get_image_options(self) -> dict[str, Any]:
        image_processor = self.processor.image_processor
        options: dict[str, Any] = {
            name: value for name, value in NO_TILING.items() if hasattr(image_processor, name)
        }
        if tile_size := getattr(image_processor, "max_image_size", None):
            options["size"] = tile_size  # an image is resized once, not first to the size of all tiles
        return options

    def _tokenise_reply(self, prompt: Prompt) -> list[int]:
        context = self.processor.apply_chat_template(
            self._to_conversation(prompt), add_generation_prompt=True
        )
        text = f"{'' if context[-1].isspace() else ' '}{prompt.forced_reply}"
        return list(self.processor.tokenizer.encode(text, add_special_tokens=False))

    def _count_reply_tokens(self, tokens: list[int]) -> int:
        """Return the number of `tokens` up to and including the first that ends the reply."""
        end_ids = np.ravel(self.model.generation_config.eos_token_id).tolist()
        return next((index + 1 for index, token in enumerate(tokens) if token in end_ids), len(tokens))


def _hash_image(image: Image.Image) -> str:
    return compute_digest(np.asarray(image))


def _force_tokens(token_lists: list[list[int]]) -> dict[str, Any]:
    """Return the arguments with which `generate` outputs each row's tokens, and then repeats the last."""
    step_count = max(map(len, token_lists))
    iterators = [iter(tokens + tokens[-1:] * step_count) for tokens in token_lists]
    return {"max_new_tokens": step_count, "prefix_allowed_tokens_fn": lambda row, _: [next(iterators[row])]}


def find_model_class(name: str) -> str:
    """Return the name of the class of the image-text-to-text model with this hub name or directory."""
    model_type = load_from_hub(name, "AutoConfig", MISSING_LIBRARY_HINT).model_type
    from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

    if model_type not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
        raise GlimpseError(
            f"The pretrained answerer must be an image-text-to-text model, but {name} has the type "
            f"{model_type!r}."
        )
    return str(MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES[model_type])


def load_chat_processor(name: str) -> Any:
    processor = load_from_hub(name, "AutoProcessor", MISSING_LIBRARY_HINT)
    if processor.chat_template is None:
        raise GlimpseError(
            f"The pretrained answerer {name} has no chat template, so it cannot be shown several glimpses. "
            "Choose an instruction-tuned model."
        )
    processor.tokenizer.pad_token = processor.tokenizer.pad_token or processor.tokenizer.eos_token
    return processor


@cache
def load_chat_model(name: str, device: torch.device) -> ChatModel:
    """Return the model with this hub name or directory. A process shares it and its caches."""
    class_name, processor = find_model_class(name), load_chat_processor(name)
    model = load_from_hub(name, class_name, MISSING_LIBRARY_HINT, dtype=get_inference_dtype(device))
    return ChatModel(model.eval().to(device), processor)
