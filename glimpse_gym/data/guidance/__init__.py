"""Guidance maps: task-dependent attention on the 30x40 grid (Chen, Jiang and Zhao, 2021, section 3.1)."""

import inspect
import pkgutil
from collections.abc import Callable, Container, Sequence
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from glimpse_gym.data import GRID, GazeSet, Item, load_or_build, require_files
from glimpse_gym.data.frames import open_image, require_image_files
from glimpse_gym.data.readers import convert_to_8bit
from glimpse_gym.errors import GlimpseError, require_choice
from glimpse_gym.progress import track_progress

# `function(image, task)` returns a 2-D map of any size. A parameter named `target` gets the target image.
GuidanceFunction = Callable[..., ArrayLike]
Guidance = str | GuidanceFunction | None

GUIDANCE_FUNCTIONS = {
    "owlvit": "glimpse_gym.data.guidance.owlvit:detect_objects",
    "template": "glimpse_gym.data.guidance.template:match_template",
}
SOURCES = ("auto", "none", "dataset", "boxes", *GUIDANCE_FUNCTIONS)
MAP_SHAPE = GRID[::-1]

# All worlds on one split share its stacked maps.
_dataset_maps = WeakKeyDictionary[GazeSet, np.ndarray]()


def load_guidance_maps(
    gaze_set: GazeSet, guidance: Guidance, device: object = "cpu"
) -> tuple[np.ndarray, str]:
    """Return (items, 30, 40) float32 maps in [0, 1], and a description of their source for the results.

    `"auto"` means `"dataset"` if any item has a map, and otherwise `"none"`. A detector runs on `device`.
    """
    items = gaze_set.items
    if callable(guidance):
        name = getattr(guidance, "__name__", type(guidance).__name__)
        return _compute_maps(items, guidance, device), f"function {name}"
    source = "none" if guidance is None else guidance
    require_choice("guidance", source, SOURCES)
    if source == "auto":
        source = "dataset" if any(item.guidance is not None for item in items) else "none"
    if source == "none":
        return np.zeros((len(items), *MAP_SHAPE), np.float32), source
    if source == "dataset":
        require_files([item.guidance for item in items if isinstance(item.guidance, Path)], "guidance maps")
        if gaze_set not in _dataset_maps:
            _dataset_maps[gaze_set] = _stack_dataset_maps(items)
        return _dataset_maps[gaze_set], source
    if source == "boxes":
        if not any(item.needed.any() for item in items):
            raise GlimpseError("This data set has no boxes of task objects, so guidance cannot be 'boxes'.")
        return np.stack(
            [rasterise_boxes(item.boxes[item.needed], item.size) for item in items]
        ), "boxes (ground truth)"
    return _load_computed_maps(items, source, device), source


def guidance_map(
    image: Image.Image,
    task: str,
    guidance: Guidance,
    target: Image.Image | None = None,
    device: object = "cpu",
) -> np.ndarray:
    """Return the (30, 40) float32 map in [0, 1] for one image, which need not belong to a data set."""
    if guidance is None or guidance == "none":
        return np.zeros(MAP_SHAPE, np.float32)
    if isinstance(guidance, str):
        require_choice("guidance for an image outside the data set", guidance, ("none", *GUIDANCE_FUNCTIONS))
    function = pkgutil.resolve_name(GUIDANCE_FUNCTIONS[guidance]) if isinstance(guidance, str) else guidance
    try:
        parameters: Container[str] = inspect.signature(function).parameters
    except ValueError:  # a compiled function has no signature
        parameters = ()
    keywords: dict[str, object] = {}
    if "target" in parameters:
        keywords["target"] = None if target is None else convert_to_8bit(target)
    if guidance == "owlvit":
        keywords["device"] = device
    return normalise_map(function(convert_to_8bit(image), task, **keywords), f"The guidance map for {task!r}")


def normalise_map(values: ArrayLike, source: str) -> np.ndarray:
    """Resize a 2-D map to 30x40 and scale its maximum to 1. An all-zero map stays zero.

    `source` names the map in error messages.
    """
    try:
        heatmap = np.asarray(values, np.float64)
    except (TypeError, ValueError, RuntimeError) as error:
        raise GlimpseError(f"{source} is not an array of numbers: {error}") from None
    heatmap = heatmap.squeeze() if heatmap.ndim > 2 else heatmap
    if heatmap.ndim != 2 or not heatmap.size:
        raise GlimpseError(f"{source} has shape {heatmap.shape}, expected (rows, columns).")
    if not (np.isfinite(heatmap).all() and heatmap.min() >= 0):
        raise GlimpseError(
            f"{source} must be finite and non-negative, got {heatmap.min():g} to {heatmap.max():g}."
        )
    heatmap = (heatmap / (heatmap.max() or 1)).astype(np.float32)
    if heatmap.shape != MAP_SHAPE:
        heatmap = np.array(Image.fromarray(heatmap).resize(GRID, Image.Resampling.BILINEAR))
    return heatmap / (heatmap.max() or np.float32(1))


def compute_cell_coverage(boxes: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    """Return (boxes, 30, 40): the fraction of each cell inside each box (left, top, right, bottom)."""
    corners = boxes.reshape(-1, 2, 2) * GRID / size
    x_coverage, y_coverage = (
        (corners[:, 1, axis, None] - np.arange(cell_count)).clip(0, 1)
        - (corners[:, 0, axis, None] - np.arange(cell_count)).clip(0, 1)
        for axis, cell_count in enumerate(GRID)
    )
    return y_coverage.clip(0)[:, :, None] * x_coverage.clip(0)[:, None]


def rasterise_boxes(boxes: np.ndarray, size: tuple[float, float]) -> np.ndarray:
    return normalise_map(compute_cell_coverage(boxes, size).max(0, initial=0), "A map of boxes")


def _stack_dataset_maps(items: Sequence[Item]) -> np.ndarray:
    # Fast path: maps that are already normalised can be validated in one pass.
    if all(isinstance(item.guidance, np.ndarray) and item.guidance.shape == MAP_SHAPE for item in items):
        maps = np.array([item.guidance for item in items], np.float32)
        if (maps.max((1, 2)) == 1).all() and maps.min() >= 0:
            return maps
    return np.stack([_load_item_map(item) for item in items])


def _load_item_map(item: Item) -> np.ndarray:
    if item.guidance is None:
        raise GlimpseError(
            f"The data set has no guidance map for {item.name}. "
            f"Set guidance to none, boxes, {', '.join(GUIDANCE_FUNCTIONS)} or a function."
        )
    if not isinstance(item.guidance, Path):
        return normalise_map(item.guidance, f"The guidance map of {item.name}")
    try:
        values = np.load(item.guidance, allow_pickle=False)
    except OSError, ValueError, EOFError:
        raise GlimpseError(f"{item.guidance} is not a valid .npy file of numbers.") from None
    return normalise_map(values, str(item.guidance))


def _compute_maps(items: Sequence[Item], guidance: Guidance, device: object) -> np.ndarray:
    require_image_files(item.picture for item in items)
    return np.array(
        [
            guidance_map(
                open_image(item.picture),
                item.task,
                guidance,
                target=None if item.target is None else open_image(item.target),
                device=device,
            )
            for item in track_progress(items, "Computing guidance")
        ]
    )


def _load_computed_maps(items: Sequence[Item], source: str, device: object) -> np.ndarray:
    """Return the maps of a built-in guidance function, cached until its module or an item changes."""
    if not all(item.task for item in items):
        raise GlimpseError(f"guidance={source!r} needs a question or a target, but this data set has none.")
    module_source = inspect.getsource(pkgutil.resolve_name(f"{__name__}.{source}"))
    arrays = load_or_build(
        source,
        lambda _: {"maps": _compute_maps(items, source, device)},
        sources=require_image_files(image for item in items for image in (item.picture, item.target)),
        settings=[module_source, *(repr((item.picture, item.task, item.target)) for item in items)],
    )
    return np.array(arrays["maps"])
