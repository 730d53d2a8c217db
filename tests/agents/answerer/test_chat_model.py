"""`ChatModel`, against transformers' own processor and `generate` on one prompt at a time."""

import numpy as np
import pytest
import torch
from PIL import Image

from glimpse_agents.answerer.chat import encoder
from glimpse_agents.answerer.chat import model as chat_model
from glimpse_agents.answerer.chat.model import ChatModel, Prompt, load_chat_processor

transformers = pytest.importorskip("transformers")
from chat_models import create_idefics3, create_qwen3_vl, save_chat_model  # noqa: E402

RANDOM = np.random.default_rng(0)
PAGE, OTHER_PAGE, CROP, WIDE_CROP = (
    Image.fromarray(RANDOM.integers(0, 256, (height, width, 3), np.uint8))
    for width, height in ((16, 24), (16, 24), (16, 16), (32, 16))
)
PROMPTS = [
    Prompt([PAGE, CROP], "what is on the table"),
    Prompt([OTHER_PAGE, CROP], "what is red"),
    Prompt([PAGE], "what is red"),
    Prompt([PAGE, WIDE_CROP], "is the cup on the red table"),
    Prompt([], "what is red"),
    Prompt([PAGE, CROP], "what"),
]


@pytest.fixture(scope="module", params=[create_idefics3, create_qwen3_vl])
def components(request, tmp_path_factory):
    name = save_chat_model(request.param, tmp_path_factory.mktemp("chat"))
    return transformers.AutoModelForImageTextToText.from_pretrained(name), load_chat_processor(name)


@pytest.fixture(autouse=True)
def short_replies(monkeypatch):
    monkeypatch.setattr(chat_model, "MAX_REPLY_TOKENS", 4)


def tokenise_plainly(processor, prompt, suffix=""):
    content = [*[{"type": "image"}] * len(prompt.images), {"type": "text", "text": prompt.text}]
    text = processor.apply_chat_template([{"role": "user", "content": content}], add_generation_prompt=True)
    is_idefics = isinstance(processor, transformers.Idefics3Processor)
    options = {"do_image_splitting": False, "size": {"longest_edge": 16}} if is_idefics else {}
    return processor(text=text + suffix, images=prompt.images or None, return_tensors="pt", **options)


def record_calls(monkeypatch, instance, name):
    calls, method = [], getattr(instance, name)
    monkeypatch.setattr(instance, name, lambda argument: calls.append(argument) or method(argument))
    return calls


@pytest.mark.parametrize("batch_sizes", [(1, 32), (3, 2)])
def test_replies_equal_those_of_generate(components, batch_sizes, monkeypatch):
    monkeypatch.setattr(chat_model, "CPU_BATCH_SIZES", batch_sizes)
    model, processor = components
    replies = ChatModel(model, processor).compute_replies(PROMPTS)
    assert len({reply.log_prob for reply in replies}) == len(PROMPTS)
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        inputs = tokenise_plainly(processor, prompt)
        output = model.generate(**inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True)
        tokens = output.sequences[0, inputs.input_ids.shape[1] :]
        assert reply.text == processor.decode(tokens, skip_special_tokens=True)
        loss = torch.nn.functional.cross_entropy(torch.cat(output.logits), tokens, reduction="sum")
        assert -reply.log_prob == pytest.approx(loss.item(), abs=1e-3)


def test_probability_of_a_forced_reply_equals_the_training_loss(components):
    model, processor = components
    texts = ["cup", "the red cup", "table", "red cup", "A", "the table"]
    prompts = [prompt._replace(forced_reply=text) for prompt, text in zip(PROMPTS, texts, strict=True)]
    for prompt, reply in zip(prompts, ChatModel(model, processor).compute_replies(prompts), strict=True):
        inputs = tokenise_plainly(processor, prompt, f" {prompt.forced_reply}")
        labels, token_count = inputs.input_ids.clone(), len(prompt.forced_reply.split())
        labels[:, :-token_count] = -100
        expected = model(**inputs, labels=labels).loss.item() * token_count
        assert (reply.text, -reply.log_prob) == (prompt.forced_reply, pytest.approx(expected, abs=1e-3))


def test_each_image_and_each_prompt_is_processed_once(components, monkeypatch):
    model = ChatModel(*components)
    batches = record_calls(monkeypatch, model.encoder, "_encode_images")
    replies = model.compute_replies(PROMPTS)
    model.compute_replies([Prompt([CROP.copy(), PAGE.copy()], "is the cup red")])
    assert sum(map(len, batches)) == 4
    monkeypatch.setattr(model, "model", None)
    assert model.compute_replies(PROMPTS[::-1]) == replies[::-1]


@pytest.mark.parametrize("max_bytes", [1, 1100])
def test_encodings_stay_under_the_memory_limit(components, max_bytes, monkeypatch):
    expected = ChatModel(*components).compute_replies(PROMPTS[:2])
    monkeypatch.setattr(encoder, "MAX_CACHE_BYTES", max_bytes)
    model = ChatModel(*components)
    assert model.compute_replies(PROMPTS[:2]) == expected
    assert sum(encoding.byte_count for encoding in model.encoder.cache.values()) <= max_bytes


def test_image_token_in_a_question_is_ignored(components):
    model, processor = components
    prompts = [Prompt([PAGE], text) for text in (f"{processor.image_token}\nwhat", "what")]
    first, second = ChatModel(model, processor).compute_replies(prompts)
    assert first == (second.text, pytest.approx(second.log_prob))
