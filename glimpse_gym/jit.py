"""The numba decorator of all kernels."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def njit(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Like `numba.njit(cache=True)`, but compile in each process if no cache directory is writable."""

    def decorate_kernel(function: Callable[..., Any]) -> Any:
        kernel = numba.njit(**options)(function)
        if not numba.config.DISABLE_JIT:
            with suppress(RuntimeError):  # numba's error when it finds no writable directory
                kernel.enable_caching()
        return kernel

    return decorate_kernel
