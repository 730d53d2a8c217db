"""Read text, JSON and Parquet files, with errors that name the file and the record."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from glimpse_gym.data import parse_numbers
from glimpse_gym.errors import GlimpseError

RECORD_SUFFIXES = (".json", ".jsonl", ".parquet")
_NON_SPACE = re.compile(r"\S")


def read_text(path: Path) -> str:
    """Decode a UTF-8, UTF-16 or UTF-32 file, with or without a byte-order mark."""
    try:
        data = path.read_bytes()
        return data.decode(json.detect_encoding(data))
    except OSError as error:
        raise GlimpseError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise GlimpseError(
            f"{path}, line {line}: expected Unicode text, got the byte {error.object[error.start]:#04x}. "
            "Save the file as UTF-8."
        ) from None


def read_json(path: Path, *allowed_types: type[list] | type[dict]) -> Any:
    """Parse a JSON file whose top-level value has one of `allowed_types`. A bare NaN is accepted."""
    try:
        content = json.loads(read_text(path))
    except (json.JSONDecodeError, RecursionError) as error:
        raise GlimpseError(f"{path} is not valid JSON: {error}.") from None
    if not isinstance(content, allowed_types):
        expected = "list" if list in allowed_types else "object"
        raise GlimpseError(f"{path} must contain a JSON {expected}, got {type(content).__name__}.")
    return content


def read_records(path: Path) -> list[dict[str, Any]]:
    """Return the records of a Parquet file, or of JSON or JSON Lines under either suffix.

    A JSON document is a list of records, an object with one such list, an object of records whose keys become
    the field `id`, a pandas frame in its default layout, or a single record.
    """
    if path.suffix.lower() == ".parquet":
        with open_parquet(path) as file:
            return file.read().to_pylist()
    records = _read_json_values(path)
    if len(records) == 1 and (path.suffix.lower() == ".json" or isinstance(records[0], list)):
        records = _unwrap_records(records[0])
    return [require_object(record, context) for context, record in label_records(records, path)]


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    """Yield a `ParquetFile`. Its errors, including those inside the block, become `GlimpseError`."""
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (OSError, pyarrow.ArrowException) as error:
        raise GlimpseError(f"Cannot read {path} as Parquet: {error}") from None


def _read_json_values(path: Path) -> list[Any]:
    text, decoder, values, position = read_text(path), json.JSONDecoder(), [], 0
    try:
        while match := _NON_SPACE.search(text, position):
            value, position = decoder.raw_decode(text, match.start())
            values.append(value)
    except (ValueError, RecursionError) as error:
        raise GlimpseError(f"{path} is not valid JSON: {error}.") from None
    return values


def _unwrap_records(document: Any) -> list[Any]:
    if not isinstance(document, dict):
        return document if isinstance(document, list) else [document]
    if document and all(isinstance(value, dict) for value in document.values()):
        row_keys = next(iter(document.values()))
        if all(key.isdecimal() for key in row_keys):
            return [{name: column.get(key) for name, column in document.items()} for key in row_keys]
        return [{"id": key} | record for key, record in document.items()]
    lists = [value for value in document.values() if isinstance(value, list) and value]
    return lists[0] if len(lists) == 1 and isinstance(lists[0][0], dict) else [document]


def label_records(records: Iterable[Any], source: str | Path) -> Iterator[tuple[str, Any]]:
    """Yield (context, record), where `context` identifies the record in errors by its number from 1."""
    return ((f"{source}, record {number}", record) for number, record in enumerate(records, 1))


def get_fields(record: Any, context: str, *names: str) -> list[Any]:
    """Return the required fields `names` of a JSON object. `context` identifies `record` in errors."""
    if missing := [name for name in names if not isinstance(record, dict) or record.get(name) is None]:
        raise GlimpseError(f"{context} has no field {missing[0]!r}.")
    return [record[name] for name in names]


def parse_size_fields(record: Any, context: str, width_name: str, height_name: str) -> tuple[int, int]:
    """Return the (width, height) in pixels from two required fields of a JSON object."""
    description = f"{context}: {width_name} and {height_name}"
    width, height = parse_numbers(get_fields(record, context, width_name, height_name), 2, description)
    if min(width, height) < 1:
        raise GlimpseError(f"{description} must be at least 1, got {width:g} and {height:g}.")
    return int(width), int(height)


def require_object(value: Any, context: str) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise GlimpseError(f"{context} must be a JSON object, got {type(value).__name__}.")
    return value
