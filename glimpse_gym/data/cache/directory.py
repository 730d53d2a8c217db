"""The cache directory, and the error for one that cannot be written."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from glimpse_gym.errors import GlimpseError


def get_cache_directory() -> Path:
    directory = os.environ.get("GLIMPSE_GYM_CACHE") or platformdirs.user_cache_dir("glimpse-gym")
    # A Dockerfile's ENV does not expand ~, and `Path.expanduser` raises for a user with no home directory.
    return Path(os.path.expanduser(directory)).absolute()  # noqa: PTH111


@contextmanager
def report_cache_errors() -> Iterator[None]:
    """Convert an `OSError` in a block that writes to the cache into a `GlimpseError` with the remedy."""
    try:
        yield
    except OSError as error:
        raise GlimpseError(
            f"Cannot write to the cache directory {get_cache_directory()}: {error.strerror or error}. "
            "Set the environment variable GLIMPSE_GYM_CACHE to a writable directory with enough free space."
        ) from None
