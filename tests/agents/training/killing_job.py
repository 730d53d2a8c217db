"""Kills a command at random times and repeats it: python killing_job.py DIRECTORY KILL_COUNT CASE...

Each attempt is a fork of this process, so it does not repeat the imports.
"""

import itertools
import os
import random
import shutil
import signal
import sys
import time
from functools import partialmethod
from pathlib import Path

import numpy as np
from support import ROOT, make_small_dataset

from glimpse_agents.cli import main
from glimpse_agents.training import Run
from glimpse_gym.viz import report

DIGITS, QUESTIONS = make_small_dataset("GlimpseImage-v0", 24), make_small_dataset("GlimpseVQA-v0", 4)
IMAGINATIVE = (
    "autoencoder_steps=12 calibration_steps=12 "
    "steps=25 readout_steps=(12,12) gain_steps=12 latent_steps=12 paths=1 samples=2 path_samples=2"
)
IMAGINATIVE += " batch_size=4 readout_batch_size=4 gain_batch_size=2 width=16 hidden=16 readout_width=4"
SB3 = "steps=900 envs=4 rollout=6 batch_size=12 epochs=1 width=8 replay=200"
ON_DIGITS = f"GlimpseImage-v0 --dataset {Path(__file__).name}:DIGITS --env glimpses=3"
CASES = {
    "imaginative": f"train imaginative {ON_DIGITS} --set {IMAGINATIVE}",
    "scanpath": f"train scanpath GlimpseVQA-v0 --dataset {Path(__file__).name}:QUESTIONS --env glimpses=3 "
    "--set steps=25 scst_steps=15 batch_size=2 scst_batch_size=1 validations=2 channels=4 hidden=4",
    "compare": f"compare {ON_DIGITS} --policies uncertainty --set imaginative."
    + IMAGINATIVE.replace(" ", " imaginative."),
    "ram": f"compare {ON_DIGITS} --policies {ROOT / 'examples' / 'ram.py'}:RAM --seeds 3 --perceiver none "
    "--set RAM.steps=40 RAM.hidden=8 RAM.batch_size=4",
    "episodes": f"compare GlimpseImage-v0 --dataset {Path(__file__).name}:DIGITS --sweep glimpses=2,3 "
    f"--policies Slow={Path(__file__).name}:act_slowly random --perceiver none",
    **{name: f"train {name} {ON_DIGITS} --set {SB3}" for name in ("ppo", "recurrent-ppo", "a2c", "dqn")},
}
DETERMINISTIC_CASES = ("imaginative", "scanpath", "compare", "ram", "episodes")


def act_slowly(observation):
    time.sleep(0.01)
    return np.random.randint(441)


def run_until_signal(arguments, delay, signal_number):
    """Run the command, send the signal after `delay` seconds, and return whether it had finished by then."""
    if not (pid := os.fork()):
        try:
            main(arguments)
        except SystemExit as exit_error:
            os._exit(exit_error.code)
        except KeyboardInterrupt:
            os._exit(130)
        os._exit(0)
    time.sleep(delay)
    os.kill(pid, signal_number)
    code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
    assert code in (0, 130, -signal_number), f"exit code {code}"
    return code == 0


def pop_files(directory):
    """Return the content of each file in `directory`, and delete it."""
    files = {path: path.read_bytes() for path in directory.rglob("[!.]*") if path.is_file()}
    shutil.rmtree(directory)
    return files


def check_resumption(case, directory, kill_count):
    command = [*CASES[case].split(), "--device", "cpu", "--out", str(directory)]
    rng = random.Random(0)
    start = time.monotonic()
    main(command)
    duration, expected = time.monotonic() - start, pop_files(directory)
    signals = itertools.cycle([signal.SIGKILL, signal.SIGINT])
    while True:
        while kill_count and not run_until_signal(command, rng.uniform(0.02, 0.7 * duration), next(signals)):
            kill_count -= 1
        main(command)
        resumed = pop_files(directory)
        assert resumed.keys() == expected.keys(), resumed.keys() ^ expected.keys()
        assert case not in DETERMINISTIC_CASES or resumed == expected, [
            name for name in expected if resumed[name] != expected[name]
        ]
        if not kill_count:
            return
        duration /= 2  # an attempt finished before its signal, and the first run may have included imports


if __name__ == "__main__":
    directory = Path(sys.argv[1]).absolute()
    directory.mkdir(parents=True, exist_ok=True)
    os.chdir(Path(__file__).parent)
    Run.__init__ = partialmethod(Run.__init__, checkpoint_seconds=0)
    report.render_plots = lambda comparison: []  # most signals would otherwise arrive while it plots
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for case in sys.argv[3:]:
        check_resumption(case, directory / case, int(sys.argv[2]))
        with (directory / "resumed.txt").open("a") as file:
            print(case, file=file)
