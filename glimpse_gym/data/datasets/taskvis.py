"""TaskVis: gaze while answering questions about charts, with correct and incorrect trials."""

import csv
import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from glimpse_gym.data import (
    CUSTOM_SPLITS,
    Dataset,
    GazeSet,
    Item,
    Trial,
    parse_numbers,
    require_files,
    select_split_names,
    validate_scanpath,
)
from glimpse_gym.data.datasets.sources import build_gaze_set, locate_dataset
from glimpse_gym.data.readers import get_fields, read_image_size, read_text
from glimpse_gym.errors import GlimpseError


def read_split(split: str, root: Path | None) -> GazeSet:
    """Read one item per chart and question. All questions about a chart are in one split."""
    directory = locate_dataset(
        "TaskVis",
        root,
        lambda path: (path / "tasks.txt").is_file() and (path / "fixations").is_dir(),
        "Expected tasks.txt, tasktypes.txt, answers.txt, fixations/, labels/, images/ with the 30 charts, "
        "and images.txt with their file names (Polatsek et al., doi:10.1016/j.cag.2018.01.010).",
    )
    file_names = dict(_read_tsv_columns(directory / "images.txt", "imageID", "filename"))
    questions = _read_tsv_columns(directory / "tasks.txt", "imageID", "task", "question")
    if unlisted := [chart for chart, _, _ in questions if chart not in file_names]:
        raise GlimpseError(f"{directory / 'images.txt'} has no file name for chart {unlisted[0]}.")
    selected_names = select_split_names(split, file_names.values())
    images = {
        chart: directory / "images" / name for chart, name in file_names.items() if name in selected_names
    }
    require_files(list(images.values()), "images")

    outcomes = {user: row for user, *row in _read_tsv_columns(directory / "answers.txt", "user", *images)}
    trials = defaultdict(list)
    for user, *task_letters in _read_tsv_columns(directory / "tasktypes.txt", "user", *images):
        (user_outcomes,) = get_fields(outcomes, str(directory / "answers.txt"), user)
        for chart, letter, outcome in zip(images, task_letters, user_outcomes, strict=True):
            if (file := directory / "fixations" / f"rec_{user.lower()}_fix_{chart}.tsv").is_file():
                is_correct = {"1": True, "0": False}.get(outcome)
                trials[chart, letter].append(Trial(user, _read_scanpath(file), is_correct))

    items = []
    for chart, letter, question in questions:
        if trials[chart, letter]:
            boxes, box_letters = _read_regions(directory / "labels" / images[chart].stem)
            items.append(
                Item(
                    images[chart].name,
                    images[chart],
                    read_image_size(images[chart]),
                    tuple(trials[chart, letter]),
                    question,
                    boxes=boxes,
                    needed=np.array([box_letter == letter.lower() for box_letter in box_letters], bool),
                )
            )
    return build_gaze_set(items)


def _read_tsv_columns(path: Path, *names: str) -> list[list[str]]:
    rows = csv.DictReader(read_text(path).splitlines(), delimiter="\t", quoting=csv.QUOTE_NONE, restval="")
    return [[cell.strip() for cell in get_fields(row, str(path), *names)] for row in rows]


def _read_scanpath(path: Path) -> np.ndarray:
    """Read a trial. A duration is the time until the next row, including rows that have no position."""
    rows = [line.split("\t") for line in read_text(path).splitlines()[1:] if line.strip()]
    if not rows or rows[-1][0] != "Duration":
        raise GlimpseError(f"{path} must end with a line that starts with Duration.")
    values = []
    try:
        for time, _, x, y in rows[:-1]:
            values.append((float(x or "nan"), float(y or "nan"), float(time)))
        end_time = float(rows[-1][1])
    except ValueError, IndexError:
        raise GlimpseError(
            f"{path}, line {len(values) + 2}: expected a time, an index, x and y, "
            f"got {rows[len(values)][:5]}."
        ) from None
    points = np.array(values).reshape(-1, 3)
    points[:, 2] = np.diff(points[:, 2], append=end_time)
    return validate_scanpath(points[~np.isnan(points[:, :2]).any(1)], str(path))


def _read_regions(path: Path) -> tuple[np.ndarray, list[str]]:
    """Return the bounding boxes (regions, 4) of a chart's polygons, and the task letter of each."""
    polygons = defaultdict(list)
    for line, text in enumerate(read_text(path).splitlines() if path.is_file() else (), 1):
        if text.strip():
            cells = re.split(r"\s*,\s*", text.strip())
            vertex = parse_numbers(cells[2:], 2, f"{path}, line {line}, after the region's number and name,")
            polygons[cells[0], cells[1][:1]].append(vertex)
    boxes = [np.concatenate([np.min(vertices, 0), np.max(vertices, 0)]) for vertices in polygons.values()]
    return np.array(boxes).reshape(-1, 4), [letter for _, letter in polygons]


TASKVIS = Dataset(
    "taskvis",
    read_split,
    CUSTOM_SPLITS,
    defaults={"glimpses": 64},
    summary="90 questions about 30 charts, each answered by about 15 people",
    credit="P. Polatsek, M. Waldner, I. Viola, P. Kapec and W. Benesova, Computers & Graphics, 2018",
    terms="No licence is named; the authors ask for a citation, and the charts are their publishers'",
)
