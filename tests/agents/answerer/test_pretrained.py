"""`PretrainedVQAModel`, on a tiny BLIP with random weights."""

import pytest
import torch

from glimpse_agents.answerer.pretrained import PretrainedVQAModel, load_blip
from glimpse_gym.data.replies import format_options

transformers = pytest.importorskip("transformers")
SPECIAL_TOKENS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[DEC]"]
VOCABULARY = [*SPECIAL_TOKENS, "what", "is", "on", "the", "table", "cup", "red"]
QUESTIONS = ["what is on the table", "what is red", "what is on the red table", "is the cup red"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blip")
    layers = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    layers["initializer_range"] = 0.5
    text = {"vocab_size": len(VOCABULARY), "bos_token_id": 5, "sep_token_id": 3, "encoder_hidden_size": 16}
    torch.manual_seed(0)
    config = transformers.BlipConfig(
        text_config=layers | text, vision_config=layers | {"image_size": 32}, initializer_range=0.5
    )
    transformers.BlipForQuestionAnswering(config).save_pretrained(directory)
    tokenizer = transformers.BertTokenizer({word: index for index, word in enumerate(VOCABULARY)})
    transformers.BlipProcessor(transformers.BlipImageProcessorPil(), tokenizer).save_pretrained(directory)
    load_blip(str(directory), torch.device("cpu"))[0].float()  # the cached model may be in bfloat16
    return PretrainedVQAModel(str(directory))


@pytest.fixture
def canvases():
    """The images and acuities of four canvases, of which the first two are equal."""
    images = torch.rand(3, 3, 48, 64, generator=torch.Generator().manual_seed(0))[[0, 0, 1, 2]]
    return images, torch.ones(4, 1, 48, 64)


def test_batched_answers_equal_transformers_answers_to_single_questions(model, canvases):
    blip, processor = load_blip(model.name, torch.device("cpu"))
    beliefs = model.predict_answers(*canvases, QUESTIONS)
    for image, question, belief in zip(canvases[0], QUESTIONS, beliefs, strict=True):
        inputs = processor(image, question, return_tensors="pt", do_resize=False, do_rescale=False)
        tokens = blip.generate(**inputs, interpolate_pos_encoding=True, max_new_tokens=8)
        assert list(belief) == [processor.decode(tokens[0, 1:], skip_special_tokens=True)]


def test_loss_is_independent_of_the_batch_and_of_unseen_pixels(model, canvases):
    images, acuity = canvases
    answers = ["cup", "the red cup", "table", "red"]
    acuity[..., 40:] = 0
    batched_losses = model.compute_loss(images, acuity, QUESTIONS, answers)
    images[..., 40:] = 1
    single_losses = [
        model.compute_loss(images[[index]], acuity[[index]], [QUESTIONS[index]], [answers[index]])
        for index in range(4)
    ]
    torch.testing.assert_close(batched_losses, torch.cat(single_losses))
    assert not torch.allclose(batched_losses, model.compute_loss(1 - images, acuity, QUESTIONS, answers))


def test_options_are_ranked_by_their_likelihood_beside_open_questions(model, canvases):
    options = ["cup", "the table", "red"]
    beliefs = model.predict_answers(*canvases, [*QUESTIONS[:3], QUESTIONS[3] + format_options(options)])
    prompts = [QUESTIONS[3], QUESTIONS[3], QUESTIONS[3] + format_options(options)]  # the loss ignores options
    losses = model.compute_loss(*(tensor[[3] * 3] for tensor in canvases), prompts, options)
    expected = dict(zip(["A. cup", "B. the table", "C. red"], (-losses).softmax(0).tolist(), strict=True))
    assert beliefs[3] == pytest.approx(expected, rel=1e-3)
    assert list(beliefs[3]) == sorted(expected, key=expected.get, reverse=True)
    assert [*map(list, beliefs[:3])] == [*map(list, model.predict_answers(*canvases, QUESTIONS)[:3])]
