"""A reader of JPEG headers that is several times as fast as Pillow's, for opening thousands of files."""

import os
import struct
from collections.abc import Container, Iterator
from pathlib import Path
from typing import BinaryIO

from glimpse_gym.data.paths import get_suffix

JPEG_SIGNATURE = b"\xff\xd8\xff"
FRAME_MARKERS = (0xC0, 0xC1, 0xC2)  # baseline, extended and progressive
APP1_MARKER, SCAN_MARKER = 0xE1, 0xDA
METADATA_MARKERS = frozenset({*range(0xE0, 0xF0), 0xFE})  # APP0 to APP15, and COM
EXIF_PREFIX, ORIENTATION_TAG, SHORT_TYPE = b"Exif\0\0", 0x0112, 3
BUFFER_BYTES = 4096  # Python's default would read 128 kB for each small segment


def is_jpeg_name(path: Path) -> bool:
    return get_suffix(path) in (".jpg", ".jpeg", ".jfif")


def read_segments(file: BinaryIO, skipped: Container[int]) -> Iterator[tuple[int, bytes]]:
    """Yield the marker and content of each segment that is not in `skipped`, up to the first scan's header.

    A malformed segment ends the iteration early.
    """
    file.seek(2)
    while len(start := file.read(4)) == 4 and start[0] == 0xFF and 0xC0 <= (marker := start[1]) < 0xFF:
        length = max(int.from_bytes(start[2:]) - 2, 0)
        if marker in skipped:
            file.seek(length, os.SEEK_CUR)
            continue
        yield marker, file.read(length)
        if marker == SCAN_MARKER:
            return


def read_jpeg_header(file: BinaryIO) -> tuple[tuple[int, int], str, int] | None:
    """Return the stored (width, height), the decoded mode and the EXIF orientation of an ordinary JPEG.

    The result is None for any other file, which Pillow must then read or reject.
    """
    if file.read(3) != JPEG_SIGNATURE:
        return None
    segments = list(read_segments(file, METADATA_MARKERS - {APP1_MARKER}))
    frames = [content for marker, content in segments if marker in FRAME_MARKERS]
    metadata = [content for marker, content in segments if marker == APP1_MARKER]
    exifs = [content.removeprefix(EXIF_PREFIX) for content in metadata if content.startswith(EXIF_PREFIX)]
    if len(frames) != 1 or len(exifs) > 1 or segments[-1][0] != SCAN_MARKER:
        return None
    try:
        bits, height, width, channels = struct.unpack_from(">BHHB", frames[0])
        orientation = _read_orientation(exifs[0]) if exifs else None
    except struct.error, ValueError:
        return None
    has_xmp_orientation = orientation is None and any(b"tiff:Orientation" in content for content in metadata)
    if bits != 8 or channels not in (1, 3) or not (width and height) or has_xmp_orientation:
        return None
    return (width, height), "L" if channels == 1 else "RGB", orientation or 1


def _read_orientation(tiff: bytes) -> int | None:
    """Return the orientation in the first directory of EXIF data, if it has one."""
    if not tiff.startswith((b"II*\0", b"MM\0*")):
        raise ValueError("Expected a TIFF header.")
    order = "<" if tiff.startswith(b"II") else ">"
    (offset,) = struct.unpack_from(f"{order}I", tiff, 4)
    (count,) = struct.unpack_from(f"{order}H", tiff, offset)
    entries = tiff[offset + 2 : offset + 2 + 12 * count]
    for tag, value_type, value_count, value, _ in struct.iter_unpack(f"{order}HHIHH", entries):
        if tag == ORIENTATION_TAG:
            if (value_type, value_count) != (SHORT_TYPE, 1):
                raise ValueError("Expected the orientation as one 16-bit integer.")
            return int(value)
    return None
