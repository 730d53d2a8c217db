"""A hash of an image file that needs no decoding, and reads only a few kilobytes of a compressed format."""

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from glimpse_gym.data.readers.images.decoding import explain_decoding_errors
from glimpse_gym.data.readers.images.jpeg import BUFFER_BYTES, JPEG_SIGNATURE, METADATA_MARKERS, read_segments

PNG_SIGNATURE = b"\x89PNG"
JPEG_END, PNG_END = b"\xff\xd9", b"IEND\xae\x42\x60\x82"
PNG_PIXEL_CHUNKS = (b"IHDR", b"PLTE", b"tRNS")
SAMPLE_BYTES = 4096


def compute_encoded_key(path: Path) -> int:
    """Return a uniformly distributed 64-bit hash that is equal for copies of an image file.

    Copies of a JPEG or a PNG may differ in the metadata before their pixels, and in a short trailer after
    their end. Splits depend on the result, so it must never change.
    """
    with explain_decoding_errors(path), path.open("rb", BUFFER_BYTES) as file:
        signature = file.read(12)
        if signature.startswith(JPEG_SIGNATURE):
            parts = [content for _, content in read_segments(file, METADATA_MARKERS)]
            parts += _read_samples(file, JPEG_END)
        elif signature.startswith(PNG_SIGNATURE):
            parts = [*_read_png_tables(file), *_read_samples(file, PNG_END)]
        elif signature.endswith((b"WEBP", b"avif")):
            parts = list(_read_samples(file))
        else:  # samples of uncompressed pixels could miss the only difference between two images
            return hash_file(path)
    return int.from_bytes(hashlib.sha256(b"".join(parts)).digest()[:8])


def hash_file(path: Path) -> int:
    """Return a 64-bit hash of all the bytes of an image file."""
    with explain_decoding_errors(path), path.open("rb") as file:
        return int.from_bytes(hashlib.file_digest(file, "sha256").digest()[:8])


def _read_png_tables(file: BinaryIO) -> Iterator[bytes]:
    """Yield the chunks that affect the pixels, and leave `file` at the start of the compressed data."""
    file.seek(8)
    while len(start := file.read(8)) == 8 and start[4:] != b"IDAT":
        length = int.from_bytes(start[:4]) + 4  # with the checksum
        if start[4:] in PNG_PIXEL_CHUNKS:
            yield file.read(min(length, SAMPLE_BYTES))
        else:
            file.seek(length, os.SEEK_CUR)


def _read_samples(file: BinaryIO, end_marker: bytes | None = None) -> Iterator[bytes]:
    """Yield the length, start, middle and end of the rest of `file`, up to an `end_marker` near its end.

    In compressed data, a change of the pixels anywhere shifts all later bits, and usually changes the length.
    """
    start = file.tell()
    end = max(file.seek(0, os.SEEK_END), start)
    tail_start = file.seek(max(end - SAMPLE_BYTES, start))
    if end_marker and (index := file.read().find(end_marker)) >= 0:
        end = tail_start + index
    yield (end - start).to_bytes(8)
    for offset in (start, (start + end) // 2, max(end - SAMPLE_BYTES, start)):
        file.seek(offset)
        yield file.read(min(SAMPLE_BYTES, end - offset))
