"""The pretrained answerers: BLIP, which reads the canvas, and any chat model, which reads the glimpses."""

import math
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from glimpse_agents.answerer.chat.model import (
    MISSING_LIBRARY_HINT,
    ChatModel,
    Prompt,
    find_model_class,
    load_chat_model,
    load_chat_processor,
)
from glimpse_agents.answerer.grouping import group_indices
from glimpse_agents.answerer.memory import CanvasMemory, GlimpseMemory
from glimpse_agents.pretrained import get_inference_dtype, normalise_images
from glimpse_gym.data import OPTION_LETTERS, compute_digest
from glimpse_gym.data.hub import load_from_hub
from glimpse_gym.data.replies import split_prompt

MAX_ANSWER_TOKENS = 8
OPEN_INSTRUCTION, OPTION_INSTRUCTION = "Give a very brief answer.", "Answer with the letter."
MAX_ASPECT_RATIO = 2
"""A more elongated glimpse is padded, because image processors stretch, crop or reject it."""


def create_pretrained_model(name: str, device: torch.device) -> PretrainedVQAModel | ChatVQAModel:
    """Return the `VQAModel` with this hub name or directory, after validating it. No weights are read."""
    if load_from_hub(name, "AutoConfig", MISSING_LIBRARY_HINT).model_type == "blip":
        return PretrainedVQAModel(name)
    find_model_class(name)
    load_chat_processor(name)
    return ChatVQAModel(name, device)


class ChatVQAModel:
    """The `VQAModel` of an image-text-to-text model. It is shown the glimpses, and then the question."""

    memory_class = GlimpseMemory

    def __init__(self, name: str, device: torch.device) -> None:
        self.name, self._device = name, device

    def predict_answers(
        self, images: Sequence[Sequence[Image.Image]], questions: Sequence[str]
    ) -> list[dict[str, float]]:
        replies = self.load_weights().compute_replies(
            list(map(_create_prompt, images, questions, strict=True))
        )
        # The model ends even a single word with a full stop, which is not part of the answer.
        return [
            {reply.text.strip().partition("\n")[0].removesuffix("."): math.exp(reply.log_prob)}
            for reply in replies
        ]

    def compute_loss(
        self, images: Sequence[Sequence[Image.Image]], questions: Sequence[str], answers: Sequence[str]
    ) -> Tensor:
        prompts = list(map(_create_prompt, images, questions, answers, strict=True))
        replies = self.load_weights().compute_replies(prompts)
        return torch.tensor([-reply.log_prob for reply in replies], device=self._device)

    def load_weights(self) -> ChatModel:
        return load_chat_model(self.name, self._device)


def _create_prompt(images: Sequence[Image.Image], question: str, answer: str | None = None) -> Prompt:
    options = split_prompt(question)[1]
    return Prompt(
        list(map(_limit_aspect_ratio, images)),
        f"{question}\n{OPTION_INSTRUCTION if options else OPEN_INSTRUCTION}",
        OPTION_LETTERS[options.index(answer)] if answer in options else answer,
    )


def _limit_aspect_ratio(image: Image.Image) -> Image.Image:
    """Pad `image` with its median colour, which on a page is the paper's."""
    min_side = math.ceil(max(image.size) / MAX_ASPECT_RATIO)
    if min(image.size) >= min_side:
        return image
    colour = np.median(np.asarray(image), (0, 1)).astype(int).tolist()
    return ImageOps.pad(image, (max(image.width, min_side), max(image.height, min_side)), color=tuple(colour))


class PretrainedVQAModel:
    """The `VQAModel` of BLIP (Li, Li, Xiong and Hoi, 2022, https://arxiv.org/abs/2201.12086).

    It reads the canvas at the frame's resolution, with the mean colour at unseen pixels. It was not
    trained to read options, so it ranks those of a multiple-choice question by their likelihood as answers.
    """

    memory_class = CanvasMemory

    def __init__(self, name: str) -> None:
        self.name = name

    @torch.no_grad()
    def predict_answers(
        self, image: Tensor, acuity: Tensor, questions: Sequence[str]
    ) -> list[dict[str, float]]:
        beliefs: dict[int, dict[str, float]] = {}
        for has_options, indices in group_indices(bool(split_prompt(text)[1]) for text in questions).items():
            predict = self._rank_options if has_options else self._generate_answers
            group_beliefs = predict(image[indices], acuity[indices], [questions[index] for index in indices])
            beliefs |= zip(indices, group_beliefs, strict=True)
        return [beliefs[index] for index in range(len(questions))]

    def _rank_options(self, image: Tensor, acuity: Tensor, prompts: Sequence[str]) -> list[dict[str, float]]:
        questions, option_lists = zip(*map(split_prompt, prompts), strict=True)
        indices = [index for index, options in enumerate(option_lists) for _ in options]
        losses = self.compute_loss(
            image[indices],
            acuity[indices],
            [questions[index] for index in indices],
            [option for options in option_lists for option in options],
        )
        beliefs = []
        for options, option_losses in zip(
            option_lists, losses.split(list(map(len, option_lists))), strict=True
        ):
            probabilities, order = (-option_losses).softmax(0).sort(descending=True, stable=True)
            answers = (f"{OPTION_LETTERS[index]}. {options[index]}" for index in order.tolist())
            beliefs.append(dict(zip(answers, probabilities.tolist(), strict=True)))
        return beliefs

    def _generate_answers(
        self, image: Tensor, acuity: Tensor, questions: Sequence[str]
    ) -> list[dict[str, float]]:
        model, processor = load_blip(self.name, image.device)
        beliefs: list[dict[str, float]] = [{} for _ in questions]
        for indices, hidden_states in self._encode_inputs(image, acuity, questions):
            output = model.text_decoder.generate(
                torch.full((len(indices), 1), model.decoder_start_token_id, device=image.device),
                encoder_hidden_states=hidden_states,
                eos_token_id=model.config.text_config.sep_token_id,
                pad_token_id=model.decoder_pad_token_id,
                max_new_tokens=MAX_ANSWER_TOKENS,
                output_logits=True,
                return_dict_in_generate=True,
            )
            tokens = output.sequences[:, 1:]
            log_probs = _sum_log_probs(torch.stack(output.logits, 1), tokens, model.decoder_pad_token_id)
            answers = processor.batch_decode(tokens, skip_special_tokens=True)
            for index, answer, probability in zip(indices, answers, log_probs.exp().tolist(), strict=True):
                beliefs[index] = {answer: probability}
        return beliefs

    @torch.no_grad()
    def compute_loss(
        self, image: Tensor, acuity: Tensor, questions: Sequence[str], answers: Sequence[str]
    ) -> Tensor:
        model, processor = load_blip(self.name, image.device)
        tokens = processor.tokenizer(answers, padding=True, return_tensors="pt").input_ids.to(image.device)
        tokens[:, 0] = model.decoder_start_token_id
        losses, questions = image.new_zeros(len(questions)), [split_prompt(text)[0] for text in questions]
        for indices, hidden_states in self._encode_inputs(image, acuity, questions):
            logits = model.text_decoder(tokens[indices, :-1], encoder_hidden_states=hidden_states).logits
            losses[indices] = -_sum_log_probs(logits, tokens[indices, 1:], model.decoder_pad_token_id)
        return losses

    def _encode_inputs(
        self, image: Tensor, acuity: Tensor, questions: Sequence[str]
    ) -> Iterator[tuple[list[int], Tensor]]:
        """Yield the batch indices and the decoder's input for each group of questions of equal length.

        The decoder would attend to padding, which would make an answer depend on the rest of the batch.
        """
        model, processor = load_blip(self.name, image.device)
        mean, std = processor.image_processor.image_mean, processor.image_processor.image_std
        pixels = normalise_images(image, {"mean": mean, "std": std}) * acuity.sign()
        text = processor.tokenizer(questions, padding=True, truncation=True, return_tensors="pt")
        tokens, mask = text.input_ids.to(image.device), text.attention_mask.to(image.device)
        lengths = mask.sum(1).tolist()
        hidden_states = image.new_zeros(
            *tokens.shape, model.config.text_config.hidden_size, dtype=model.dtype
        )
        # Equal canvases are encoded once.
        for indices in group_indices(map(compute_digest, pixels.cpu().numpy())).values():
            vision_output = model.vision_model(
                pixels[indices[:1]].to(model.dtype), interpolate_pos_encoding=True
            )
            group = indices, slice(max(lengths[index] for index in indices))
            hidden_states[group] = model.text_encoder(
                tokens[group], mask[group], encoder_hidden_states=vision_output[0]
            )[0]
        for length, indices in group_indices(lengths).items():
            yield indices, hidden_states[indices, :length]


def _sum_log_probs(logits: Tensor, tokens: Tensor, pad_id: int) -> Tensor:
    return (logits.float().log_softmax(2).gather(2, tokens.unsqueeze(2))[..., 0] * (tokens != pad_id)).sum(1)


@cache
def load_blip(name: str, device: torch.device) -> tuple[Any, Any]:
    """Return the model and the processor with this hub name or directory."""
    model, processor = (
        load_from_hub(name, class_name, MISSING_LIBRARY_HINT)
        for class_name in ("BlipForQuestionAnswering", "BlipProcessor")
    )
    return model.eval().to(device, get_inference_dtype(device)), processor
