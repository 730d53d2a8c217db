"""Progress bars. They write to standard error, so that standard output contains only results."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

console = Console(stderr=True, markup=False, highlight=False, emoji=False)


def create_progress_bar() -> Progress:
    """Return a progress bar whose tasks need a `note` field. It is shown only on a terminal."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("{task.fields[note]}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    )


def track_progress[T](steps: Iterable[T], description: str, total: int | None = None) -> Iterator[T]:
    with create_progress_bar() as bar:
        yield from bar.track(steps, total, task_id=bar.add_task(description, total=total, note=""))
