"""Read a model's scanpaths from a table, a pandas frame or JSON."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from glimpse_gym.data import GazeSet, Item, require_scanpaths_in_ms
from glimpse_gym.data.readers.gaze.fixations import FixationReader, Recording
from glimpse_gym.data.readers.gaze.image_names import ImageNameIndex, normalise_name
from glimpse_gym.data.readers.gaze.positions import (
    MIN_SAMPLE_SIZE,
    Size,
    compute_outside_fraction,
    concatenate_positions,
    implies_larger_frame,
    normalise_positions,
    reject_normalised_positions,
)
from glimpse_gym.data.readers.gaze.records import load_scanpath_records, parse_predictions
from glimpse_gym.data.readers.tables.records import RECORD_SUFFIXES
from glimpse_gym.data.readers.tables.sources import read_sources, wrap_frame
from glimpse_gym.data.sizes import parse_size
from glimpse_gym.errors import GlimpseError

# The input sizes of published models, which an error message may suggest.
COMMON_FRAMES = (
    (224, 224),
    (256, 192),
    (256, 256),
    (320, 240),
    (512, 320),
    (512, 384),
    (512, 512),
    (640, 480),
)
BINARY_FORMATS = {
    **dict.fromkeys(
        (".pkl", ".pickle", ".pt", ".pth"), "a pickle, and pickles are not read because they can run code"
    ),
    **dict.fromkeys((".npy", ".npz", ".mat"), "a file of arrays, which is not read"),
}


def read_predictions(
    source: Any,
    gaze_set: GazeSet,
    load_other_items: Callable[[], Iterable[Item]] = tuple,
    frame: Size | str | None = None,
) -> list[list[Recording]]:
    """Return the predicted scanpaths of each item of `gaze_set`, in the item's pixels.

    Every item needs at least one, so that the model and the observers are scored on the same items.

    Args:
        source: A file path or a pandas frame. If it has no durations, they are 0.
        gaze_set: The split that is predicted.
        load_other_items: Returns the items of the other splits, whose predictions are skipped.
        frame: The (width, height) or "WxH" that every image was resized to for the model. "picture"
            declares that positions are in image pixels, and disables the check of their range.
    """
    frame_size = parse_size(frame)
    if frame_size is None and frame is not None and str(frame) != "picture":
        raise GlimpseError(
            f'frame must be a width and a height, such as 512x384, or "picture", got {frame!r}.'
        )
    source_name, recordings = _read_recordings(source, {item.name: item.size for item in gaze_set.items})
    item_indices = list(map(_ItemIndex(gaze_set.items).find_items, recordings))
    samples: list[list[Recording]] = [[] for _ in gaze_set.items]
    for recording, indices in zip(recordings, item_indices, strict=True):
        for index in indices:
            samples[index].append(
                _rescale_recording(recording, frame_size or recording.frame, gaze_set.items[index].size)
            )
    unmatched = [
        recording for recording, indices in zip(recordings, item_indices, strict=True) if not indices
    ]
    other_index = _ItemIndex(load_other_items() if unmatched else ())
    if unknown := next((recording for recording in unmatched if not other_index.find_items(recording)), None):
        raise GlimpseError(
            f"{unknown.context}: the data set has no {_describe_item(unknown.image, unknown.task)}."
        )
    if missing := [item for item, group in zip(gaze_set.items, samples, strict=True) if not group]:
        raise GlimpseError(
            f"{source_name} has no scanpath for {len(missing)} of the split's {len(gaze_set)} items, such as "
            f"the {_describe_item(missing[0].name, missing[0].task)}. "
            "An empty prediction is a row with blank x, y and duration, or a record with empty lists."
        )
    _validate_durations(
        source_name, [sample for group in samples for sample in group if len(sample.scanpath)]
    )
    _validate_frame(source_name, gaze_set, samples, frame_size, check_range=frame != "picture")
    return samples


def for_outcome(samples: list[list[Recording]], outcome: str) -> list[list[np.ndarray]]:
    """Return each item's scanpaths for `outcome`. A sample with no `correct` value matches any outcome."""
    return [
        [sample.scanpath for sample in group if outcome == "any" or sample.correct in ("", outcome)]
        for group in samples
    ]


class _ItemIndex:
    """Maps a recording to the indices of its items. An image with one task needs no question or target."""

    def __init__(self, items: Iterable[Item]) -> None:
        self._indices: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
        for index, item in enumerate(items):
            self._indices[item.name][normalise_name(item.task)].append(index)
        self._image_names = ImageNameIndex(self._indices)

    def find_items(self, recording: Recording) -> list[int]:
        if (image := self._image_names.resolve_name(recording.image, recording.context)) is None:
            return []
        indices_by_task, task = self._indices[image], normalise_name(recording.task)
        if not task and len(indices_by_task) > 1:
            raise GlimpseError(
                f"{recording.context}: {image} has {len(indices_by_task)} tasks. Specify one as question or "
                "target."
            )
        if task and any(indices_by_task):
            return indices_by_task.get(task, [])
        return next(iter(indices_by_task.values()))


def _describe_item(image: str, task: str) -> str:
    return f"image {image!r}" + (f" with the task {task!r}" if task else "")


def _read_recordings(source: Any, image_sizes: dict[str, Size]) -> tuple[str, list[Recording]]:
    """Return the name of `source` for error messages, and its scanpaths."""
    if isinstance(source, str | Path):
        suffix = Path(source).suffix.lower()
        if suffix in BINARY_FORMATS:
            raise GlimpseError(
                f"{source} is {BINARY_FORMATS[suffix]}. Save the predictions as JSON records with name and "
                "the lists X, Y and T, or as a table (CSV) with the columns image, sample, x, y and duration."
            )
        if suffix in RECORD_SUFFIXES and (records := load_scanpath_records(Path(source))):
            return str(source), parse_predictions(records, str(source))
        table_source, *other_sheets = read_sources(Path(source))
        if other_sheets:
            raise GlimpseError(
                f"{source} has {len(other_sheets) + 1} sheets, expected one with the predictions."
            )
    else:
        table_source = wrap_frame(source)
        if any(isinstance(cell, list | np.ndarray) for cell in source.head(1).get("X", ())):
            return table_source.name, parse_predictions(source.to_dict("records"), table_source.name)
    reader = FixationReader(image_sizes, image_sizes.__getitem__, is_prediction=True)
    return table_source.name, reader.read_recordings(
        *reader.open_table(table_source), default_image="", default_subject="the model"
    )


def _rescale_recording(recording: Recording, frame: Size | None, size: Size) -> Recording:
    return replace(recording, scanpath=recording.scanpath * (*size, 1) / (*frame, 1)) if frame else recording


def _validate_durations(source_name: str, samples: Sequence[Recording]) -> None:
    require_scanpaths_in_ms([sample.scanpath for sample in samples], source_name)
    # A scanpath of one fixation may legitimately have the duration 0.
    untimed = [sample for sample in samples if len(sample.scanpath) > 1 and not sample.scanpath[:, 2].any()]
    if untimed and any(sample.scanpath[:, 2].any() for sample in samples):
        raise GlimpseError(f"{untimed[0].context}: this scanpath has no durations, but other scanpaths do.")


def _validate_frame(
    source_name: str, gaze_set: GazeSet, samples: list[list[Recording]], frame: Size | None, check_range: bool
) -> None:
    """Raise for positions that were not scaled back to their image, which would be scored silently."""
    scanpaths = [sample.scanpath for group in samples for sample in group]
    reject_normalised_positions(source_name, scanpaths, "pass --frame 1x1")
    predicted = normalise_positions(
        scanpaths, [item.size for item, group in zip(gaze_set.items, samples, strict=True) for _ in group]
    )
    observed = normalise_positions(
        [trial.scanpath for item in gaze_set.items for trial in item.trials],
        [item.size for item in gaze_set.items for _ in item.trials],
    )
    is_too_large = compute_outside_fraction(predicted) > 0.5 or (
        implies_larger_frame(predicted) and not implies_larger_frame(observed)
    )
    if check_range and (is_too_large or _implies_smaller_frame(predicted, observed)):
        maxima = (predicted * frame if frame else concatenate_positions(scanpaths)).max(0)
        frame_hints = (
            f", as in a {width}x{height} frame"
            for width, height in COMMON_FRAMES
            if 0.8 * width < maxima[0] <= width and 0.8 * height < maxima[1] <= height
        )
        raise GlimpseError(
            f"{source_name}: the positions {'exceed' if is_too_large else 'fill only the top left of'} "
            f"{'the specified frame' if frame else 'the images'}. x and y reach {maxima[0]:.4g} and "
            f"{maxima[1]:.4g}{next(frame_hints, '')}. "
            "Pass the model's frame as --frame WxH, or --frame picture if the positions are image pixels."
        )


def _implies_smaller_frame(predicted: np.ndarray, observed: np.ndarray) -> bool:
    """Return whether `predicted` spreads from the top left and ends before many `observed` positions.

    Both are normalised positions. A model with a centre bias leaves similar margins at opposite edges, and a
    smaller frame does not.
    """
    if len(predicted) < MIN_SAMPLE_SIZE:
        return False
    low, high = np.quantile(predicted, [0.01, 0.99], axis=0)
    is_short = (low + high < 0.9 - 0.8 / np.sqrt(len(predicted))) & (high < 0.85) & (low < high / 2)
    is_significant = is_short.all() or (len(predicted) >= 100 and (is_short & (high < 0.7)).any())
    return bool(is_significant and (observed > high)[:, is_short].any(1).mean() > 0.1)
