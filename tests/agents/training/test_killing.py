"""A killed command resumes, and trainers that use `fit` then store the same bytes as an uninterrupted run."""

import signal
import sys
from pathlib import Path

import pytest
from child_process import run_in_child, run_script

from glimpse_agents import cli
from glimpse_gym import GlimpseError

JOB = Path(__file__).with_name("killing_job.py")


@pytest.mark.skipif(sys.platform != "linux", reason="requires fork")
@pytest.mark.usefixtures("short_return_estimates")
def test_commands_resume_after_sigint_and_sigkill(tmp_path):
    cases = ["compare", "scanpath", "ppo", "ram", "episodes"]
    assert run_in_child(run_script, JOB, tmp_path, 4, *cases) == 0
    assert (tmp_path / "resumed.txt").read_text().split() == cases


def test_interrupt_is_reported_when_a_library_replaces_its_exception(monkeypatch, capsys):
    def run_command():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise GlimpseError("weights.safetensors is corrupt.") from None

    monkeypatch.setattr(cli, "_load_command", lambda name: run_command)
    previous_handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(SystemExit, match="130"):
        cli.main(["compare"])
    assert signal.signal(signal.SIGINT, previous_handler) is signal.default_int_handler
    assert capsys.readouterr().err == "glimpse-gym: interrupted. Repeat the command to resume.\n"
