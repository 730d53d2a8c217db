"""Select the files of a gaze directory that hold its recordings."""

import re
from contextlib import suppress
from fnmatch import fnmatch
from pathlib import Path

from glimpse_gym.data.readers.gaze.columns import NUMERIC_ROLES
from glimpse_gym.data.readers.gaze.config import GazeConfig
from glimpse_gym.data.readers.gaze.fixations import FixationReader
from glimpse_gym.data.readers.gaze.tobii import find_snapshots
from glimpse_gym.data.readers.listing import list_files
from glimpse_gym.data.readers.tables.records import RECORD_SUFFIXES
from glimpse_gym.data.readers.tables.sources import TABLE_SUFFIXES, read_sources
from glimpse_gym.errors import GlimpseError

EXPORT_SUFFIXES = (*TABLE_SUFFIXES, *RECORD_SUFFIXES, ".asc")
SURFACE_PREFIX = "fixations_on_surface_"
PUPIL_SAMPLE_FILE = re.compile(r"(gaze|pupil)_positions.*\.csv")
SCANPATH_FIELD = re.compile(rb'"[Xx]"\s*:\s*\[')


def list_export_files(directory: Path, config: GazeConfig) -> list[Path]:
    """Return the files that `config` selects, else the one named fixations, else all exports.

    ASC files and records count only if no table has fixations, since tables are usually derived from them.
    """
    has_surfaces = any(directory.glob(f"{SURFACE_PREFIX}*")) or any(
        directory.glob(f"surfaces/{SURFACE_PREFIX}*")
    )
    if not config.files and not has_surfaces and (named := _find_fixations_file(directory, TABLE_SUFFIXES)):
        return [named]
    relative_names = {
        file: file.relative_to(directory).as_posix()
        for file in list_files(directory, EXPORT_SUFFIXES)
        if not file.name.startswith("~$")  # Excel's lock files
        and file.relative_to(directory).parts[0].lower() not in ("images", "targets")
    }
    for pattern in config.files:
        if not any(fnmatch(name, pattern) for name in relative_names.values()):
            raise GlimpseError(f"{directory} has no table that matches {pattern!r}, from files in gaze.toml.")
    if config.files:
        return [
            file
            for file, name in relative_names.items()
            if any(fnmatch(name, pattern) for pattern in config.files)
        ]
    redundant = {duplicate for file in relative_names for duplicate in _list_redundant_files(file)}
    tables = [
        file for file in relative_names if file.suffix.lower() in TABLE_SUFFIXES and file not in redundant
    ]
    named = _find_fixations_file(directory, RECORD_SUFFIXES)
    others = [named] if named else list(filter(is_asc_or_scanpath_file, relative_names))
    return others if others and not any(has_fixation_table(file, config) for file in tables) else tables


def has_fixation_table(file: Path, config: GazeConfig) -> bool:
    reader = FixationReader((), lambda _: (1, 1), config)
    with suppress(GlimpseError):
        for source in read_sources(file):
            table, column_indices = reader.open_table(source)
            if set(NUMERIC_ROLES) <= set(column_indices) or find_snapshots(table.header):
                return True
    return False


def is_asc_or_scanpath_file(file: Path) -> bool:
    """Return whether the file is EyeLink's ASC, or JSON whose beginning has a list of x positions."""
    if file.suffix.lower() in (".json", ".jsonl"):
        with suppress(OSError), file.open("rb") as stream:  # other JSON, such as questions, may be huge
            return bool(SCANPATH_FIELD.search(stream.read(2**16).replace(b"\0", b"")))
    return file.suffix.lower() == ".asc"


def _find_fixations_file(directory: Path, suffixes: tuple[str, ...]) -> Path | None:
    paths = {path.name.lower(): path for path in sorted(directory.iterdir(), reverse=True)}
    return next(filter(None, (paths.get(f"fixations{suffix}") for suffix in suffixes)), None)


def _list_redundant_files(file: Path) -> list[Path]:
    """Return the files that are not to be read because `file` exists, which may include `file` itself."""
    if "_fixations." in file.name:  # Gazepoint exports each subject's fixations twice
        return [file.with_name(file.name.replace("_fixations.", "_all_gaze."))]
    if file.name.startswith(SURFACE_PREFIX):  # Pupil Player also exports them in the scene camera's frame
        return [(file.parent.parent if file.parent.name == "surfaces" else file.parent) / "fixations.csv"]
    return [file] if PUPIL_SAMPLE_FILE.fullmatch(file.name) else []
