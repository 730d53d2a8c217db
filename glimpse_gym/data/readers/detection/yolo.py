"""YOLO's text format: a file per image, with a line per object in fractions of the upright image."""

from pathlib import Path

import numpy as np

from glimpse_gym.data.readers import list_images, read_image_size, read_text
from glimpse_gym.data.readers.detection.labelled_images import (
    LabelledImage,
    build_labelled_image,
    load_labelled_images,
)
from glimpse_gym.data.readers.detection.yolo_config import YoloConfig, read_config
from glimpse_gym.data.readers.directories.names import find_path_split
from glimpse_gym.errors import GlimpseError
from glimpse_gym.progress import track_progress

IMAGE_DIRECTORY_NAMES = ("images", "jpegimages")
MAX_OVERSHOOT = 0.5  # a corner of an oriented box may be outside the image


def read_yolo_dataset(root: Path, config_file: Path) -> list[tuple[str, LabelledImage]]:
    """Return each image that has a label file with its split, which is "" if the data set gives none."""
    config = read_config(root, config_file)
    images = config.images or {"": list_images(root)}
    label_files = {
        image: label_file
        for files in images.values()
        for image in files
        if (label_file := _find_label_file(image))
    }
    if not label_files:
        raise GlimpseError(
            f"No image of {config_file} has a label file. Expected images/NAME.jpg with labels/NAME.txt, or "
            "NAME.txt beside NAME.jpg."
        )

    def read_images() -> list[LabelledImage]:
        return [
            _read_labelled_image(image, label_files[image], config)
            for image in track_progress(label_files, "Reading labels")
        ]

    sources = [config_file, *label_files, *label_files.values()]
    labelled = dict(zip(label_files, load_labelled_images("yolo", read_images, sources), strict=True))
    if not config.images:
        return list(zip(_infer_splits(root, list(labelled)), labelled.values(), strict=True))
    return [(split, labelled[file]) for split, files in images.items() for file in files if file in labelled]


def has_label_files(directory: Path) -> bool:
    return any(map(_find_label_file, list_images(directory)))


def _find_label_file(image: Path) -> Path | None:
    """Look under `labels/` in place of the last `images/` of the path, and then beside the image."""
    parts = image.with_suffix(".txt").parts
    depths = [depth for depth, name in enumerate(parts[:-1]) if name.lower() in IMAGE_DIRECTORY_NAMES]
    candidates = (
        Path(*parts[:depth], name, *parts[depth + 1 :])
        for depth in depths[-1:]
        for name in ("labels", "Labels")
    )
    return next(filter(Path.is_file, [*candidates, Path(*parts)]), None)


def _infer_splits(root: Path, images: list[Path]) -> list[str]:
    splits = [find_path_split(image.parent.relative_to(root)) for image in images]
    if all(splits):
        return splits
    if len(set(splits)) > 2:
        raise GlimpseError(f"{images[splits.index('')]} is outside the split directories. Move or remove it.")
    return [""] * len(images)  # a lone directory such as test_tubes/ is not a split


def _read_labelled_image(image: Path, label_file: Path, config: YoloConfig) -> LabelledImage:
    rows = [
        _parse_line(line, config, f"{label_file}, line {number}")
        for number, line in enumerate(read_text(label_file).splitlines(), 1)
        if line.strip()
    ]
    size = read_image_size(image)
    boxes = np.reshape([box for _, box in rows], (-1, 4)) * (size + size)
    return build_labelled_image(image, size, boxes, [name for name, _ in rows])


def _parse_line(line: str, config: YoloConfig, context: str) -> tuple[str, list[float]]:
    """Return the class, and the left, top, right and bottom of a box, a polygon or an oriented box."""
    try:
        index, *values = map(float, line.split())
    except ValueError:
        index, values = 0, []
    if config.has_keypoints or len(values) == 5:  # a fifth value is a detector's confidence
        values = values[:4]
    if len(values) < 4 or len(values) % 2:
        raise GlimpseError(
            f"{context}: expected a class index and then x, y, width and height, or the x and y of a "
            f"polygon's corners, separated by spaces, got {line[:80]!r}."
        )
    if not index.is_integer() or int(index) not in config.classes:
        raise GlimpseError(
            f"{context}: the class {index:g} is not among the {len(config.classes)} of {config.file}, which "
            "count from 0."
        )
    if not all(-MAX_OVERSHOOT <= value <= 1 + MAX_OVERSHOOT for value in values):
        raise GlimpseError(f"{context}: coordinates must be fractions of the image, got {line[:80]!r}.")
    xs, ys = values[::2], values[1::2]
    if len(values) == 4:
        x, y, width, height = values
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    return config.classes[int(index)], [min(xs), min(ys), max(xs), max(ys)]
