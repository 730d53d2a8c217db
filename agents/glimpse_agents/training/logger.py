"""Reporting of training progress: a bar on a terminal, log lines elsewhere, and TensorBoard on request."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any

from glimpse_agents.training.runs import Run
from glimpse_gym import GlimpseError, distributed
from glimpse_gym.progress import console, create_progress_bar

LOG_INTERVAL_SECONDS = 30


class Logger:
    """Reports the progress of one stage. Only rank 0 writes output."""

    def __init__(self, run: Run, stage: str, steps: int) -> None:
        self._stage, self._steps = stage, steps
        self._title = f"{run.config.get('agent', 'model')}: {stage}"
        self._metrics: dict[str, float] = {}
        self._start_time = self._last_log_time = time.monotonic()
        self._bar = create_progress_bar()
        self._task = self._bar.add_task(self._title, total=steps, note="")
        self._writer = _create_summary_writer(run) if run.tensorboard and not distributed.get_rank() else None

    @contextmanager
    def show_progress(self) -> Iterator[Logger]:
        """Show the progress bar during the block, and log a summary if the block succeeds."""
        with self._writer or nullcontext(), nullcontext() if distributed.get_rank() else self._bar:
            yield self
        self._log_line(f"done in {time.monotonic() - self._start_time:.0f} s")

    def log_metrics(self, step: int, metrics: Mapping[str, float]) -> None:
        """Report that `step` steps are complete, with the latest values of `metrics`."""
        self._metrics.update(metrics)
        self._bar.update(self._task, completed=step, note=self._format_metrics())
        if self._writer is not None:
            for name, value in metrics.items():
                self._writer.add_scalar(f"{self._stage}/{name}", value, step)
        if time.monotonic() - self._last_log_time > LOG_INTERVAL_SECONDS and not console.is_terminal:
            self._last_log_time = time.monotonic()
            self._log_line(f"{step}/{self._steps}")

    def _log_line(self, status: str) -> None:
        if not distributed.get_rank():
            console.print(f"{self._title}: {status}  {self._format_metrics()}", soft_wrap=True)

    def _format_metrics(self) -> str:
        return "  ".join(f"{name} {value:.4g}" for name, value in self._metrics.items())


def _create_summary_writer(run: Run) -> Any:
    try:
        from torch.utils.tensorboard import SummaryWriter
    except ImportError:
        raise GlimpseError("TensorBoard logs need the package tensorboard: pip install tensorboard") from None
    return SummaryWriter(str(run.folder / "tensorboard"))
