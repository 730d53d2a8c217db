"""Reading of class labels and splits from the tables in a directory of scene files."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from glimpse_gym.data.readers.directories.label_columns import (
    find_file_column,
    match_header_cells,
    read_labels,
    read_splits,
)
from glimpse_gym.data.readers.directories.names import parse_name
from glimpse_gym.data.readers.images.decoding import SUFFIXES
from glimpse_gym.data.readers.tables.reader import TableReader, find_header
from glimpse_gym.data.readers.tables.sources import TableSource, read_sources
from glimpse_gym.errors import GlimpseError

TABULAR_SUFFIXES = (".csv", ".tsv", ".xlsx", ".xls", ".jsonl", ".parquet")
# Files of these types are read only if their name suggests labels, because they may hold anything.
GENERAL_SUFFIXES = (".txt", ".json")
LABEL_TABLE_SUFFIXES = (*TABULAR_SUFFIXES, *GENERAL_SUFFIXES)
LABEL_TABLE_NAME = re.compile(r"label|class|truth", re.IGNORECASE)
PREDICTION_TABLE_NAME = re.compile(r"submission|pred|result|output", re.IGNORECASE)


class TableEntry(NamedTuple):
    label: str  # empty if the table lists the file without a label
    split: str  # empty if the table gives none
    context: str  # the table and the line, for error messages
    is_prediction: bool = False  # whether the table holds predictions, such as a sample submission


@dataclass
class LabelTables:
    entries: dict[Path, TableEntry] = field(default_factory=dict)
    notices: list[str] = field(default_factory=list)  # about tables that list the files but give no labels


def read_label_tables(paths: Sequence[Path], splits: Mapping[Path, str], label_column: str) -> LabelTables:
    """Return the label and the split that the tables at `paths` give to each scene file.

    Args:
        splits: The split of every scene file, according to its directory.
        label_column: The name of the column of labels, or an empty string to detect it.
    """
    tables = LabelTables()
    paths = [
        path
        for path in paths
        if (path.suffix.lower() in TABULAR_SUFFIXES or _is_label_name(path) or path.name == "metadata.json")
        and not path.name.startswith("~$")  # Excel's lock file
    ]
    if not paths:
        return tables
    index = FileIndex(splits)
    for path in paths:
        if index.has_file(path.stem) and not _is_label_name(path):
            continue  # the annotations of one scene
        for file, entry in _read_entries(path, index, label_column, tables.notices):
            previous = tables.entries.get(file)
            tables.entries[file] = entry if previous is None else _merge_entries(file, previous, entry)
    return tables


def _merge_entries(file: Path, first: TableEntry, second: TableEntry) -> TableEntry:
    """Combine two rows about one file. It stays out of training if either says so."""
    if first.label and second.label and first.label != second.label:
        raise GlimpseError(
            f"{second.context}: {file.name} has the label {second.label!r}, but {first.context} gives it "
            f"{first.label!r}. A scene has one class. Pass labels=none to ignore the tables."
        )
    entry, other = (first, second) if first.label or not second.label else (second, first)
    if entry.label and not other.label and (entry.split or other.is_prediction):
        return entry  # an unlabelled test image that is absent may have the same id
    return entry._replace(split=other.split or entry.split) if entry.split in ("", "train") else entry


class FileIndex:
    """Finds scene files by the paths, file names or ids with which tables refer to them."""

    def __init__(self, splits: Mapping[Path, str]) -> None:
        # A table may still have the suffix from before the images were converted.
        self.suffixes = tuple({*SUFFIXES, *(file.suffix.lower() for file in splits)})
        self._splits = splits
        self._files_by_id: dict[str, list[Path]] = defaultdict(list)
        for file in splits:
            self._files_by_id[self._get_id(file.name)].append(file)

    def has_file(self, name: str) -> bool:
        return self._get_id(name) in self._files_by_id

    def find_files(self, name: str, directory: Path, split: str) -> list[Path]:
        """Return the best matches of a known `name`, in a table of `split` that is in `directory`."""
        files = self._files_by_id[self._get_id(name)]
        if len(files) == 1:
            return files
        components = _normalise_path(name).split("/")
        prefix = f"{directory}{os.sep}"  # `Path.is_relative_to` is many times slower

        def rank_file(file: Path) -> tuple[int, bool, bool]:
            file_components = _normalise_path(str(file)).split("/")
            common_count = sum(
                file_components[-count:] == components[-count:] for count in range(1, len(components) + 1)
            )
            # Kaggle numbers the training and the test images separately, and labels only the former.
            return common_count, str(file).startswith(prefix), self._splits[file] == (split or "train")

        ranks = list(map(rank_file, files))
        best_rank = max(ranks)
        return [file for file, rank in zip(files, ranks, strict=True) if rank == best_rank]

    def _get_id(self, name: str) -> str:
        file_name = _normalise_path(name).rpartition("/")[2]
        stem = file_name.rpartition(".")[0] if file_name.endswith(self.suffixes) else file_name
        return (stem.lstrip("0") or "0") if stem.isdecimal() else stem  # spreadsheets drop leading zeros


def _read_entries(
    path: Path, index: FileIndex, label_column: str, notices: list[str]
) -> list[tuple[Path, TableEntry]]:
    is_prediction = PREDICTION_TABLE_NAME.search(path.stem) is not None
    expects_labels = _is_label_name(path) and not is_prediction
    table_split = "test" if "submission" in path.stem.lower() else parse_name(path.stem).split
    try:
        table = _find_table(read_sources(path)[0], index, path)
        columns = table.read_columns({str(column): column for column in range(len(table.header))})
    except GlimpseError as error:
        if expects_labels and path.suffix.lower() in TABULAR_SUFFIXES:
            raise GlimpseError(f"{error} Pass labels=none to ignore the tables.") from None
        notices.append(f"No labels were read from a table: {error}")
        return []
    cells = list(columns.columns.values())
    file_column = find_file_column(table.header, cells, index.suffixes, index.has_file)
    if file_column is None:
        names = [values[0] for values in cells if values[0].lower().endswith(index.suffixes)]
        if names and expects_labels and LABEL_TABLE_NAME.search(path.stem):
            raise GlimpseError(
                f"{path} lists files such as {names[0]!r}, but none of them exists. Correct the table, or "
                "pass labels=none."
            )
        notices.append(f"No labels were read from {path}: none of its columns names the files.")
        return []

    # The other rows are totals, units, or files that were not downloaded.
    rows = [row for row, name in enumerate(cells[file_column]) if index.has_file(name)]
    cells = [[values[row] for row in rows] for values in cells]
    columns = replace(
        columns,
        lines=[columns.lines[row] for row in rows],
        columns=dict(zip(columns.columns, cells, strict=True)),
    )
    split_column, splits = read_splits(table.header, columns) or (None, [table_split] * len(rows))
    labels = None
    if not is_prediction:
        labels = read_labels(table, columns, (file_column, split_column), label_column, expects_labels)
        if labels is None and table_split != "test":
            notices.append(f"No labels were read from {path}. Pass labels=COLUMN to select a column.")
    entries = []
    for row, (name, split) in enumerate(zip(cells[file_column], splits, strict=True)):
        file, *others = index.find_files(name, path.parent, split)
        if others and labels:
            raise columns.make_error(row, f"{name!r} may be {file} or {others[0]}. Give its path.")
        if not others:
            label = labels[row] if labels else ""
            entries.append((file, TableEntry(label, split, columns.describe_row(row), is_prediction)))
    return entries


def _find_table(source: TableSource, index: FileIndex, path: Path) -> TableReader:
    """Detect the header. A table without one has the file in its first column and the label in its second."""
    rows = [row for row in source.preview_rows() if "".join(row[2]).strip()]
    for line, separator, cells in rows:
        first_cell = cells[0].strip()
        is_file = first_cell.lower().endswith(index.suffixes) or index.has_file(first_cell)
        if line == rows[0][0] and is_file:
            # Several numbers after the file are coordinates, and not a label.
            has_label = len(cells) == 2 or (len(cells) > 2 and re.search(r"[^\W\d]", cells[1]))
            header = ["file", "label" if has_label and _is_label_name(path) else "", *[""] * len(cells)]
            return TableReader(source, separator, line - 1, header[: len(cells)])
    return find_header(source, ("file", "label"), match_header_cells)


def _is_label_name(path: Path) -> bool:
    """Return whether the name of a table suggests labels, as `trainLabels.csv` and `val.txt` do."""
    if LABEL_TABLE_NAME.search(path.stem):
        return True
    name = parse_name(path.stem)
    # Detection data sets keep their annotations in large JSON files that are named after the splits.
    return (
        path.suffix.lower() != ".json" and bool(name.split) and name.content_words <= {"annotation", "list"}
    )


def _normalise_path(text: str) -> str:
    return unicodedata.normalize("NFC", text).casefold().replace("\\", "/")
