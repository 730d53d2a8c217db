"""Timing helpers. The peers' virtual environment imports this module too, so it requires only NumPy.

A workload is a function without arguments that returns the number of units that it processed. A peer is
another library that performs the same task.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

ROOT = Path(__file__).parents[1]
GAZE_STOP_ACTION = 1200


class Measurement(NamedTuple):
    """One row of the table. Rates are per second, and `peer_rate` is None if no peer was timed."""

    name: str
    rate: float
    peer_name: str | None = None
    peer_rate: float | None = None


def measure_rate(workload, seconds=0.3, clock=time.process_time):
    """Return the median units per second of three rounds, which follow one warm-up call."""
    workload()
    rates = []
    for _ in range(3):
        start_time = clock()
        unit_count = 0
        while (elapsed := clock() - start_time) < seconds / 3 or not unit_count:
            unit_count += workload()
        rates.append(unit_count / elapsed)
    return sorted(rates)[1]


def make_single_workload(env, actions):
    """Return a workload of one transition per action, including the resets between episodes."""
    env.reset(seed=0)

    def run_steps():
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        return len(actions)

    return run_steps


def make_vector_workload(env, actions):
    """Return a workload for a vector environment. A next-step autoreset is timed, but is no transition."""
    env.reset(seed=0)
    reset_count = 0

    def run_steps():
        nonlocal reset_count
        transition_count = 0
        for action in actions:
            transition_count += env.num_envs - reset_count
            _, _, terminated, truncated, _ = env.step(action)
            reset_count = (terminated | truncated).sum()
        return int(transition_count)

    return run_steps


def sample_actions(space, count=14):
    """Return uniform actions or, in a gaze environment, scanpaths of about 8 fixations of about 250 ms."""
    space.seed(0)
    actions = np.array([space.sample() for _ in range(count)])
    # A batch of `MultiDiscrete` spaces is a `Box`.
    if np.max(space.nvec - 1 if hasattr(space, "nvec") else getattr(space, "high", 0)) == GAZE_STOP_ACTION:
        stop_mask = np.random.default_rng(0).random(actions.shape[:-1]) < 0.1
        actions[..., 0] = np.where(stop_mask, GAZE_STOP_ACTION, actions[..., 0] % GAZE_STOP_ACTION)
        actions[..., 1] %= 9
    return actions


@contextmanager
def time_methods(cls, *method_names):
    """Yield a list to which each call of these methods of `cls` appends its processor time in seconds."""
    durations = []

    def add_timer(method):
        def call_method(*arguments, **keywords):
            start_time = time.process_time()
            result = method(*arguments, **keywords)
            durations.append(time.process_time() - start_time)
            return result

        return call_method

    with mock.patch.multiple(cls, **{name: add_timer(getattr(cls, name)) for name in method_names}):
        yield durations


def run_peers(module_name, request):
    """Run a module under `PEERS_PYTHON` or in `.venv-peers`, with `request` as JSON on its standard input.

    Returns:
        The JSON on its last line of output, or an empty dict if the interpreter does not exist.
    """
    python = Path(os.environ.get("PEERS_PYTHON") or ROOT / ".venv-peers" / "bin" / "python")
    if not python.exists():
        print(f"Skipping the peers: {python} does not exist. `make bench` installs them.", file=sys.stderr)
        return {}
    process = subprocess.run(
        [python, "-m", f"benchmarks.{module_name}"],
        input=json.dumps(request, default=np.ndarray.tolist),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
        cwd=ROOT,
        env=os.environ | {"OMP_NUM_THREADS": "1"},
    )
    return json.loads(process.stdout.splitlines()[-1])
