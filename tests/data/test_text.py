"""Tokenisation of questions and normalisation of answers."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from glimpse_gym.data import normalise_answer, tokenise_text

EQUAL_ANSWERS = [
    ("garbage_bin", "The garbage bin."),
    ("two", "2"),
    ("yes", "Yes."),
    ("chair, table", "a table and a chair"),
    ("black & white", "black and white"),
    ("dont walk", "Don't walk"),
    ("don\N{RIGHT SINGLE QUOTATION MARK}t walk", "don't walk"),
    ("t-shirt", "a T shirt"),
    ("COVID-19", "covid 19"),
    (".5", "0.5"),
    ("2.0", "2"),
    ("1,000", "1000"),
    ("\N{MINUS SIGN}3", "-3"),
    ("5 %", "5%"),
    ("2.5kg", "2.5 kg"),
    ("1½", "1 1/2"),
    ("5 p.m.", "5 PM"),
    ('**"green"**', "green"),
    ("'5'", "5"),
    ("cafe\N{COMBINING ACUTE ACCENT}", "Café"),
    ("红 色。", "红色"),
    ("केला।", "केला"),
]
DIFFERENT_ANSWERS = [
    (".5", "5"),
    ("1.5", "15"),
    ("1.05", "1.5"),
    ("-3", "3"),
    ("-$3", "$3"),
    ("<5", ">5"),
    ("≤5", "<5"),
    ("A+", "A-"),
    ("A-", "A"),
    ("A+", "+"),
    ("C++", "C"),
    ("C#", "C"),
    ("$5", "5%"),
    ("$5", "€5"),
    ("1/2", "1:2"),
    ("1-2", "1/2"),
    ("10²", "102"),
    ("5'", '5"'),
    ("(3, 5)", "(5, 3)"),
    ("2, 2", "2"),
    ("vitamin A", "vitamin"),
    ("A B C", "B C"),
    ("a", "the"),
    ("?", "!"),
    ("👍", "👎"),
    ("काला", "केला"),
    ("ข้าว", "ขาว"),
    ("chairs", "chair"),
]


@pytest.mark.parametrize(("first", "second"), EQUAL_ANSWERS)
def test_spellings_of_one_answer_are_equal(first, second):
    assert normalise_answer(first) == normalise_answer(second)


@pytest.mark.parametrize(("first", "second"), DIFFERENT_ANSWERS)
def test_signs_symbols_and_marks_distinguish_answers(first, second):
    assert normalise_answer(first) != normalise_answer(second)


@settings(derandomize=True, deadline=None, database=None)
@given(
    st.lists(
        st.sampled_from([text for pair in EQUAL_ANSWERS + DIFFERENT_ANSWERS for text in pair]), max_size=3
    )
)
def test_stored_normalised_answer_matches_its_original(phrases):
    normalised = normalise_answer(", ".join(phrases))
    assert normalise_answer(normalised) == normalised


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("What's 2+2?", ["what", "s", "2", "2"]),
        ("क्या केला काला है?", ["क्या", "केला", "काला", "है"]),
        ("Ce cafe\N{COMBINING ACUTE ACCENT}", ["ce", "café"]),
        ("有3个apple吗", ["有", "3", "个", "apple", "吗"]),
        ("ข้าว", ["ข้", "า", "ว"]),
        ("무슨 색입니까?", ["무슨", "색입니까"]),
    ],
)
def test_tokens_keep_marks_and_split_scripts_without_spaces(text, expected):
    assert tokenise_text(text) == expected
