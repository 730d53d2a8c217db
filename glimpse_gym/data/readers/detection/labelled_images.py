"""`LabelledImage`, which every detection format is read into, and its cache."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np

from glimpse_gym.data import load_or_build


@dataclass(frozen=True, eq=False)
class LabelledImage:
    path: Path
    size: tuple[int, int]
    """(width, height) after EXIF rotation."""
    boxes: np.ndarray
    """(objects, 4) float64: left, top, right and bottom in pixels, inside the image."""
    classes: tuple[str, ...]
    """The class of each box."""
    is_crowd: np.ndarray
    """(objects,) bool: whether a box may contain several objects of its class."""


def build_labelled_image(
    path: Path,
    size: tuple[int, int],
    boxes: np.ndarray,
    classes: Sequence[str],
    is_crowd: Sequence[bool] | None = None,
) -> LabelledImage:
    """Clip `boxes` to the image, and keep one of each set of identical annotations."""
    corners = map(tuple, boxes.clip(0, np.tile(size, 2)).tolist())
    rows = list(dict.fromkeys(zip(corners, classes, is_crowd or [False] * len(boxes), strict=True)))
    return LabelledImage(
        path,
        size,
        np.array([row[0] for row in rows], np.float64).reshape(-1, 4),
        tuple(row[1] for row in rows),
        np.array([row[2] for row in rows], bool),
    )


def load_labelled_images(
    cache_name: str, read: Callable[[], list[LabelledImage]], sources: Iterable[Path], settings: object = None
) -> list[LabelledImage]:
    """Return `read()`, from the cache unless `sources` or `settings` have changed."""
    arrays = load_or_build(cache_name, lambda _: _pack_images(read()), sources=sources, settings=settings)
    boxes, is_crowd = np.array(arrays["boxes"]), np.array(arrays["is_crowd"])
    classes = tuple(arrays["class_names"].astype(object)[arrays["labels"]])
    return [
        LabelledImage(Path(path), (width, height), boxes[start:end], classes[start:end], is_crowd[start:end])
        for path, (width, height), (start, end) in zip(
            arrays["paths"].tolist(),
            arrays["sizes"].tolist(),
            pairwise(arrays["offsets"].tolist()),
            strict=True,
        )
    ]


def _pack_images(images: list[LabelledImage]) -> dict[str, np.ndarray]:
    classes = [name for image in images for name in image.classes]
    labels = {name: index for index, name in enumerate(dict.fromkeys(classes))}
    return {
        "paths": np.array([str(image.path) for image in images], str),
        "sizes": np.array([image.size for image in images], np.int64),
        "offsets": np.cumsum([0, *(len(image.boxes) for image in images)]),
        "boxes": np.concatenate([np.zeros((0, 4)), *(image.boxes for image in images)]),
        "is_crowd": np.concatenate([np.zeros(0, bool), *(image.is_crowd for image in images)]),
        "labels": np.array([labels[name] for name in classes], np.int32),
        "class_names": np.array(list(labels), str),
    }
