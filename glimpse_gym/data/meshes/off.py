"""A parser for the text OFF mesh format: a header, the vertices and the faces, usually one per line."""

import codecs
import re

import numpy as np

from glimpse_gym.data.meshes.polygons import check_triangle_count, triangulate_polygons
from glimpse_gym.errors import GlimpseError
from glimpse_gym.jit import njit

# The keyword is optional, and in ModelNet40 the counts often follow it directly, as in "OFF700 664 0".
KEYWORD_PATTERN = re.compile(rb"(?:\s|#[^\r\n]*+)*+(?:ST)?C?N?OFF")
NEWLINE, RETURN, SPACE, HASH, PLUS, MINUS, POINT, ZERO, NINE, LOWER_E, UPPER_E = b"\n\r #+-.09eE"
MAX_EXPONENT = 1e9


def parse_off(data: bytes, source: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 3) float64 vertices and (m, 3) int64 triangles, ignoring normals and colours.

    `source` names the file in error messages.
    """
    data = data.removeprefix(codecs.BOM_UTF8)
    keyword = KEYWORD_PATTERN.match(data)
    # A record is the header, a vertex or a face. At first, each non-empty line is taken to be one record.
    values, starts, byte_offsets = _tokenise_text(
        np.frombuffer(data, np.uint8), keyword.end() if keyword else 0
    )
    lengths = np.diff(starts, append=len(values))

    def check_records(is_valid: np.ndarray, first_record: int, message: str) -> None:
        if not is_valid.all():
            line_number = len(data[: byte_offsets[first_record + is_valid.argmin()] + 1].splitlines())
            raise GlimpseError(f"{source}, line {line_number}: {message}.")

    if not len(starts) or lengths[0] < 2 or not _is_integer_in_range(values[:2], 0, np.inf).all():
        raise GlimpseError(f"{source} is not a text OFF mesh: expected a vertex count and a face count.")
    vertex_count, face_count = int(values[0]), int(values[1])
    first_face = 1 + vertex_count
    record_count = first_face + face_count
    if len(starts) != record_count <= len(values):  # records span lines or share them
        for skip_line_ends in (False, True):
            record_starts = _find_record_starts(values, starts, vertex_count, face_count, skip_line_ends)
            if len(record_starts):
                byte_offsets = byte_offsets[np.searchsorted(starts, record_starts, "right") - 1]
                starts = record_starts
                lengths = np.diff(starts, append=len(values))
                break
    if len(starts) < record_count:
        raise GlimpseError(
            f"{source} is truncated: the header declares {values[0]:.12g} vertices and {values[1]:.12g} "
            f"faces, but {len(starts) - 1} lines follow."
        )

    edge_count = values[2] if lengths[0] > 2 else 0  # some exporters list the edges too
    check_records(
        np.arange(len(starts) - record_count) < edge_count,
        record_count,
        "there are more lines than the header declares",
    )
    check_triangle_count(face_count, source)
    check_records(lengths[1:first_face] >= 3, 1, "a vertex needs x, y and z")
    vertices = values[starts[1:first_face, None] + np.arange(3)]
    check_records(np.isfinite(vertices).all(1), 1, "a coordinate is not a finite number")

    face_starts = starts[first_face:record_count]
    check_records(
        _is_integer_in_range(values[face_starts], 1, lengths[first_face:record_count]),
        first_face,
        "a face must be a count followed by that many vertex indices",
    )
    corner_counts = values[face_starts].astype(np.int64)
    check_triangle_count(np.maximum(corner_counts - 2, 0).sum(), source)
    first_corners = corner_counts.cumsum() - corner_counts
    corners = values[
        np.repeat(face_starts + 1 - first_corners, corner_counts) + np.arange(corner_counts.sum())
    ]
    check_records(
        np.logical_and.reduceat(_is_integer_in_range(corners, 0, vertex_count), first_corners),
        first_face,
        f"a vertex index must be an integer from 0 to {vertex_count - 1}",
    )
    return vertices, triangulate_polygons(vertices, corners.astype(np.int64), corner_counts, source)


def _is_integer_in_range(values: np.ndarray, start: float, stop: float | np.ndarray) -> np.ndarray:
    return (values == np.floor(values)) & (values >= start) & (values < stop)


@njit(nogil=True)
def _find_record_starts(
    values: np.ndarray, line_starts: np.ndarray, vertex_count: int, face_count: int, skip_line_ends: bool
) -> np.ndarray:
    """Return each record's first index into `values`, or nothing unless the records fill `values` exactly.

    With `skip_line_ends`, the rest of the line on which a record ends is skipped as its colour.
    """
    starts = np.zeros(1 + vertex_count + face_count, np.int32)
    position = min(line_starts[1], 3) if len(line_starts) > 1 else 3
    for record in range(1, len(starts)):
        if position >= len(values):
            return starts[:0]
        length = 3 if record <= vertex_count else values[position] + 1
        if not 1 < length <= len(values) - position:
            return starts[:0]
        starts[record] = position
        position += int(length)
        if skip_line_ends:
            next_line = np.searchsorted(line_starts, position)
            position = line_starts[next_line] if next_line < len(line_starts) else len(values)
    return starts if position == len(values) else starts[:0]


@njit(nogil=True)
def _tokenise_text(text: np.ndarray, position: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Split the bytes from `position` into tokens, skipping comments.

    Returns:
        Each token's value (NaN if it is not a number), and for each non-empty line the index and the byte
        offset of its first token.
    """
    token_count = line_count = 1
    for i in range(1, len(text)):  # count upper bounds, so that memory use is proportional to the content
        token_count += (text[i] > SPACE) & (text[i - 1] <= SPACE)
        line_count += (text[i] != NEWLINE) & ((text[i - 1] == NEWLINE) | (text[i - 1] == RETURN))
    values = np.empty(token_count + 1)
    starts, byte_offsets = np.empty(line_count, np.int32), np.empty(line_count, np.int32)
    token_count = line_count = 0
    is_line_start, in_comment = True, False
    while position < len(text):
        end = position + 1
        if text[position] == NEWLINE or text[position] == RETURN:
            is_line_start, in_comment = True, False
        elif text[position] == HASH:
            in_comment = True
        elif text[position] > SPACE and not in_comment:
            while end < len(text) and text[end] > SPACE and text[end] != HASH:
                end += 1
            if is_line_start:
                starts[line_count], byte_offsets[line_count] = token_count, position
                line_count += 1
                is_line_start = False
            values[token_count] = _parse_float(text, position, end)
            token_count += 1
        position = end
    return values[:token_count], starts[:line_count], byte_offsets[:line_count]


@njit(error_model="numpy")
def _parse_float(text: np.ndarray, position: int, end: int) -> float:
    mantissa, exponent, position = _parse_decimal(text, position, end)
    if position < end and (text[position] == LOWER_E or text[position] == UPPER_E):
        digits, shift, position = _parse_decimal(text, position + 1, end)
        if shift < 0 or np.isnan(digits):
            return np.nan
        exponent += int(min(max(digits, -MAX_EXPONENT), MAX_EXPONENT))
    if position != end:
        return np.nan
    if mantissa == 0:  # 0 * 1e999 would be NaN
        return mantissa
    if exponent < -300:  # the divisor alone would overflow
        return mantissa / 1e300 / 10.0 ** (-exponent - 300)
    return mantissa * 10.0**exponent if exponent >= 0 else mantissa / 10.0**-exponent


@njit(inline="always")
def _parse_decimal(text: np.ndarray, position: int, end: int) -> tuple[float, int, int]:
    """Parse the signed decimal at `position`.

    Returns:
        Its mantissa (NaN if it has no digit), its power of ten, and the position after it.
    """
    sign, mantissa, exponent, digit_count, after_point = 1.0, 0.0, 0, 0, False
    if position < end and (text[position] == PLUS or text[position] == MINUS):
        sign = -1.0 if text[position] == MINUS else 1.0
        position += 1
    while position < end:
        if ZERO <= text[position] <= NINE:
            if mantissa < 1e20:
                mantissa = mantissa * 10 + (text[position] - ZERO)
            else:  # further digits are below the precision of a float, and could overflow it
                exponent += 1
            exponent -= after_point
            digit_count += 1
        elif text[position] == POINT and not after_point:
            after_point = True
        else:
            break
        position += 1
    return (sign * mantissa if digit_count else np.nan), exponent, position
