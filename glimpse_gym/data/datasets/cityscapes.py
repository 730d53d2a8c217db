"""Cityscapes with its fine labels, and the settings that it shares with BDD100K."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from glimpse_gym.data import VOID, Dataset, Scenes
from glimpse_gym.data.datasets.sources import locate_dataset
from glimpse_gym.data.readers import (
    SegmentationSample,
    list_images,
    pair_images_with_masks,
    parse_drive_segment,
    read_segmentation_samples,
)

DEFAULT_SIZE = (640, 320)
FRAME_RATE = 17
# The label ids that are scored, in the order of their train ids.
CLASS_NAME_BY_MASK_ID = {
    **{7: "road", 8: "sidewalk", 11: "building", 12: "wall", 13: "fence", 17: "pole", 19: "traffic light"},
    **{20: "traffic sign", 21: "vegetation", 22: "terrain", 23: "sky", 24: "person", 25: "rider", 26: "car"},
    **{27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
CLASSES = tuple(CLASS_NAME_BY_MASK_ID.values())
CLASS_BY_MASK_ID = dict.fromkeys([*range(34), VOID], VOID) | {
    mask_id: index for index, mask_id in enumerate(CLASS_NAME_BY_MASK_ID)
}

ListSamples = Callable[[str, Path | None], list[SegmentationSample]]


def _list_official_samples(official_split: str, root: Path | None) -> list[SegmentationSample]:
    directory = locate_dataset(
        "Cityscapes",
        root,
        lambda path: (path / "leftImg8bit").is_dir() and (path / "gtFine").is_dir(),
        "Register at https://www.cityscapes-dataset.com, and extract its images and fine labels into one "
        "directory, as leftImg8bit/<split>/<city>/*_leftImg8bit.png and "
        "gtFine/<split>/<city>/*_labelIds.png.",
    )
    # A name is <city>_<sequence>_<frame>. Some sequences have one frame, and others hundreds.
    names = {
        image: image.stem.removesuffix("_leftImg8bit")
        for image in list_images(directory / "leftImg8bit" / official_split)
    }
    mask_directory = directory / "gtFine" / official_split
    return pair_images_with_masks(
        names,
        lambda image: mask_directory / image.parent.name / f"{names[image]}_gtFine_labelIds.png",
        CLASS_BY_MASK_ID,
        lambda image: parse_drive_segment(names[image], FRAME_RATE),
    )


def select_samples(
    list_official_samples: ListSamples, split: str, root: Path | None
) -> list[SegmentationSample]:
    """Return the samples of `split`, taken from the official splits `train` and `val`.

    The test labels are withheld, so `val` is for evaluation and the last tenth of `train` for tuning.
    """
    if split == "validation":
        return list_official_samples("val", root)
    samples = list_official_samples("train", root)
    train_count = len(samples) - len(samples) // 10
    return samples[:train_count] if split == "train" else samples[train_count:]


def make_driving_dataset(
    name: str, list_samples: ListSamples, summary: str, credit: str, terms: str
) -> Dataset:
    """Return a data set with the classes of Cityscapes and the settings of Rangrej and Clark."""
    return Dataset(
        name,
        partial(_read_split, name, list_samples),
        splits=("train", "tuning", "validation"),
        evaluation_split="validation",
        defaults={"glimpse_size": 160, "glimpses": 6},
        summary=summary,
        credit=credit,
        terms=terms,
        resizable=True,
    )


def _read_split(
    name: str, list_samples: ListSamples, split: str, root: Path | None, size: tuple[int, int] = DEFAULT_SIZE
) -> Scenes:
    return read_segmentation_samples(f"{name}-{split}", list_samples(split, root), size, CLASSES)


list_samples = partial(select_samples, _list_official_samples)
CITYSCAPES = make_driving_dataset(
    "cityscapes",
    list_samples,
    summary="320x640 frames of drives through European cities, with 19 classes",
    credit="M. Cordts, M. Omran, S. Ramos, T. Rehfeld, M. Enzweiler, R. Benenson, U. Franke, S. Roth and "
    "B. Schiele, CVPR 2016",
    terms="Needs registration; may not be redistributed",
)
