"""A thread pool with a progress bar, for decoding and rendering scenes."""

import itertools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from glimpse_gym.progress import track_progress

MAX_THREADS = 8
MAX_CHUNKS = 1000


def run_in_threads[T](function: Callable[[int], T], count: int, description: str) -> list[T]:
    """Return `function(index)` for each index in `range(count)`. An exception cancels the pending calls."""
    chunks = itertools.batched(range(count), count // MAX_CHUNKS + 1, strict=False)
    pool = ThreadPoolExecutor(min(MAX_THREADS, os.process_cpu_count() or 1))
    try:
        results = pool.map(lambda chunk: [function(index) for index in chunk], chunks)
        return list(track_progress(itertools.chain.from_iterable(results), description, count))
    finally:
        pool.shutdown(cancel_futures=True)
