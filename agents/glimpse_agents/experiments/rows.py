"""The rows of a stored table, which the policies of a later command in the same directory join."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from glimpse_agents.training import Run
from glimpse_gym.data import compute_digest
from glimpse_gym.evaluation import FORMAT, Provenance
from glimpse_gym.files import read_record, write_json


@dataclass(frozen=True)
class Row:
    """What a later command needs to show a policy that it does not name."""

    model_keys: list[str]
    """The `Identity.key` of each model, by which its records are found."""
    provenance: dict[str, dict[str, Any]]
    """The fields of its `Provenance`, by outcome."""
    runs: dict[str, str]
    """The hash of each run's `config.json`, by the run's path. That is relative if it is in the output."""
    reference: str | None = None
    """`file.py:Object` with an absolute path, if it was named in that form."""
    trainer: str | None = None
    """The name of its trainer, if the comparison trained it."""
    run_hash: str | None = None
    """A hash of that trainer's file and settings."""
    overrides: dict[str, Any] = field(default_factory=dict)
    """The entries of `settings` that apply to it."""

    def has_same_runs(self, directory: Path) -> bool:
        return all(_hash_config(directory / path) == value for path, value in self.runs.items())

    def get_loadable_reference(self, directory: Path) -> str | None:
        """Return `reference` if its file exists. As for a run, code inside `directory` is never executed."""
        file = Path((self.reference or "").rpartition(":")[0])
        is_loadable = file.is_absolute() and file.is_file()
        return (
            self.reference if is_loadable and not file.resolve().is_relative_to(directory.resolve()) else None
        )

    def get_provenance(self, outcome: str, directory: Path | None) -> Provenance:
        """Return its provenance. The paths of runs follow `directory`, which may have moved."""
        provenance = Provenance(**self.provenance[outcome])
        if directory is None or self.trainer is None or not self.runs:
            return provenance
        paths = [str(directory / path) for path in self.runs]
        return replace(provenance, run=paths[0], runs=paths)


def describe_runs(runs: list[Run], directory: Path) -> dict[str, str]:
    """Return `Row.runs` for a comparison in `directory`."""
    root, paths = directory.resolve(), [run.folder.resolve() for run in runs]
    return {
        str(path.relative_to(root) if path.is_relative_to(root) else path): _hash_config(path)
        for path in paths
    }


def read_rows(path: Path) -> dict[str, Row]:
    """Return the rows in the file `path` by name, or none if it does not exist."""
    rows = read_record(path, FORMAT)["rows"] if path.exists() else {}
    return {name: Row(**fields) for name, fields in rows.items()}


def write_rows(path: Path, rows: Mapping[str, Row]) -> None:
    write_json(path, {"format": FORMAT, "rows": {name: asdict(row) for name, row in rows.items()}})


def _hash_config(run_directory: Path) -> str:
    path = run_directory / "config.json"
    return compute_digest(path.read_text("utf-8") if path.is_file() else None)
