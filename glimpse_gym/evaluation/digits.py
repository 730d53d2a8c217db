"""Formats numbers with no more digits than their confidence intervals support."""

import math
import re
from collections.abc import Sequence

MAX_SIGNIFICANT_DIGITS = 4
"""The limit for a very narrow interval, which may be only the rounding error of a constant."""
EXACT_SIGNIFICANT_DIGITS = 3
"""The limit for values without an interval."""


def choose_decimals(values: Sequence[float], half_width: float | None) -> int:
    """Return the number of decimals for `values`.

    The last digit is the first significant one of `half_width`, or the second if the first is a 1, which
    rounding would change by up to a third.

    Examples:
        >>> [choose_decimals([0.56789], half_width) for half_width in (0.3, 0.034, 0.012)]
        [1, 2, 3]
    """
    magnitude = _get_exponent(max(map(abs, values), default=0) or 1)
    if half_width and half_width > 1e-6 * 10**magnitude:
        return max(min(-_get_exponent(half_width / 1.95), MAX_SIGNIFICANT_DIGITS - 1 - magnitude), 0)
    decimals = max(EXACT_SIGNIFICANT_DIGITS - 1 - magnitude, 0)
    while decimals and all(round(value, decimals - 1) == round(value, decimals) for value in values):
        decimals -= 1  # the last digit is 0 in every value
    return decimals


def format_number(value: float | None, decimals: int) -> str:
    """Format `value` without a leading zero, such as .25."""
    if value is None:
        return "-"
    return re.sub(r"\b0\.", ".", f"{value:z.{decimals}f}")


def _get_exponent(value: float) -> int:
    return math.floor(math.log10(value))
