"""Thread limits that last only for the duration of a call."""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import torch
from threadpoolctl import ThreadpoolController

_IMPORTING_PID = os.getpid()


def is_forked() -> bool:
    """Return whether this process was forked after the module was imported."""
    return os.getpid() != _IMPORTING_PID


@contextmanager
def limit_threads_after_fork() -> Iterator[None]:
    """Limit torch to one thread in a forked process, such as a worker of `AsyncVectorEnv`.

    OpenMP's threads do not survive a fork, so a parallel operation would wait for them forever.
    """
    with ExitStack() as stack:
        if is_forked():
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        yield


def call_on_one_thread[Result](function: Callable[..., Result], *arguments: Any, **keywords: Any) -> Result:
    """Call `function` with OpenMP limited to one thread. The limit applies only to the calling thread.

    When other jobs occupy the cores, OpenMP's threads spin at a barrier after each short operation, which can
    make a step a hundred times slower.
    """
    thread_counts = [(pool, pool.get_num_threads()) for pool in _find_openmp_pools()]
    try:
        for pool, _ in thread_counts:
            pool.set_num_threads(1)
        return function(*arguments, **keywords)
    finally:
        for pool, thread_count in thread_counts:
            pool.set_num_threads(thread_count)


@cache
def _find_openmp_pools() -> list[Any]:
    # `torch.set_num_threads` would also rebuild other pools and clear oneDNN's cache at every step.
    return ThreadpoolController().select(user_api="openmp").lib_controllers
