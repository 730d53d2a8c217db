"""The rules that score an answer, given as free text or as an index into a vocabulary."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import batched
from statistics import median_low
from typing import Literal

import numpy as np
from rapidfuzz import process
from rapidfuzz.distance import Levenshtein

from glimpse_gym.data.gaze import Item
from glimpse_gym.data.replies import (
    OPTION_LETTERS,
    find_option_index,
    list_normalised_readings,
    list_readings,
)
from glimpse_gym.data.text import ARTICLES, NUMBER_WORDS, normalise_answer

AnswerRule = Literal["exact", "vqa", "anls"]
"""The rule for open questions. A question with options is always scored by the chosen option."""
MULTIPLE_CHOICE = "multiple-choice"
RULE_DESCRIPTIONS = {
    "exact": "exact match after normalisation",
    "vqa": "VQA's soft accuracy",
    "anls": "ANLS",
    MULTIPLE_CHOICE: "the chosen option",
}
VQA_ANNOTATOR_COUNT = 10
MIN_VQA_REFERENCES = 4
"""Soft accuracy leaves one reference out and needs three matches, so fewer references cannot score 1."""
ANLS_THRESHOLD = 0.5

_VQA_PUNCTUATION = ';/[]"{}()=+\\_-><@`,?!'
_VQA_NUMBERS = {word: str(value) for value, word in enumerate(NUMBER_WORDS[:11])} | {"none": "0"}
# The contractions that VQA's evaluation accepts without their apostrophes. `its` and `were` are not.
_VQA_CONTRACTION = re.compile(
    r"(ai|are|ca|could|did|does|do|had|has|have|is|might|must|need|ought|sha|should|was|were|wo|would)nt(ve)?"
    r"|(could|might|must|not|should|they|we|what|where|who|would|you)ve"
    r"|(he|how|it|some(body|one|thing)|there|they|where|who|you)d(ve)?"
    r"|(how|it|some(body|one|thing)|they|what|who|why|you)ll|(there|they|what|why|you)re"
    r"|(he|how|somebody|someone|that|there|what|when|where|who|why)s"
    r"|(she|we)dve|yall(ll|dve)?|maam|oclock|owsat|twas"
)


def score_answer(reply: str, item: Item, rule: AnswerRule = "exact") -> float:
    """Return the score in [0, 1] of the free text `reply` to the question of `item`."""
    if item.options:
        index = find_option_index(reply, item.options)
        return float(index is not None and OPTION_LETTERS[index] == item.answer)
    references = item.reference_answers
    if rule == "anls":
        return max(_compute_anls(answer, references) for answer in list_readings(reply))
    is_exact = not set(map(normalise_answer, references)).isdisjoint(list_normalised_readings(reply))
    if rule == "exact" or len(references) < MIN_VQA_REFERENCES:
        return float(is_exact)
    # The official code compares verbatim if the references are identical, so that `C++` is not `C` there.
    if len(set(references)) == 1 and not is_exact:
        return 0.0
    return max(_compute_soft_accuracy(answer, references) for answer in list_readings(reply))


def score_vocabulary(
    answers: Sequence[str], items: Sequence[Item], rule: AnswerRule
) -> list[dict[int, float]]:
    """Return for each item the positive values of `score_answer` over `answers`, by index."""
    open_items = {item.reference_answers: item for item in items if not item.options}
    if rule == "anls":
        open_scores = _score_similar_answers(answers, list(open_items.values()))
    else:
        open_scores = _score_equal_answers(answers, open_items.values(), rule)
    scores_by_references = dict(zip(open_items, open_scores, strict=True))
    letter_scores = {answer: {index: 1.0} for index, answer in enumerate(answers) if answer in OPTION_LETTERS}
    return [
        letter_scores[str(item.answer)] if item.options else scores_by_references[item.reference_answers]
        for item in items
    ]


def infer_answer_rule(reference_counts: Sequence[int]) -> AnswerRule:
    """Return `vqa` if the open questions have a reference per annotator, and otherwise `exact`."""
    counts = reference_counts or [0]
    return (
        "vqa" if max(counts) >= VQA_ANNOTATOR_COUNT or median_low(counts) >= MIN_VQA_REFERENCES else "exact"
    )


def get_rule_name(items: Iterable[Item], rule: AnswerRule) -> str:
    """Return the name that results record for the rules that apply to `items`."""
    return " and ".join(sorted({MULTIPLE_CHOICE if item.options else rule for item in items}))


def describe_answer_rule(name: str) -> str:
    """Return the phrase for a name from `get_rule_name`."""
    return " or ".join(RULE_DESCRIPTIONS.get(rule, rule) for rule in name.split(" and "))


def _score_equal_answers(
    answers: Sequence[str], items: Iterable[Item], rule: AnswerRule
) -> Iterator[dict[int, float]]:
    """Score for each item only those `answers` that equal a reference under one of the normalisations."""
    indices_by_key = defaultdict(list)
    for index, answer in enumerate(answers):
        for key in {*list_normalised_readings(answer), *map(_normalise_for_vqa, list_readings(answer))}:
            indices_by_key[key].append(index)
    for item in items:
        references = set(item.reference_answers)
        keys = {*map(normalise_answer, references), *map(_normalise_for_vqa, references)}
        indices = {index for key in keys for index in indices_by_key[key]}
        yield {index: score for index in indices if (score := score_answer(answers[index], item, rule))}


def _score_similar_answers(answers: Sequence[str], items: Sequence[Item]) -> Iterator[dict[int, float]]:
    """Compute ANLS from a matrix of distances, which is many times faster than pair by pair."""
    readings = [(index, text) for index, answer in enumerate(answers) for text in list_readings(answer)]
    texts = [_normalise_for_anls(text) for _, text in readings]
    matches = defaultdict(list)
    references = {_normalise_for_anls(text) for item in items for text in item.reference_answers}
    for batch in batched(sorted(references, key=len), 256, strict=False):
        distances = process.cdist(batch, texts, scorer=Levenshtein.normalized_distance)
        for row, column in np.argwhere(distances < ANLS_THRESHOLD).tolist():
            matches[batch[row]].append((readings[column][0], 1 - distances.item(row, column)))
    for item in items:
        item_matches = (
            match for text in set(item.reference_answers) for match in matches[_normalise_for_anls(text)]
        )
        yield dict(sorted(item_matches))  # the highest score of each index comes last


def _compute_soft_accuracy(answer: str, references: Sequence[str]) -> float:
    """Return min(matches / 3, 1), averaged over the subsets that leave out one reference.

    Antol et al., 2015: https://arxiv.org/abs/1505.00468
    """
    match_count = list(map(_normalise_for_vqa, references)).count(_normalise_for_vqa(answer))
    other_count = len(references) - match_count
    return (match_count * min(match_count - 1, 3) + other_count * min(match_count, 3)) / (3 * len(references))


@lru_cache(maxsize=2**16)
def _normalise_for_vqa(text: str) -> str:
    """Return a form that is equal for the answers that VQA's official evaluation treats as equal."""
    text = text.replace("\n", " ").replace("\t", " ").strip()
    has_digit_comma = re.search(r"\d,\d", text)
    replacements = {
        ord(mark): "" if has_digit_comma or f"{mark} " in text or f" {mark}" in text else " "
        for mark in _VQA_PUNCTUATION
    }
    words = re.sub(r"\.(?!\d)", "", text.translate(replacements)).lower().split()
    return " ".join(
        bare_word
        if _VQA_CONTRACTION.fullmatch(bare_word := word.replace("'", ""))
        else _VQA_NUMBERS.get(word, word)
        for word in words
        if word not in ARTICLES
    )


def _compute_anls(answer: str, references: Sequence[str]) -> float:
    """Return 1 minus the least normalised Levenshtein distance, or 0 unless that is below the threshold.

    Biten et al., 2019: https://arxiv.org/abs/1905.13648
    """
    answer = _normalise_for_anls(answer)
    distance = min(Levenshtein.normalized_distance(answer, _normalise_for_anls(text)) for text in references)
    return 1 - distance if distance < ANLS_THRESHOLD else 0.0


def _normalise_for_anls(text: str) -> str:
    return " ".join(text.lower().split())
