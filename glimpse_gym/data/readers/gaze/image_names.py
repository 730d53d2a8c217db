"""Match the image names in a table to image files."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

from glimpse_gym.data.readers.images.decoding import SUFFIXES
from glimpse_gym.errors import GlimpseError


def normalise_name(text: str) -> str:
    """Normalise case, whitespace and the Unicode form of accents, for comparison."""
    return " ".join(unicodedata.normalize("NFC", text).casefold().split())


def unescape_formula(cell: str) -> str:
    """Remove the apostrophe that stops a spreadsheet from running a cell such as `-a.png` as a formula."""
    return re.sub(r"^'(?=[=+\-@\t\r])", "", cell)


class ImageNameIndex:
    """Looks up an image by its exact name, its normalised path or file name, or those without the suffix."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names_by_key: dict[tuple[int, str], list[str]] = defaultdict(list)
        for name in dict.fromkeys(names):
            path = posixpath.normpath(normalise_name(name))
            stem = posixpath.splitext(path)[0]
            for key in enumerate((name, path, posixpath.basename(path), stem, posixpath.basename(stem))):
                self._names_by_key[key].append(name)

    def resolve_name(self, query: str, context: str) -> str | None:
        """Return the image that `query` names, if any. `context` prefixes the error if it is ambiguous."""
        matches = self._find_matches(query)
        if len(matches) > 1:
            raise GlimpseError(f"{context}: {query!r} is ambiguous. It may be {matches[0]} or {matches[1]}.")
        return next(iter(matches), None)

    def is_image_name(self, text: str) -> bool:
        """Return whether arbitrary `text` names an image. Numbers do not count: they match by accident."""
        return bool(re.search(r"[^\W\d]", text) and self._find_matches(text))

    def _find_matches(self, query: str) -> list[str]:
        path = posixpath.normpath(normalise_name(unescape_formula(query)).replace("\\", "/"))
        stem, suffix = posixpath.splitext(path)
        stem = stem if suffix in SUFFIXES else path
        keys = [
            (0, query),
            *((1, tail) for tail in _list_tails(path)),
            (2, path),
            (4, path),
            (4, stem),
            *((3, tail) for tail in _list_tails(stem)),
        ]
        return next(filter(None, map(self._names_by_key.get, keys)), [])


def _list_tails(path: str) -> list[str]:
    """Return `path`, and what remains of it without each of its leading directories in turn."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
