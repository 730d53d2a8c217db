"""Runs a script or a function in a child process, which inherits this one's imports where it can."""

import multiprocessing
import os
import runpy
import sys
import warnings

import torch

# A fork skips several seconds of imports, but neither CUDA nor the system libraries of macOS support it.
START_METHOD = "fork" if sys.platform == "linux" and not torch.cuda.is_available() else "spawn"
TIMEOUT_SECONDS = 600


def run_script(path, *arguments):
    """Run the file at `path` as `__main__` in this process."""
    previous_arguments, sys.argv = sys.argv, [str(value) for value in (path, *arguments)]
    try:
        runpy.run_path(str(path), run_name="__main__")
    finally:
        sys.argv = previous_arguments


def run_in_child(function, *arguments):
    """Call `function` in a child process without a GPU, and return the exit code."""
    process = multiprocessing.get_context(START_METHOD).Process(
        target=_call_on_cpu, args=(function, arguments)
    )
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # a fork beside idle threads
        process.start()
    process.join(TIMEOUT_SECONDS)
    process.kill()
    return process.exitcode


def _call_on_cpu(function, arguments):
    os.environ |= {"CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    torch.set_num_threads(1)
    function(*arguments)
