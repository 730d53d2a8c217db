"""The answer rules, against their published definitions."""

from functools import cache
from pathlib import Path

import pytest

from glimpse_gym.data import Item, describe_answer_rule, get_rule_name, score_answer, score_vocabulary
from glimpse_gym.errors import GlimpseError


def make_item(*references, options=()):
    answers = {"answer": references[0], "references": references if references[1:] else ()}
    return Item("a.png", Path("a.png"), (8, 8), (), "What?", options=options, **answers)


@pytest.mark.parametrize(
    ("reply", "reference", "expected"),
    [
        ("The answer is two.", "2", 1),
        ("<think>Red?</think><answer>Green</answer>", "green", 1),
        ("answer: 42", "Answer: 42", 1),
        ("Yes, there is a ladder in the image.", "yes", 1),
        ("No, there is no ladder.", "no", 1),
        ("Yes, or maybe no.", "yes", 0),
        ("No parking", "no", 0),
        ("green or red", "green", 0),
        ("<answer>red</answer><answer>green</answer>", "green", 0),
        ("", "0", 0),
    ],
)
def test_exact_rule_scores_free_text(reply, reference, expected):
    assert score_answer(reply, make_item(reference)) == expected


def test_soft_accuracy_has_the_published_values():
    items = [make_item(*["blue"] * count, *["navy"] * (10 - count)) for count in range(11)]
    assert [score_answer("Blue.", item, "vqa") for item in items] == [0, 0.3, 0.6, 0.9, *[1] * 7]


@pytest.mark.parametrize(
    ("reply", "reference", "expected"),
    [
        ("dont walk", "don't walk", 0.6),
        ("The T-shirt", "t shirt", 0.6),
        ("ten", "10", 0.6),
        ("1,000", "1000", 0.6),
        ("eleven", "11", 0),
        ("grey", "gray", 0),
        ("dogs", "dog's", 0),
        ("white and black", "black and white", 0),
        (".5", "5", 0),
    ],
)
def test_soft_accuracy_normalises_as_the_official_evaluation(reply, reference, expected):
    assert score_answer(reply, make_item(*[reference] * 2, *["other"] * 8), "vqa") == expected


def test_soft_accuracy_keeps_symbols_if_the_references_are_identical_or_few():
    assert [score_answer(reply, make_item(*["C"] * 10), "vqa") for reply in ("c.", "C++")] == [1, 0]
    assert [score_answer(reply, make_item("C"), "vqa") for reply in ("c.", "C++")] == [1, 0]


@cache
def compute_edit_distance(first, second):
    if not (first and second):
        return len(first + second)
    return min(
        compute_edit_distance(first[1:], second) + 1,
        compute_edit_distance(first, second[1:]) + 1,
        compute_edit_distance(first[1:], second[1:]) + (first[0] != second[0]),
    )


@pytest.mark.parametrize(
    "reply", ["coca cola", "CocaCola", "coca-cola co", "cola", "cokk", "coxx", "pepsi", ""]
)
def test_anls_follows_its_definition(reply):
    references = ("Coca Cola", "Coke")
    distances = [
        compute_edit_distance(reply.lower(), text.lower()) / max(len(reply), len(text)) for text in references
    ]
    expected = max(1 - distance if distance < 0.5 else 0 for distance in distances)
    assert score_answer(reply, make_item(*references), "anls") == pytest.approx(expected)


@pytest.mark.parametrize("rule", ["exact", "vqa", "anls"])
def test_vocabulary_scores_equal_those_of_the_texts(rule):
    answers = ["A", "B", "2", "two", "Two.", "grey", "gray", "grays", "c", "C++", "yes", "Yes, it is red."]
    items = [make_item(answer) for answer in answers]
    items += [make_item(*answers[start:], "c", "c") for start in (0, 6, 11)]
    items.append(make_item("B", options=("red", "green")))
    for item, scores in zip(items, score_vocabulary(answers, items, rule), strict=True):
        expected = [score_answer(answer, item, rule) for answer in answers]
        assert [scores.get(index, 0) for index in range(len(answers))] == pytest.approx(expected)


def test_rule_name_covers_open_and_multiple_choice_questions():
    name = get_rule_name([make_item("2"), make_item("A", options=("1", "2"))], "anls")
    assert (name, describe_answer_rule(name)) == ("anls and multiple-choice", "ANLS or the chosen option")


def test_item_with_options_needs_a_letter_as_its_answer():
    with pytest.raises(GlimpseError, match="got 2 options and answer='green'"):
        make_item("green", options=("red", "green"))
