"""Group the rows of a table into scanpaths, and order the rows of each."""

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace

import numpy as np

from glimpse_gym.data.readers.gaze.formats import RepeatedRows
from glimpse_gym.data.readers.tables.reader import TextColumns
from glimpse_gym.errors import GlimpseError

TRIAL_COLUMN_HINT = "Distinguish repeated viewings with a column named trial"


def select_rows(data: TextColumns, rows: Sequence[int]) -> TextColumns:
    columns = {role: [cells[row] for row in rows] for role, cells in data.columns.items()}
    return replace(data, lines=[data.lines[row] for row in rows], columns=columns)


def parse_counter_column(data: TextColumns, role: str, has_position: np.ndarray) -> np.ndarray | None:
    """Parse a column that numbers the fixations. Return None if it is absent, blank or not numeric."""
    try:
        values = data.parse_numbers(role)[:, 0] if role in data.columns else None
    except GlimpseError:
        return None
    if values is None or np.isnan(values[has_position]).all():
        return None
    if role == "index" and (is_blank := np.isnan(values) & has_position).any():
        raise data.make_error(int(is_blank.argmax()), "this fixation has no index, but other fixations do.")
    return values


def group_rows(keys: Sequence[Hashable]) -> list[list[int]]:
    groups = defaultdict(list)
    for row, key in enumerate(keys):
        groups[key].append(row)
    return list(groups.values())


def read_trial_labels(
    data: TextColumns, role: str, column_name: str, image_subjects: Sequence[Hashable]
) -> list[str]:
    """Read a trial column. A blank cell repeats the last label of the same (image, subject) pair."""
    labels, last_labels = [], dict[Hashable, str]()
    for pair, cell in zip(image_subjects, data.columns[role], strict=True):
        last_labels[pair] = cell or last_labels.get(pair, "")
        labels.append(last_labels[pair])
    if len(set(zip(image_subjects, labels, strict=True))) == len(labels) >= 3 * len(last_labels):
        raise GlimpseError(
            f"{data.source_name}: {column_name} differs on every row, so each fixation would be a separate "
            "scanpath. Rename it to fixation_index if it numbers fixations, or to subject if rows are "
            "scanpaths."
        )
    return labels


def require_on_every_row(
    data: TextColumns, role: str, values: list[str], image_subjects: list[tuple[str, str]]
) -> None:
    """Raise if a task is on only some rows of a scanpath, which would split the scanpath in two."""
    pairs_with_task = set(itertools.compress(image_subjects, values))
    for row, value in enumerate(values):
        if not value and image_subjects[row] in pairs_with_task:
            raise data.make_error(
                row, f"{role} is blank, but not in this subject's other rows for the image."
            )


def require_one_eye(data: TextColumns, scanpath_rows: Sequence[np.ndarray], column_name: str) -> None:
    for rows in scanpath_rows:
        eyes = {cell[:1].upper(): cell for cell in map(data.columns["eye"].__getitem__, rows)}
        if "L" in eyes and "R" in eyes:
            raise data.make_error(
                rows[0],
                "this scanpath has rows for both eyes. Select one in gaze.toml, as in "
                f"where = {{ {column_name!r} = {eyes['R']!r} }}.",
            )


def reject_repeated_blocks(data: TextColumns, keys: Sequence[Hashable]) -> None:
    """Raise if rows come in blocks and a scanpath has two, because the second may be another viewing.

    Interleaved scanpaths, whose blocks average fewer than three rows, are accepted.
    """
    block_starts = [next(rows) for _, rows in itertools.groupby(range(len(keys)), keys.__getitem__)]
    first_rows: dict[Hashable, int] = {}
    for row in block_starts if len(keys) >= 3 * len(block_starts) else ():
        if (first_row := first_rows.setdefault(keys[row], row)) != row:
            raise data.make_error(
                row,
                f"this subject already viewed this image at line {data.lines[first_row]}. "
                f"{TRIAL_COLUMN_HINT}, and keep the rows of a scanpath together.",
            )


def count_previous_viewings(
    sessions: Sequence[Hashable],
    stimuli: Sequence[Hashable],
    fixation_indices: np.ndarray,
    has_position: np.ndarray,
) -> list[int]:
    """Return, per row, how many times its session showed its stimulus before.

    The count is 0 unless the fixation index runs through the entire session.
    """
    counts, indices = [0] * len(stimuli), fixation_indices.tolist()
    for session_rows in group_rows(sessions):
        rows = sorted(itertools.compress(session_rows, has_position[session_rows]), key=indices.__getitem__)
        pairs = {(stimuli[row], indices[row]) for row in rows}
        # A session-wide index is shared only by a fixation that spans a change of stimulus.
        if len(pairs) - len({index for _, index in pairs}) >= len({stimulus for stimulus, _ in pairs}):
            continue
        last_rows: dict[Hashable, int] = {}
        for previous_row, row in itertools.pairwise(rows[:1] + rows):
            last_row = last_rows.get(stimuli[row], row)
            counts[row] = counts[last_row] + (
                last_row != previous_row and indices[row] > indices[last_row] + 1
            )
            last_rows[stimuli[row]] = row
    return counts


def sort_by_index(
    data: TextColumns,
    rows: np.ndarray,
    fixation_indices: np.ndarray,
    points: np.ndarray,
    repeated_rows: RepeatedRows,
) -> np.ndarray:
    """Return one of `rows` per fixation index, in index order: the row with the longest duration.

    With `repeated_rows="mean"`, its position in `points` becomes the mean of the fixation's rows.
    """
    rows = rows[np.lexsort((points[rows, 2], fixation_indices[rows]))]
    has_same_index = fixation_indices[rows[1:]] == fixation_indices[rows[:-1]]
    conflicts = has_same_index & (points[rows[1:]] != points[rows[:-1]]).any(1)
    if conflicts.any() and repeated_rows == "equal":
        first_row, second_row = sorted(rows[conflicts.argmax() :][:2])
        raise data.make_error(
            second_row,
            f"fixation {fixation_indices[second_row]:g} has a different position or duration at line "
            f"{data.lines[first_row]}. {TRIAL_COLUMN_HINT}.",
        )
    last_rows = rows[np.append(~has_same_index, True)[: len(rows)]]
    if repeated_rows == "mean" and len(rows):
        starts = np.flatnonzero(np.append(True, ~has_same_index))
        counts = np.diff(starts, append=len(rows))
        points[last_rows, :2] = np.add.reduceat(points[rows, :2], starts) / counts[:, None]
    return last_rows


def sort_by_order(data: TextColumns, rows: np.ndarray, order: np.ndarray, column_name: str) -> np.ndarray:
    """Return `rows` unchanged if `order` never decreases, or sorted by `order` if it counts from 0 or 1."""
    values = order[rows]
    if not (decreases := np.diff(values) < 0).any():
        return rows
    if values.min() in (0, 1) and (np.diff(np.sort(values)) == 1).all():
        return rows[values.argsort()]
    raise data.make_error(
        rows[decreases.argmax() + 1],
        f"{column_name or 'the index'} decreases within a scanpath, so the rows may have been sorted. If "
        "that column is the fixation order, rename it to fixation_index; otherwise delete it. "
        f"{TRIAL_COLUMN_HINT}.",
    )


def reject_duplicate_rows(data: TextColumns, scanpath_rows: Sequence[np.ndarray], points: np.ndarray) -> None:
    """Raise if many consecutive rows have equal position and duration, which real fixations never do."""
    for rows in scanpath_rows:
        duplicates = rows[1:][(points[rows[1:]] == points[rows[:-1]]).all(1)]
        if len(duplicates) >= max(4, len(rows) / 2):
            raise data.make_error(
                duplicates[0],
                f"{len(duplicates):,} of this scanpath's {len(rows):,} fixations repeat the row above, as "
                "gaze samples do. Add a fixation_index column, or delete the repeated rows.",
            )
