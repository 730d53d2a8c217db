"""VisDrone2019-DET: photographs from drones, as `VisDrone2019-DET-<split>/{images,annotations}`."""

from functools import partial
from pathlib import Path

import numpy as np

from glimpse_gym.data import Dataset, GazeSet, require_files
from glimpse_gym.data.datasets.sources import locate_dataset
from glimpse_gym.data.readers import list_files, read_image_size, read_text
from glimpse_gym.data.readers.detection.labelled_images import (
    LabelledImage,
    build_labelled_image,
    load_labelled_images,
)
from glimpse_gym.data.search_tasks import SEARCH_DEFAULTS, build_search_items
from glimpse_gym.errors import GlimpseError
from glimpse_gym.progress import track_progress

DIRECTORIES = {
    "train": "VisDrone2019-DET-train",
    "validation": "VisDrone2019-DET-val",
    "test": "VisDrone2019-DET-test-dev",
}
IMAGE_COUNTS = {"train": 6471, "validation": 548, "test": 1610}
# The authors' evaluation excludes categories 0 (an ignored region) and 11 (others), whose score is 0.
CLASSES = dict(
    enumerate(
        (
            *("pedestrian", "people", "bicycle", "car", "van"),
            *("truck", "tricycle", "awning-tricycle", "bus", "motor"),
        ),
        start=1,
    )
)
COLUMNS = ("left", "top", "width", "height", "score", "category", "truncation", "occlusion")


def read_split(split: str, root: Path | None) -> GazeSet:
    """Read a split. `test` is the official `test-dev`."""
    directory = locate_dataset(
        "VisDrone",
        root,
        partial(_find_split_directory, split),
        f"Expected {DIRECTORIES[split]}/ with images/ and annotations/, from "
        "https://github.com/VisDrone/VisDrone-Dataset.",
    ).absolute()
    split_directory = _find_split_directory(split, directory) or directory
    annotations = list_files(split_directory / "annotations", (".txt",))
    files = [split_directory / "images" / f"{annotation.stem}.jpg" for annotation in annotations]
    require_files(files, "images")

    def read_images() -> list[LabelledImage]:
        pairs = list(zip(files, annotations, strict=True))
        return [_read_labelled_image(*pair) for pair in track_progress(pairs, "Reading annotations")]

    items = tuple(
        item
        for image in load_labelled_images("visdrone", read_images, [*annotations, *files])
        # A file's name starts with the number of its flight.
        for item in build_search_items(image, image.path.name, group=image.path.name.partition("_")[0])
    )
    return GazeSet(items, foreign="" if len(files) == IMAGE_COUNTS[split] else directory.name)


def _find_split_directory(split: str, directory: Path) -> Path | None:
    """Extracting an archive into a directory of its own name doubles that name."""
    name = DIRECTORIES[split]
    candidates = [directory / name, directory / name / name, *([directory] if directory.name == name else [])]
    return next((path for path in candidates if (path / "annotations").is_dir()), None)


def _read_labelled_image(image: Path, annotation: Path) -> LabelledImage:
    boxes, classes = [], []
    for number, line in enumerate(read_text(annotation).splitlines(), 1):
        if not line.strip():
            continue
        try:
            # The lines of a few files end with a comma.
            left, top, width, height, score, category, _, _ = map(int, line.rstrip(", \t").split(","))
        except ValueError:
            raise GlimpseError(
                f"{annotation}, line {number}: expected the integers {', '.join(COLUMNS)}, got {line[:80]!r}."
            ) from None
        if score and category in CLASSES:
            boxes.append((left, top, left + width, top + height))
            classes.append(CLASSES[category])
    return build_labelled_image(image, read_image_size(image), np.reshape(boxes, (-1, 4)), classes)


VISDRONE = Dataset(
    "visdrone",
    read_split,
    defaults=SEARCH_DEFAULTS,
    summary="10,665 searches for the only object of a class in photographs from drones, with no gaze",
    credit="P. Zhu, L. Wen, D. Du, X. Bian, H. Fan, Q. Hu and H. Ling, TPAMI 2021",
    terms="For research, with credit",
    evidence_scale=1.0,
)
