"""A cache entry: a directory of `.npy` files and a manifest of their checksums."""

import json
import math
import os
import shutil
import time
import zlib
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from filelock import FileLock
from numpy.typing import DTypeLike

from glimpse_gym.data.cache.directory import report_cache_errors

MANIFEST = "complete.json"
# Every process verifies an entry up to this size. A larger entry is verified only after it has changed.
MAX_REVERIFIED_BYTES = 256 * 2**20
CLOCK_TICK_NS = 10**8

Allocate = Callable[[str, tuple[int, ...], DTypeLike], np.ndarray]
Build = Callable[[Allocate], Mapping[str, np.ndarray]]

_verified_stamps: dict[Path, str] = {}


def open_or_build(entry: Path, build: Build) -> dict[str, np.ndarray]:
    """Return the arrays in the directory `entry`, building it first if it is missing or corrupt."""
    with suppress(OSError, ValueError):
        return _open_entry(entry)
    with ExitStack() as stack:
        with report_cache_errors():
            entry.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(FileLock(get_lock_path(entry)))
        with suppress(OSError, ValueError):
            return _open_entry(entry)  # another process built it while this one waited for the lock
        shutil.rmtree(entry, ignore_errors=True)
        try:
            _write_entry(entry, build)
        except BaseException:
            shutil.rmtree(entry, ignore_errors=True)
            raise
        return _open_entry(entry)


def get_lock_path(entry: Path) -> Path:
    return entry.with_name(f"{entry.name}.lock")


def get_file_stamp(path: Path) -> tuple[int, int, int]:
    """Return (size, mtime, ctime). After two extracted files are swapped, often only ctime differs."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def _open_entry(entry: Path) -> dict[str, np.ndarray]:
    manifest = json.loads((entry / MANIFEST).read_text())
    _verify_checksums(entry, {entry / f"{key}.npy": manifest[key] for key in manifest})
    with suppress(OSError):  # the cache may be read-only
        os.utime(entry)  # pruning reads the mtime as the time of last use
    return {key: np.asarray(np.load(entry / f"{key}.npy", mmap_mode="r")) for key in manifest}


def _verify_checksums(entry: Path, checksums: Mapping[Path, int]) -> None:
    now = time.time_ns()
    stamps = [get_file_stamp(file) for file in checksums]
    marker = entry / "verified.txt"
    is_large = sum(size for size, _, _ in stamps) > MAX_REVERIFIED_BYTES
    if _verified_stamps.get(entry) == repr(stamps) or (
        is_large and marker.exists() and marker.read_text() == repr(stamps)
    ):
        return
    if any(_compute_checksum(file) != checksum for file, checksum in checksums.items()):
        raise ValueError(f"A file in {entry} does not match its checksum.")
    # A file that was written within the current clock tick could change again and keep its stamp.
    if all(abs(now - ctime) > CLOCK_TICK_NS for _, _, ctime in stamps):
        _verified_stamps[entry] = repr(stamps)
        if is_large:
            with suppress(OSError):
                marker.write_text(repr(stamps))


def _compute_checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(2**18):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _write_entry(entry: Path, build: Build) -> None:
    with report_cache_errors():
        entry.mkdir()
    allocated: dict[str, np.memmap] = {}

    @report_cache_errors()
    def allocate_array(key: str, shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
        # Writing through a memory map to a full disk kills the process, so check the free space first.
        byte_count = math.prod(shape) * np.dtype(dtype).itemsize
        _require_free_space(entry, byte_count + sum(array.nbytes for array in allocated.values()))
        allocated[key] = np.lib.format.open_memmap(entry / f"{key}.npy", "w+", dtype, shape)
        return allocated[key]

    arrays, checksums = build(allocate_array), {}  # an `OSError` of `build` is not the cache's
    with report_cache_errors():
        for key, array in arrays.items():
            path = entry / f"{key}.npy"
            if key in allocated:
                allocated[key].flush()
            else:
                _require_free_space(entry, np.asarray(array).nbytes)  # NumPy's own error names no cause
                np.save(path, array, allow_pickle=False)
            with path.open("rb+") as file:
                os.fsync(file.fileno())  # so that a power failure cannot leave a manifest without its data
            checksums[key] = _compute_checksum(path)
        (entry / MANIFEST).write_text(json.dumps(checksums))


def _require_free_space(entry: Path, byte_count: int) -> None:
    if byte_count > (free := shutil.disk_usage(entry).free):
        raise OSError(
            f"an entry needs {byte_count / 1e6:,.1f} MB, and the disk has {free / 1e6:,.1f} MB free"
        )
