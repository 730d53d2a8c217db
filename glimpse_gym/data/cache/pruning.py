"""Deletion of outdated and unused cache entries. Existing memory maps of a deleted entry stay valid."""

import functools
import glob
import json
import os
import re
import shutil
import time
import zlib
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock

from glimpse_gym import __version__
from glimpse_gym.data.cache.entry import MANIFEST, get_file_stamp, get_lock_path
from glimpse_gym.data.paths import get_directory_name, get_suffix

MAX_UNUSED_SECONDS = 30 * 24 * 3600
# For interrupted builds, and for the entries of other package versions, which may still be installed.
MAX_ORPHANED_SECONDS = 24 * 3600

ENTRY_FORMAT = "{name}-{digest}-v" + __version__
ENTRY_PATTERN = re.compile(r".+-[0-9a-f]{20}(-v(?P<version>.+))?")
SOURCES_FILE = "sources.json"

type HashListing = Callable[[str, frozenset[str]], int]


def remove_outdated_entries(entry: Path, name: str, sources: Collection[Path], latest_only: bool) -> None:
    """Record the state of `sources` in `entry`, and delete the entries that it supersedes.

    Those have the same `name` and version, and were built from an earlier state of the same source
    directories. With `latest_only`, the name and version are enough.
    """
    if not sources and not latest_only:
        return
    hash_listing = functools.cache(_hash_listing)  # many entries may have sources in one large directory
    with suppress(OSError):  # a directory with readable files may not be listable
        (entry / SOURCES_FILE).write_text(json.dumps(_snapshot_sources(sources, hash_listing)))
    directories = set(map(get_directory_name, sources))
    pattern = ENTRY_FORMAT.format(name=glob.escape(name), digest="[0-9a-f]" * 20)
    for other in set(entry.parent.glob(pattern)) - {entry}:
        with suppress(OSError, ValueError):
            if latest_only or _is_outdated(
                json.loads((other / SOURCES_FILE).read_text()), directories, hash_listing
            ):
                _remove_entry(other)


@functools.cache
def prune_unused_entries(directory: Path) -> None:
    """Delete the expired entries in `directory`, once per process."""
    for entry in {directory / path.name.removesuffix(".lock") for path in directory.iterdir()}:
        if match := ENTRY_PATTERN.fullmatch(entry.name):
            with suppress(OSError):
                is_usable = match["version"] == __version__ and (entry / MANIFEST).exists()
                last_used = (entry if entry.exists() else get_lock_path(entry)).stat().st_mtime
                if time.time() - last_used > (MAX_UNUSED_SECONDS if is_usable else MAX_ORPHANED_SECONDS):
                    _remove_entry(entry)


def _hash_listing(directory: str, suffixes: frozenset[str]) -> int:
    names = sorted(name for name in os.listdir(directory) if get_suffix(name) in suffixes)  # noqa: PTH208
    return zlib.crc32(ascii(names).encode())


def _snapshot_sources(files: Collection[Path], hash_listing: HashListing) -> dict[str, dict[str, object]]:
    """Return each file's stamp, and a hash of the names of its sibling directories and same-type files."""
    suffixes = frozenset({"", *map(get_suffix, files)})
    return {
        "files": {str(file): list(get_file_stamp(file)) for file in files},
        "folders": {parent: hash_listing(parent, suffixes) for parent in set(map(get_directory_name, files))},
    }


def _is_outdated(
    snapshot: dict[str, dict[str, object]], directories: Collection[str], hash_listing: HashListing
) -> bool:
    if snapshot["folders"].keys().isdisjoint(directories):  # other data, possibly on an unmounted disk
        return False
    try:
        return _snapshot_sources([Path(file) for file in snapshot["files"]], hash_listing) != snapshot
    except FileNotFoundError:
        return True


def _remove_entry(entry: Path) -> None:
    """Delete `entry`, or raise `TimeoutError` (an `OSError`) if it is being built."""
    with FileLock(get_lock_path(entry), timeout=0):
        shutil.rmtree(entry, ignore_errors=True)
        get_lock_path(entry).unlink()
