"""Extraction of the answer, or of the chosen option, from a free-text reply."""

import unicodedata
from collections.abc import Sequence
from functools import cached_property, lru_cache
from string import ascii_uppercase

import regex

from glimpse_gym.data.text import UNSPACED_SCRIPTS, normalise_answer

OPTION_LETTERS = tuple(ascii_uppercase)
type _Span = tuple[int, int, int]  # the start and end of a mention in a reply, and the index of its option

_OPTION_LINE_START = regex.compile(r"\n[A-Z]\. ")
_REASONING = regex.compile(r"(?is)^.*</think>")
_TAGGED_ANSWER = regex.compile(r"(?is)<answer>(.*?)(?:</answer>|$)|\\boxed\{(?:\\text\w*\{)?([^{}]*)\}")
_ANSWER_MARKER = regex.compile(
    r"(?i)\b(?:answer|(?:correct|best) (?:option|choice))[\s*]*(?:is\b:?|:)(?:\*+\s)?"
)
_YES_OR_NO_SENTENCE = regex.compile(r"(?is)(yes|no)[,.!](?!.*\b(?!\1\b)(?:yes|no)\b)\s+\w+\s+\w")

_LETTER_AND_TEXT = regex.compile(r"[*`'\"(\[]*([A-Za-z])(?:[*`'\")\].:]++\s*(.*))?")
_WORD_CHARACTER = rf"[^\W{UNSPACED_SCRIPTS}]"
_LETTER_MENTION = regex.compile(
    rf"""
    # A letter that is not part of a word, a unit, or a name such as C++.
    (?<! {_WORD_CHARACTER} | \w['\u2019] | \w[.-](?=[a-z]) | [\d°]\ ?(?=[a-z]) | ° )
    # The article and the pronoun are not letters.
    (?! (?: a | [Ii] | (?<=(?:^|[.!?:\n])\s*)A ) \ (?!(?:or|and|is|because)\b)(?:[A-Z]?[a-z]|\d) )
    [A-Za-z]
    (?! {_WORD_CHARACTER} | ['\u2019.-][a-z] | [+\#] )
    """,
    regex.VERBOSE,
)
_NEGATION = regex.compile(r"(?i)(?<=(?:\bnot|n['\u2019]t|\bisnt)\s+(?:(?:an?|the|be|option)\s+)?\(?)")


def format_options(options: Sequence[str]) -> str:
    """Return the lines that follow a multiple-choice question, each preceded by a line break."""
    return "".join(f"\n{letter}. {option}" for letter, option in zip(OPTION_LETTERS, options, strict=False))


def split_prompt(prompt: str) -> tuple[str, list[str]]:
    """Return the question and the options of an `Item.prompt`.

    >>> split_prompt("Which?" + format_options(["red", "green"])), split_prompt("Why?")
    (('Which?', ['red', 'green']), ('Why?', []))
    """
    question, *options = _OPTION_LINE_START.split(prompt)
    return (question, options) if question + format_options(options) == prompt else (prompt, [])


def extract_answer(reply: str) -> str:
    """Return the part of `reply` that is marked as its answer, or else all that follows its reasoning.

    Several marked answers are all returned, so that a reply cannot gain by giving more than one.

    >>> extract_answer("<think>Red?</think> <answer>green</answer>"), extract_answer("So the answer is 4.")
    ('green', '4.')
    """
    reply = _REASONING.sub("", reply)
    if tagged := ["".join(groups).strip() for groups in _TAGGED_ANSWER.findall(reply)]:
        reply = " or ".join(dict.fromkeys(tagged))
    return _ANSWER_MARKER.split(reply, maxsplit=1)[-1].strip()


def list_readings(reply: str) -> list[str]:
    """Return `reply` itself and the answer in it. A reference may look like a marker, so both are scored."""
    return list(dict.fromkeys([reply, extract_answer(reply)]))


def list_normalised_readings(reply: str) -> list[str]:
    """Return the normalised `list_readings`, and the first word of a reply such as `Yes, there is.`."""
    readings = list_readings(reply)
    if match := _YES_OR_NO_SENTENCE.match(readings[-1]):
        readings.append(match[1])
    return list(map(normalise_answer, readings))


def find_option_index(reply: str, options: Sequence[str]) -> int | None:
    """Return the index of the option that `reply` names by letter or text, or None unless there is one.

    >>> [find_option_index(reply, ["red", "green"]) for reply in ("(B) green", "It is red.", "A or B")]
    [1, 0, None]
    """
    answer, letters = extract_answer(reply), OPTION_LETTERS[: len(options)]
    match = _LETTER_AND_TEXT.fullmatch(unicodedata.normalize("NFKC", answer))
    if match and (letter := match[1].upper()) in letters:
        index = letters.index(letter)
        if not match[2] or normalise_answer(match[2]) == normalise_answer(options[index]):
            return index
    # Options may differ only in what normalisation ignores, such as the order of a list.
    for normalise in (str.strip, str.casefold, normalise_answer):
        indices = [index for index, option in enumerate(options) if normalise(option) == normalise(answer)]
        if len(indices) == 1:
            return indices[0]
    if not (spans := _find_letter_spans(answer, letters) + _find_text_spans(answer, options)):
        answer = normalise_answer(answer)
        spans = _find_text_spans(answer, list(map(normalise_answer, options)))
    indices = list(_select_mentions(answer, spans))
    return indices[0] if len(indices) == 1 else None


def _find_letter_spans(answer: str, letters: Sequence[str]) -> list[_Span]:
    return [
        (match.start(), match.end(), letters.index(letter))
        for match in _LETTER_MENTION.finditer(answer)
        if (letter := match[0].upper()) in letters
    ]


def _find_text_spans(answer: str, options: Sequence[str]) -> list[_Span]:
    return [
        (match.start(), match.end(), index)
        for index, option in enumerate(options)
        if option.upper() not in OPTION_LETTERS[: len(options)]
        for match in _compile_option(option).finditer(answer)
    ]


def _select_mentions(answer: str, spans: list[_Span]) -> set[int]:
    """Return the options of the `spans` that are not negated or nested, as `green` is in `dark green`."""
    indices, outer_span = set(), (0, 0)
    for start, end, index in sorted(spans, key=lambda span: (span[0], -span[1])):
        if end > outer_span[1] or (start, end) == outer_span:
            outer_span = start, end
            if not _NEGATION.match(answer, start):
                indices.add(index)
    return indices


def _compile_option(option: str) -> regex.Pattern:
    """Match the text of `option`, but not as part of a longer word, number or symbol."""
    words = regex.sub(r"(?i)^(?:an?|the)\s+(?=\w\w)|\.$", "", option.strip()).split() or [option]
    text = r"\s+".join(map(regex.escape, words))
    return regex.compile(
        rf"(?i)(?<!{_WORD_CHARACTER}|[<>$+]|[.-](?=\d)|\d[,/:](?=\d)){text}"
        rf"(?!{_WORD_CHARACTER}|[%+\#]|(?<=\d)[.,/:-]\d)"
    )


class AnswerVocabulary:
    """Looks up the index of the answer that a reply gives. It does not know which answer is correct."""

    def __init__(self, answers: Sequence[str]) -> None:
        self._indices = {answer: index for index, answer in enumerate(answers)}

    @cached_property
    def _normalised_indices(self) -> dict[str, int]:
        return {normalise_answer(answer): index for answer, index in self._indices.items()}

    def find_index(self, reply: str, options: Sequence[str] = ()) -> int | None:
        """Return the index of `reply`, or with `options` that of its option's letter, or None."""
        if options:
            option_index = find_option_index(reply, options)
            return None if option_index is None else self._indices.get(OPTION_LETTERS[option_index])
        if reply in self._indices:
            return self._indices[reply]
        indices = map(self._normalised_indices.get, list_normalised_readings(reply))
        return next((index for index in indices if index is not None), None)


@lru_cache(maxsize=8)
def get_answer_vocabulary(answers: tuple[str, ...]) -> AnswerVocabulary:
    """Return a shared instance, so that a large vocabulary is not normalised again for each batch."""
    return AnswerVocabulary(answers)
