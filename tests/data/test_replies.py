"""Extraction of answers and options from free text."""

import pytest

from glimpse_gym.data import AnswerVocabulary
from glimpse_gym.data.replies import find_option_index

COLOURS = ("red", "green", "dark green", "blue")


@pytest.mark.parametrize(
    "reply",
    [
        *("B", "b", "(B)", "B.", "**B**", "b) green", "B. green", "(B) green", "green", "Green."),
        *("The answer is B", "The answer is: (b)", "**Answer:** B", "Option B is correct.", r"\boxed{B}"),
        *(
            "<answer>B</answer>",
            "<answer>B",
            "<think>A or C?</think>B",
            "Maybe red. <answer> green </answer>",
        ),
        *(
            "It is green.",
            "A green one.",
            "I think it is B",
            "It is not red, but green.",
            "答案是B",
            "the answer is b because it is a lime",
            "B, e.g. at 20 °C",
            "B.green",
            "It is a Green one",
            "\N{FULLWIDTH LATIN CAPITAL LETTER B}",
        ),
        "A looks plausible, but the correct answer is B.",
    ],
)
def test_reply_names_one_option(reply):
    assert find_option_index(reply, COLOURS) == 1


@pytest.mark.parametrize(
    "reply",
    [
        *(
            "A or B",
            "B, C",
            "A and B",
            "(A) (B)",
            "a or b",
            "b) or c",
            "A/B",
            "A-B",
            "A.B",
            "BC",
            "red or green",
            "(B) red",
            "B or blue",
        ),
        *(
            "The answer is B or C",
            "<answer>B</answer><answer>C</answer>",
            "The answer is B. The answer is C.",
        ),
        *("", "E", "yellow", "greenish", "not B", "It isn't green.", "I cannot tell.", "A bird"),
    ],
)
def test_reply_that_names_no_option_or_several_has_no_index(reply):
    assert find_option_index(reply, COLOURS) is None


@pytest.mark.parametrize(
    ("reply", "options", "expected"),
    [
        ("It is dark green.", COLOURS, 2),
        ("It has vitamin C.", ("vitamin C", "iron", "zinc"), 0),
        ("It is written in C++.", ("C++", "Go", "Rust"), 0),
        ("There are 2.5 litres.", ("2", "5", "2.5"), 2),
        ("two", ("1", "2"), 1),
        ("There are two.", ("1", "2"), 1),
        ("blue and red", ("red and blue", "blue and red"), 1),
        ("Blue and red.", ("red and blue", "blue and red"), 1),
        ("(C) red and blue", ("red", "blue", "red and blue"), 2),
        ("It is >5", ("<5", "5", ">5"), 2),
        ("A", ("B", "A"), 0),
        ("(A) B", ("B", "A"), 0),
        ("(B) red", ("red", "red"), 1),
        ("The letter is X.", ("X", "Y"), 0),
        ("是绿色的", ("红色", "绿色"), 1),
    ],
)
def test_options_that_resemble_each_other_or_letters(reply, options, expected):
    assert find_option_index(reply, options) == expected


def test_vocabulary_prefers_the_verbatim_answer():
    vocabulary = AnswerVocabulary(["c", "C", "2", "yes"])
    replies = ["c", "C", "<answer>Two</answer>", "Yes, there is a dog.", "3"]
    assert list(map(vocabulary.find_index, replies)) == [0, 1, 2, 3, None]
