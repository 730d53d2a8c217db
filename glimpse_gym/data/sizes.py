"""Parsing of user-supplied image sizes."""

import re

import numpy as np


def parse_size(value: object) -> tuple[int, int] | None:
    """Return (width, height) from text such as `640x480` or a pair of positive integers, or else None."""
    text = "x".join(map(str, value)) if isinstance(value, tuple | list | np.ndarray) else str(value)
    match = re.fullmatch(r"([1-9]\d{0,8})\s*[xX,]\s*([1-9]\d{0,8})", text)
    return None if match is None else (int(match[1]), int(match[2]))
