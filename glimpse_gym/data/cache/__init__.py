"""A disk cache of arrays derived from source files, built once and then memory-mapped."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

import numpy as np

from glimpse_gym.data.cache.directory import get_cache_directory, report_cache_errors
from glimpse_gym.data.cache.entry import Allocate, Build, get_file_stamp, open_or_build
from glimpse_gym.data.cache.pruning import ENTRY_FORMAT, prune_unused_entries, remove_outdated_entries
from glimpse_gym.errors import GlimpseError

__all__ = [
    "Allocate",
    "bypass_cache",
    "compute_digest",
    "compute_fingerprint",
    "get_cache_directory",
    "load_or_build",
    "report_cache_errors",
]

DIGEST_LENGTH = 20

_is_bypassed = ContextVar("is_bypassed", default=False)


@contextmanager
def bypass_cache() -> Iterator[None]:
    """Make `load_or_build` build in memory inside the block, for small arrays that are used only once."""
    with _is_bypassed.set(True):
        yield


def compute_digest(*values: object) -> str:
    """Return a short hex digest of arrays and JSON values, which is the same in every process."""
    hasher = hashlib.sha256()
    for value in values:
        if isinstance(value, np.ndarray):
            hasher.update(f"{value.dtype}{value.shape}".encode())
            hasher.update(np.ascontiguousarray(value).reshape(-1).view(np.uint8).data)
        else:
            hasher.update(json.dumps(value, sort_keys=True, default=str).encode())
    return hasher.hexdigest()[:DIGEST_LENGTH]


def compute_fingerprint(*values: object) -> str:
    """Return `compute_digest(*values)`, memoised on disk for arrays that are mapped from the cache.

    A large data set is therefore hashed only once.
    """
    files = []
    memo_key = list(values)
    for index, value in enumerate(values):
        base = value
        while isinstance(base, np.ndarray) and isinstance(base.base, np.ndarray):
            base = base.base
        if isinstance(value, np.ndarray) and isinstance(base, np.memmap) and base.mode == "r":
            files.append(Path(str(base.filename)))
            file_offset = base.offset + value.ctypes.data - base.ctypes.data
            memo_key[index] = (file_offset, value.shape, value.strides, value.dtype.str)
    if files and all(file.is_relative_to(get_cache_directory()) for file in files):
        with suppress(OSError, GlimpseError):  # the cache is read-only, or the entry has been replaced
            # The memo is stored inside the arrays' entry, so that it is deleted with them.
            name = f"fingerprint-{compute_digest(files, list(map(get_file_stamp, files)), *memo_key)}"
            memo = open_or_build(
                files[0].parent / name, lambda _: {"hash": np.array([compute_digest(*values)])}
            )
            return str(memo["hash"][0])
    return compute_digest(*values)


def load_or_build(
    name: str,
    build: Build,
    *,
    sources: Iterable[Path] = (),
    settings: object = None,
    latest_only: bool = False,
) -> dict[str, np.ndarray]:
    """Return the arrays that `build` creates, read-only and from the cache if they are up to date.

    Args:
        name: The prefix of the entry's directory name.
        build: Returns every array by key. It receives `allocate(key, shape, dtype)`, which creates an
            array on disk for results that may not fit in memory; those must be returned too.
        sources: Input files. The entry is rebuilt when a source, `settings` or the package version changes.
        settings: Every other input of `build`, as a value that `compute_digest` accepts.
        latest_only: Make a build delete all other entries of this `name`, and not only those whose sources
            have changed.

    Raises:
        GlimpseError: If a source cannot be read, or the entry must be built and cannot be written.
    """
    if _is_bypassed.get():
        return dict(build(lambda _, shape, dtype: np.zeros(shape, dtype)))
    files = [path.absolute() for path in sources]
    try:
        stamps = [(str(file), get_file_stamp(file)) for file in files]
    except OSError as error:
        raise GlimpseError(f"Cannot read {error.filename}: {error.strerror}.") from None
    entry = (
        get_cache_directory()
        / "derived"
        / ENTRY_FORMAT.format(name=name, digest=compute_digest(stamps, settings))
    )

    def prune_and_build(allocate: Allocate) -> Mapping[str, np.ndarray]:
        prune_unused_entries(entry.parent)
        remove_outdated_entries(entry, name, files, latest_only)
        return build(allocate)

    return open_or_build(entry, prune_and_build)
