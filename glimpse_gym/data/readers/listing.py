"""Recursive listing of the files in a directory, by suffix."""

import mimetypes
import os
import unicodedata
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePath

from glimpse_gym.data.paths import get_suffix
from glimpse_gym.errors import GlimpseError


def is_hidden(name: str) -> bool:
    """Return whether `name` is a dotfile or a metadata directory of an operating system or a tool."""
    return name.startswith(".") or name in ("__MACOSX", "__pycache__", "@eaDir")


def get_normalised_parts(path: PurePath) -> Sequence[str]:
    """Return the components of `path` in Unicode NFC, because macOS stores accents decomposed."""
    return [unicodedata.normalize("NFC", component) for component in path.parts]


def get_relative_name(path: PurePath, directory: PurePath) -> str:
    """Return the path of a file under `directory` relative to it, with slashes and in Unicode NFC."""
    return unicodedata.normalize("NFC", "/".join(path.parts[len(directory.parts) :]))


def list_files(root: Path, suffixes: Collection[str]) -> list[Path]:
    """Return the non-hidden files under `root` whose lower-case suffix is in `suffixes`, sorted by name."""

    def walk_directory(directory: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
        resolved = directory.resolve()
        if resolved in ancestors:  # a symlink cycle
            return
        visible = [entry for entry in os.scandir(directory) if not is_hidden(entry.name)]
        for entry in sorted(visible, key=lambda entry: unicodedata.normalize("NFC", entry.name)):
            path = directory / entry.name
            if entry.is_dir():
                yield from walk_directory(path, ancestors | {resolved})
            elif get_suffix(entry.name) in suffixes:
                yield path
            elif entry.is_symlink() and not path.exists() and not mimetypes.guess_type(entry.name)[0]:
                # Without a known file suffix, it may have been a class or split directory.
                raise GlimpseError(f"{path} is a link to {path.readlink()}, which does not exist.")

    try:
        return list(walk_directory(root, frozenset()))
    except OSError as error:
        raise GlimpseError(f"Cannot list {error.filename}: {error.strerror}.") from None
