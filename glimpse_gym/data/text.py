"""Tokenisation of questions and normalisation of answers."""

import unicodedata
from functools import lru_cache

import regex

PADDING = ""  # the word of token 0
NUMBER_WORDS = "zero one two three four five six seven eight nine ten eleven twelve".split()  # noqa: SIM905
CANONICAL_WORDS = {word: str(value) for value, word in enumerate(NUMBER_WORDS)} | {
    "none": "0",
    "grey": "gray",
}
ARTICLES = ("a", "an", "the")

# The scripts that have no spaces between words. The last class is Thai, Lao, Khmer, Myanmar and the like.
UNSPACED_SCRIPTS = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Line_Break=Complex_Context}"
# The `regex` module's \w includes combining marks, such as vowel signs. That of `re` does not.
_QUESTION_TOKEN = regex.compile(rf"[^\W{UNSPACED_SCRIPTS}]+|(?=\w)\X")

_SPELLING_SUBSTITUTIONS = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"\p{Default_Ignorable_Code_Point}", ""),
        (r"_", " "),
        (r"&", " and "),
        (r"[\p{Dash_Punctuation}\N{MINUS SIGN}]+", "-"),
        (r"\N{FRACTION SLASH}", "/"),
        (r"[\u201c-\u201f]|\N{PRIME}{2}", '"'),
        (r"[\u2018-\u201b\N{PRIME}\N{MODIFIER LETTER APOSTROPHE}]", "'"),
        (r"(?<!\w)(\*+|['\"])(.{1,200}?)\1(?!\w)", r"\2"),  # quotation marks and Markdown's emphasis
        (r"(?<=\w)'(?=\p{L})", ""),
        (r"(?<=\b\p{L})\.(?=\p{L}\b)", ""),  # abbreviations such as p.m.
        (r"(?<=\d),(?=\d{3}(?!\d))", ""),  # thousands separators
        (r"(?<![\w.])\.(?=\d)", "0."),
        (r"(?<=(?<![\d.])\d+)\.0+(?!\.?\d)", ""),
    )
]
_ANSWER_TOKEN = regex.compile(
    r"""
    (?<!\w) -? \d+ (?:\.\d+)*         # a number, without its unit
    | \w+ (?:(?<=\d)\.\d\w*)* (?:-(?!\w))?  # a word, with the sign of a grade such as A-
    | (?!`) [\p{Symbol}%‰\#@*]
    | (?<=\d) ['"]                    # feet and inches
    | (?<=\d\s*) [-/:] (?=\s*-?\d)    # a range, a fraction or a time
    | (?<!\w) - (?=\p{Currency_Symbol})
    """,
    regex.VERBOSE,
)
_LIST_SEPARATOR = regex.compile(r"[,\N{IDEOGRAPHIC COMMA}\N{ARABIC COMMA}]|\band\b")
_NOUN_START = regex.compile(r"[\w\p{Currency_Symbol}]")
_OPTIONAL_SPACE = regex.compile(
    rf"(?<=[{UNSPACED_SCRIPTS}]|[^\w-]|\d -) | (?=[{UNSPACED_SCRIPTS}]|[^\w-]|-(?!\d))"
)
# NFKC would join these to the digit before them, so that 10² would become 102.
_EXPONENT_START = regex.compile(r"(?<=\d)(?=[⁰¹²³⁴-⁹⁻])")
_FRACTION_START = regex.compile(r"(?<=\d)(?=\p{Decomposition_Type=Fraction})")


def tokenise_text(text: str) -> list[str]:
    """Return the case-folded words of `text`, without punctuation.

    In a script without spaces, each character with its combining marks is a token.

    >>> tokenise_text("Is the red circle higher?"), tokenise_text("केला 是黄色")
    (['is', 'the', 'red', 'circle', 'higher'], ['केला', '是', '黄', '色'])
    """
    return _QUESTION_TOKEN.findall(unicodedata.normalize("NFC", text.casefold()))


@lru_cache(maxsize=2**16)
def normalise_answer(text: str) -> str:
    """Return the canonical form in which answers are compared.

    It ignores case, punctuation, articles, the spelling of small numbers and the order of a list of words. It
    keeps signs, symbols and combining marks, which change the meaning.

    >>> normalise_answer("The Garbage_Bin."), normalise_answer("Two"), normalise_answer("table, a chair")
    ('garbage bin', '2', 'chair, table')
    >>> normalise_answer("$ .50"), normalise_answer("C++"), normalise_answer("Don't walk!")
    ('$0.50', 'c++', 'dont walk')
    """
    phrases = [
        _OPTIONAL_SPACE.sub("", " ".join(tokens))
        for phrase in _LIST_SEPARATOR.split(normalise_spelling(text))
        if (tokens := _tokenise_phrase(phrase))
    ]
    # Numbers keep their order, since they may be coordinates.
    if all(any(map(str.isalpha, phrase)) for phrase in phrases):
        phrases = sorted(set(phrases))
    return ", ".join(phrases) or text.strip().casefold()


def normalise_spelling(text: str) -> str:
    """Return `text` case-folded, with one spelling of each dash, quotation mark and number."""
    text = _FRACTION_START.sub(" ", _EXPONENT_START.sub("^", text))
    text = unicodedata.normalize("NFKC", text).casefold()
    for pattern, replacement in _SPELLING_SUBSTITUTIONS:
        text = pattern.sub(replacement, text)
    return text


def _tokenise_phrase(phrase: str) -> list[str]:
    tokens = [CANONICAL_WORDS.get(token, token) for token in _ANSWER_TOKEN.findall(phrase)]
    # An `a` is a letter in a sequence of letters, or where no noun follows it, as in `vitamin A` or `A+`.
    if all(len(token) == 1 and token.isalpha() for token in tokens):
        return tokens
    return [
        token
        for token, next_token in zip(tokens, [*tokens[1:], ""], strict=True)
        if not (token in ARTICLES and _NOUN_START.match(next_token))
    ]
