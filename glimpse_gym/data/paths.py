"""Parts of a path, for loops over many files. `pathlib` is several times slower on a path that is new."""

import os
from pathlib import PurePath


def get_suffix(path: str | PurePath) -> str:
    """Return the suffix in lower case."""
    return os.path.splitext(path)[1].lower()  # noqa: PTH122


def get_directory_name(path: PurePath) -> str:
    """Return `str(path.parent)`, or "" for a bare file name."""
    return os.path.dirname(path)  # noqa: PTH120
