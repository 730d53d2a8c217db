"""Reuse of the memory of large step results on the CPU."""

import math
import weakref
from collections import deque
from contextlib import suppress
from typing import Any

import numpy as np

MIN_POOLED_BYTES = 2**19
"""From about this size, an allocation may get new pages, which the operating system must zero."""
_POOLS: weakref.WeakValueDictionary[str, BufferPool] = weakref.WeakValueDictionary()


class BufferPool(deque[np.ndarray]):
    """The buffers of large results that are no longer referenced."""

    def __reduce__(self) -> tuple[Any, ...]:
        return get_pool, ()  # copying an environment must not copy the buffers

    def acquire_buffer(self, byte_count: int) -> np.ndarray:
        with suppress(IndexError):  # another thread took the last buffer
            for _ in range(len(self)):
                if len(buffer := self.popleft()) == byte_count:
                    return buffer
                self.append(buffer)
        return np.empty(byte_count, np.uint8)


def get_pool() -> BufferPool:
    """Return the shared pool. It is freed when the last environment that references it is."""
    return _POOLS.setdefault("shared", BufferPool(maxlen=8))


def allocate_array(shape: tuple[int, ...], dtype: np.dtype | type = np.float32) -> np.ndarray:
    """Like `np.empty`, but a large array borrows its memory from the pool."""
    byte_count = math.prod(shape) * np.dtype(dtype).itemsize
    if byte_count < MIN_POOLED_BYTES:
        return np.empty(shape, dtype)
    buffer = get_pool().acquire_buffer(byte_count)
    array = np.frombuffer(buffer.data, dtype)  # every view keeps this array alive as its base
    weakref.finalize(array, lambda: get_pool().append(buffer))
    return array.reshape(shape)
