"""Detection of the columns of a table that hold the scene files, their classes and their splits."""

import re
import unicodedata
from collections.abc import Callable, Sequence

from glimpse_gym.data.readers.directories.names import parse_name
from glimpse_gym.data.readers.tables.reader import MISSING_VALUES, TableReader, TextColumns, split_unit

FILE_COLUMN_NAME = re.compile(r"file|path|ima?g|photo|pic|mesh|model")
ID_COLUMN_NAME = re.compile(r"(?<![a-z])id|id$|(?<!un)name")
# In order of precedence. A header may add `LABEL_MODIFIERS`, as in `class_name`.
LABEL_WORDS = (
    {"label", "class", "classes", "classname", "classid", "target", "truth", "groundtruth", "gt"},
    {"category", "breed", "species", "diagnosis", "dx"},
)
LABEL_MODIFIERS = {"id", "idx", "index", "name", "names", "ground", "true"}
SPLIT_COLUMN_NAMES = ("split", "subset", "set", "data set", "dataset", "partition", "usage")
BOX_COLUMN_NAME = re.compile(r"x_?min|bbox.*|x_?1")
MISSING_LABELS = MISSING_VALUES.keys() - {"none", "na", "-"}  # those three are also names of classes
INTEGER = re.compile(r"(-?\d+)(?:[.,]0+)?(?:[eE]\+0+)?")
# A fraction, a JSON list or object, or a spreadsheet's error value.
INVALID_LABEL = re.compile(r"-?\d*[.,]\d+([eE][-+]?\d+)?|[\[{].*[\]}]|#[A-Z/0]+[!?]")
MAX_DISTINCT_FRACTION = 0.75  # a column of classes repeats its values, unlike one of captions or ids
ONE_HOT_VALUES = {"0": False, "1": True, "false": False, "true": True, "": False}


def match_header_cells(cells: list[str], role: str) -> list[int]:
    """Return the indices of the cells that may name the column of the `role` `file` or `label`."""
    return [
        column
        for column, cell in enumerate(cells)
        if not re.search(r"[\d.]", cell)  # values such as `img_1` and `class_1`
        and (_is_file_header(cell) if role == "file" else _get_label_rank(cell) is not None)
    ]


def find_file_column(
    header: Sequence[str],
    cells: Sequence[list[str]],
    suffixes: tuple[str, ...],
    exists: Callable[[str], bool],
) -> int | None:
    """Return the index of the column that names the most scene files, if any does."""
    candidates = [column for column, values in enumerate(cells) if values[0].lower().endswith(suffixes)]
    candidates = candidates or [column for column, name in enumerate(header) if _is_file_header(name)]
    # A column `id` may only number the rows, so `image_id` wins a tie.
    candidates.sort(key=lambda column: not FILE_COLUMN_NAME.search(header[column].lower()))
    match_counts = {column: sum(map(exists, set(cells[column]))) for column in candidates}
    return max(match_counts, key=match_counts.__getitem__) if any(match_counts.values()) else None


def read_splits(header: Sequence[str], columns: TextColumns) -> tuple[int, list[str]] | None:
    """Return the index of the column of splits and each row's split, if there is such a column."""
    for column, (name, cells) in enumerate(zip(header, columns.columns.values(), strict=True)):
        if split_unit(name)[0] in SPLIT_COLUMN_NAMES:
            split_by_cell = {cell: parse_name(cell).split for cell in set(cells)}
            splits = [split_by_cell[cell] for cell in cells]
            if all(splits):
                return column, splits
            if any(splits):
                row = splits.index("")
                raise columns.make_error(row, f"expected train, val or test, got {cells[row][:40]!r}.")
    return None


def read_labels(
    table: TableReader,
    columns: TextColumns,
    key_columns: tuple[int, int | None],
    label_column: str,
    expects_labels: bool,
) -> list[str] | None:
    """Return each row's label, which is empty if it is missing, or None if the table has no labels.

    Args:
        columns: Every column of `table`, in order.
        key_columns: The indices of the columns of files and of splits.
        label_column: The name of the column of labels, or an empty string to detect it.
        expects_labels: Whether the table's name suggests labels, so that its columns may have any names.
    """
    header, cells = table.header, list(columns.columns.values())
    if label_column:
        column = table.find_column(split_unit(label_column)[0])
        return None if column is None else _validate_labels(columns, _normalise_labels(cells[column]))
    has_boxes = any(BOX_COLUMN_NAME.fullmatch(split_unit(name)[0]) for name in header)
    keys = set(zip(*(cells[column] for column in key_columns if column is not None), strict=True))
    if (has_boxes or not expects_labels) and len(keys) < len(set(zip(*cells, strict=True))):
        return None  # the rows describe objects, questions or fixations, and not scenes
    values = {
        column: _normalise_labels(cells[column])
        for column, name in enumerate(header)
        if name.strip() and column not in key_columns
    }
    ranks = {column: rank for column in values if (rank := _get_label_rank(header[column])) is not None}
    candidates = [column for column, rank in ranks.items() if rank == min(ranks.values())]
    flags = {
        header[column].strip(): labels
        for column, labels in values.items()
        if all(label.lower() in ONE_HOT_VALUES for label in set(labels))
    }
    if len(flags) > 1 and all(header[column].strip() in flags for column in candidates):
        is_strict = expects_labels and not candidates and len(flags) == len(values)
        if labels := _decode_one_hot(columns, flags, is_strict):
            return labels
    if not candidates and expects_labels:
        candidates = [
            column
            for column, labels in values.items()
            if any(labels) and len(set(labels)) <= MAX_DISTINCT_FRACTION * len(labels)
        ]
    if not candidates:
        return None
    # Columns such as `label` and `label_name` may encode the same classes.
    class_counts = {len(set(values[column])) for column in candidates}
    if class_counts != {len(set(zip(*(values[column] for column in candidates), strict=True)))}:
        names = " or ".join(header[column].strip() for column in candidates)
        raise table.make_error(f"the labels may be in the column {names}. Pass labels=COLUMN to select one.")
    column = min(candidates, key=lambda column: values[column][0].isdecimal())  # names before integers
    return _validate_labels(columns, values[column])


def _is_file_header(name: str) -> bool:
    is_match = FILE_COLUMN_NAME.search(name.lower()) or ID_COLUMN_NAME.search(name.lower())
    return bool(is_match) and _get_label_rank(name) is None


def _get_label_rank(name: str) -> int | None:
    """Return the index of the `LABEL_WORDS` that contain the column name `name`, if any do."""
    words = parse_name(name).content_words - LABEL_MODIFIERS
    return next(
        (rank for rank, choices in enumerate(LABEL_WORDS) if len(words) == 1 and words <= choices), None
    )


def _normalise_labels(cells: list[str]) -> list[str]:
    labels = {}
    for cell in set(cells):
        integer = INTEGER.fullmatch(cell)  # pandas writes 1.0 in a column that has a missing value
        label = str(int(integer[1])) if integer else " ".join(unicodedata.normalize("NFC", cell).split())
        labels[cell] = "" if label.lower() in MISSING_LABELS else label
    return [labels[cell] for cell in cells]


def _decode_one_hot(columns: TextColumns, flags: dict[str, list[str]], is_strict: bool) -> list[str] | None:
    """Return the name of the column that is set in each row.

    If a row does not have exactly one, the result is None, unless `is_strict`: then several are an error.
    """
    labels = []
    for row, values in enumerate(zip(*flags.values(), strict=True)):
        names = [name for name, value in zip(flags, values, strict=True) if ONE_HOT_VALUES[value.lower()]]
        if len(names) != 1 and not is_strict:
            return None
        if len(names) > 1:
            raise columns.make_error(
                row,
                f"expected one class, got {' and '.join(names)}. Pass labels=COLUMN to classify by one "
                "column, or labels=none.",
            )
        labels.append("".join(names))
    return _normalise_labels(labels)


def _validate_labels(columns: TextColumns, labels: list[str]) -> list[str]:
    spellings: dict[str, str] = {}
    names = [label for label in labels if label and not INTEGER.fullmatch(label)]
    for label in dict.fromkeys(labels):
        if INVALID_LABEL.fullmatch(label):
            problem = f"expected one class name or integer, got {label[:40]!r}"
        elif names == [label] and sum(map(bool, labels)) > 3:
            problem = f"expected an integer as in every other row, got {label[:40]!r}"
        elif spellings.setdefault(label.casefold(), label) != label and len(label) > 1:  # letters have cases
            problem = f"the label {label!r} is also spelt {spellings[label.casefold()]!r}"
        else:
            continue
        raise columns.make_error(labels.index(label), f"{problem}. Correct it, or pass labels=none.")
    return labels
