"""Helpers for the readers of published data sets: locate and download files, and drop empty trials."""

import errno
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from http.client import HTTPException
from pathlib import Path

from filelock import FileLock
from rich.progress import Progress, TaskID

from glimpse_gym.data import GazeSet, Item, get_cache_directory
from glimpse_gym.data.cache import report_cache_errors
from glimpse_gym.errors import GlimpseError
from glimpse_gym.progress import console, create_progress_bar


def locate_dataset(
    name: str,
    root: Path | None,
    contains_dataset: Callable[[Path], object],
    instructions: str,
    download: Callable[[Path], None] | None = None,
) -> Path:
    """Return the first candidate directory that contains the data set, downloading it if necessary.

    Args:
        name: The data set's directory name under `root`, `GLIMPSE_GYM_DATA` or the cache directory.
        root: The user's directory. If set, nothing else is searched, so that a typo never loads other data.
        contains_dataset: Returns a truthy value for a directory that contains the data set.
        instructions: Where to get the data and which layout is expected, for the error message.
        download: Downloads the data set into a directory. It is not called if `root` is set.
    """
    download_directory = get_cache_directory() / name
    candidates = [download_directory] if root is None else [root, root / name]
    if root is None and (data_directory := os.environ.get("GLIMPSE_GYM_DATA")):
        candidates.insert(0, Path(data_directory).expanduser() / name)
    if directory := next(filter(contains_dataset, candidates), None):
        return directory
    failure = ""
    if download is not None and root is None:
        lock_path = Path(f"{download_directory}.lock")
        with report_cache_errors():
            download_directory.mkdir(parents=True, exist_ok=True)
            lock_path.touch()  # so that a read-only cache is not reported as a failed download
        console.print(f"Downloading {name} to {download_directory}")
        try:
            with FileLock(lock_path):
                if not contains_dataset(download_directory):  # another process may have downloaded it
                    download(download_directory)
            return download_directory
        except (OSError, HTTPException) as error:
            if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
                with report_cache_errors():
                    raise
            failure = f" Its download failed ({type(error).__name__})."
        except ValueError:
            failure = " Its download failed (checksum mismatch)."
    raise GlimpseError(
        f"{name} is not in {' or '.join(map(str, candidates))}.{failure} {instructions} "
        f"Pass its directory as root, or put it at $GLIMPSE_GYM_DATA/{name}."
    )


def build_gaze_set(items: Sequence[Item], answers: tuple[str, ...] = (), foreign: str = "") -> GazeSet:
    """Drop and count the trials that have no fixation, and drop the items that are left with no trial."""
    non_empty_items = tuple(
        replace(item, trials=trials)
        for item in items
        if (trials := tuple(trial for trial in item.trials if len(trial.scanpath)))
    )
    empty_count = sum(not len(trial.scanpath) for item in items for trial in item.trials)
    return GazeSet(non_empty_items, answers, empty_count, foreign)


def download_file(url: str, checksum: str, path: Path) -> None:
    """Download `url` to `path`, which is created only if the content matches `checksum`, as in `md5:...`."""
    import pooch

    log_level = pooch.get_logger().level
    pooch.get_logger().setLevel("WARNING")
    try:
        with create_progress_bar() as progress:
            adapter = _PoochProgressAdapter(progress, progress.add_task(path.name, total=None, note="MB"))
            pooch.retrieve(
                url,
                checksum,
                path.name,
                path.parent,
                downloader=pooch.HTTPDownloader(progressbar=adapter, chunk_size=2**18),
            )
    finally:
        pooch.get_logger().setLevel(log_level)  # the application may use pooch too


@dataclass
class _PoochProgressAdapter:
    """Adapts a rich progress task to the tqdm-style interface that pooch calls."""

    progress: Progress
    task_id: TaskID
    total: int = 0

    def update(self, byte_count: int) -> None:
        self.progress.update(self.task_id, total=self.total / 1e6 or None, advance=byte_count / 1e6)

    def reset(self) -> None:
        self.progress.reset(self.task_id)

    def close(self) -> None:
        self.progress.stop_task(self.task_id)
