"""The output directory of a comparison: its lock, its results, and the archive of earlier results."""

import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from glimpse_agents.experiments.models import Models
from glimpse_agents.experiments.store import RECORDS_NAME
from glimpse_agents.training import list_other_paths, lock_directory, require_empty
from glimpse_gym import Comparison, distributed
from glimpse_gym.data import compute_digest
from glimpse_gym.evaluation import FORMAT
from glimpse_gym.files import read_record, write_json
from glimpse_gym.progress import console
from glimpse_gym.viz.report import write_report

MARKER_NAME = "comparison.json"

# `results.json` is last, so that a command that is killed while it archives them archives the rest next time.
_RESULT_PATTERNS = (
    *("episodes*.parquet", "observers*.parquet", "references*.parquet", "figures/*.pdf", "figures/*.svg"),
    *("report.html", "results.csv", "results.md", "results.tex", "results.json"),
)


@contextmanager
def lock_output_directory(out: str | Path | None) -> Iterator[Path]:
    """Lock and yield `out`, or a temporary directory if it is None.

    It must be empty, contain only runs, or belong to an earlier comparison.
    """
    with ExitStack() as stack:
        if out is None:
            out = distributed.all_gather(stack.enter_context(tempfile.TemporaryDirectory()))[0]
        directory = Path(out)
        if (directory / MARKER_NAME).exists():
            read_record(directory / MARKER_NAME, FORMAT)  # rejects a newer format
        else:
            require_empty(directory, list_other_paths(directory), MARKER_NAME)
        distributed.barrier()
        if not distributed.get_rank():
            stack.enter_context(lock_directory(directory))
            for temporary_path in directory.glob(f"{RECORDS_NAME}/**/.partial-*"):  # left by a kill
                temporary_path.unlink()
            write_json(directory / MARKER_NAME, {"format": FORMAT})
        yield directory
        distributed.barrier()


def write_results(comparison: Comparison, models: Models, directory: Path) -> None:
    """Write the results and the report. Stored results that these do not contain move to `earlier/`."""
    if (directory / "results.json").exists():
        stored = read_record(directory / "results.json", FORMAT)
        if not _list_values(stored) <= _list_values(comparison.record):
            archive_directory = directory / "earlier" / compute_digest(stored)[:8]
            for path in [path for pattern in _RESULT_PATTERNS for path in directory.glob(pattern)]:
                target = archive_directory / path.relative_to(directory)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.replace(target)
            console.print(f"Moved the previous results to {archive_directory}.", soft_wrap=True)
    comparison.save(directory)
    write_report(directory, comparison, models.world, models.evaluators[0])


def _list_values(record: dict[str, Any]) -> set[str]:
    """Return a hash of each metric of each row in `record`, together with the data and the sweep's value."""
    sweep = record.get("sweep") or {"key": None, "values": [None], "records": [record]}
    return {
        compute_digest(sweep["key"], value, table["settings"].get("data"), name, metric, means)
        for value, overall in zip(sweep["values"], sweep["records"], strict=True)
        for table in (overall, *overall.get("outcomes", {}).values())
        for name, metrics in (*table["policies"].items(), (None, table.get("human", {})))
        for metric, means in metrics.items()
    }
