"""The `glimpse-gym` command. A command's module imports torch only when it runs, so `--help` is fast."""

import pkgutil
import signal
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import tyro

from glimpse_gym.errors import GlimpseError, escape_control_characters, require_choice

COMMANDS = ("compare", "train", "score", "predict", "show", "datasets")
"""The command NAME is the function `run_NAME` in the module NAME."""


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        if arguments[0] in ("-h", "--help"):
            tyro.extras.subcommand_cli_from_dict(
                {name: _load_command(name) for name in COMMANDS},
                prog="glimpse-gym",
                description="Environments in which an agent chooses where to look, and the agents that do.",
                args=arguments,
            )
        require_choice("command", arguments[0], COMMANDS)
        options = [word.partition("=")[0] for word in arguments if word.startswith("--")]
        for option in options:
            if options.count(option) > 1 and option not in ("--env", "--set"):
                raise GlimpseError(f"{option} is given twice. Pass it once, with all of its values.")
        with _preserve_interrupt():
            tyro.cli(
                _load_command(arguments[0]),
                prog=f"glimpse-gym {arguments[0]}",
                args=arguments[1:],
                config=(tyro.conf.FlagCreatePairsOff, tyro.conf.DisallowNone),
            )
    except (GlimpseError, OSError) as error:
        if hasattr(error, "__notes__"):  # a user's policy raised it, so the traceback is needed
            raise
        print(f"glimpse-gym: {escape_control_characters(str(error))}", file=sys.stderr)
        raise SystemExit(1) from None
    except KeyboardInterrupt:
        print("glimpse-gym: interrupted. Repeat the command to resume.", file=sys.stderr)
        raise SystemExit(130) from None


@contextmanager
def _preserve_interrupt() -> Iterator[None]:
    """Raise `KeyboardInterrupt` after a SIGINT, even if C++ code in torch or matplotlib replaces it."""
    previous_handler, signals = signal.getsignal(signal.SIGINT), []

    def handle_signal(number: int, frame: object) -> None:
        signals.append(number)
        raise KeyboardInterrupt

    if previous_handler is signal.default_int_handler:  # a background job ignores SIGINT
        signal.signal(signal.SIGINT, handle_signal)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous_handler)
        if signals:
            raise KeyboardInterrupt


def _load_command(name: str) -> Callable[..., None]:
    return pkgutil.resolve_name(f"glimpse_agents.cli.{name}:run_{name}")
