"""Parsing of directory and array names such as `seg_train`, `testImages` and `val_masks`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import PurePath
from typing import NamedTuple

from glimpse_gym.data import SPLIT_ALIASES

HELD_OUT = "held out"
SPLIT_WORDS = {
    **SPLIT_ALIASES,
    **dict.fromkeys(("trainval", "trn"), "train"),
    "tst": "test",
    **dict.fromkeys(("eval", "evaluation", "holdout", "heldout"), HELD_OUT),
}
IMAGE_WORDS = {"image", "img", "jpegimage", "picture", "pic", "photo", "frame", "input", "rgb"}
MASK_WORDS = {"mask", "label", "annotation", "annot", "ann", "gt", "groundtruth", "truth", "segmentation"}
FILLER_WORDS = {"set", "data", "dataset", "split", "dir", "folder", "file"}
_KEYWORDS = {*IMAGE_WORDS, *MASK_WORDS, *FILLER_WORDS, "x", "y"}
# A split word joined to a keyword, such as `trainset` or `imagestest`.
_COMPOUND_WORD = re.compile(
    "({split})({keyword})s?|({keyword})s?({split})".format(
        split="|".join(SPLIT_WORDS), keyword="|".join(_KEYWORDS)
    )
)


class ParsedName(NamedTuple):
    split: str  # a split, `HELD_OUT` or ""
    words: frozenset[str]  # the other words in lower case, with keywords in the singular

    @property
    def content_words(self) -> frozenset[str]:
        """The words other than generic ones such as `image` and `set`."""
        return self.words - IMAGE_WORDS - FILLER_WORDS


def parse_name(text: str) -> ParsedName:
    words: list[str] = []
    for word in re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).lower()):
        if compound := _COMPOUND_WORD.fullmatch(word):
            words += filter(None, compound.groups())
        else:
            words.append(word.removesuffix("s") if word.removesuffix("s") in _KEYWORDS else word)
    splits = {SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS}
    if splits == {"train", "validation"}:
        splits = {"train"}
    return ParsedName(splits.pop() if len(splits) == 1 else "", frozenset(words).difference(SPLIT_WORDS))


@lru_cache(maxsize=1024)
def find_path_split(path: PurePath) -> str:
    """Return the split that the last such component of `path` names, or "" if none does."""
    return next(filter(None, (parse_name(name).split for name in reversed(path.parts))), "")


def resolve_held_out(splits: Sequence[str]) -> list[str]:
    """Replace `HELD_OUT` with `test`, or with `validation` if `splits` already contains `test`."""
    replacement = "validation" if "test" in splits else "test"
    return [replacement if split == HELD_OUT else split for split in splits]
