"""Atomic file writes, and reading the versioned JSON files of this package."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glimpse_gym.errors import GlimpseError


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path in the same directory, which replaces `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".partial-{os.getpid()}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, record: dict[str, Any]) -> None:
    write_text(path, json.dumps(record, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


def read_record(path: Path, max_format: int) -> dict[str, Any]:
    """Read a JSON object whose `format` number is at most `max_format`."""
    try:
        record = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise GlimpseError(
            f"Cannot read {path}: {error.strerror if isinstance(error, OSError) else error}."
        ) from None
    if not isinstance(record, dict) or not isinstance(record.get("format"), int):
        raise GlimpseError(f"{path} has no format number, so Glimpse Gym did not write it.")
    if record["format"] > max_format:
        raise GlimpseError(
            f"{path} has format {record['format']}, newer than this version's {max_format}. "
            "Upgrade Glimpse Gym."
        )
    return record
