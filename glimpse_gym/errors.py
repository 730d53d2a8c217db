"""The exception for invalid input, and helpers that format its messages."""

import difflib
import numbers
import re
from collections.abc import Collection
from typing import Any


class GlimpseError(ValueError):
    """An error in the user's input. The command line prints its message without a traceback."""


class UnexpectedArgumentError(GlimpseError, TypeError):
    """An unknown keyword argument. TorchRL probes for arguments, and expects Python's own error."""


def suggest_choice(value: object, choices: Collection[str]) -> str:
    """Return a sentence that suggests the choice closest to `value`, or an empty string if none is close."""
    by_lower_case = {choice.lower(): str(choice) for choice in choices}
    matches = difflib.get_close_matches(str(value).lower(), by_lower_case, n=1)
    return f" Did you mean {by_lower_case[matches[0]]!r}?" if matches else ""


def make_choice_error(description: str, value: object, choices: Collection[str]) -> GlimpseError:
    hint = suggest_choice(value, choices)
    return GlimpseError(f"Unknown {description}: {value!r}.{hint} Choices: {', '.join(choices)}.")


def require_choice(description: str, value: object, choices: Collection[str]) -> None:
    if not (isinstance(value, str) and value in choices):
        raise make_choice_error(description, value, choices)


def require_count(name: str, value: object, maximum: int, minimum: int = 1) -> int:
    """Return `value` as a built-in int, or raise if it is not an integer in the inclusive range."""
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not minimum <= int(value) <= maximum
    ):
        raise GlimpseError(f"{name} must be an integer from {minimum} to {maximum:,}, got {value!r}.")
    return int(value)


def describe_value(value: Any) -> str:
    """Return the dtype and shape of an array or a tensor, or the type name of anything else."""
    is_array = hasattr(value, "dtype") and hasattr(value, "shape")
    return f"{value.dtype} of shape {tuple(value.shape)}" if is_array else type(value).__name__


def get_display_name(value: object) -> str:
    """Return a name for a user's object that contains no memory address."""
    if isinstance(value, str):
        return value
    if hasattr(value, "__qualname__"):
        return str(value.__qualname__)
    return type(value).__name__ if type(value).__repr__ is object.__repr__ else repr(value)


def escape_control_characters(text: str) -> str:
    """Escape line breaks and control characters, so that a terminal prints `text` literally on one line."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)
