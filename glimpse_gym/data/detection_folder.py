"""A user's detection set, in COCO's or YOLO's format, as search tasks."""

import os
import re
from functools import partial
from pathlib import Path

import numpy as np

from glimpse_gym.data import (
    SPLITS,
    Dataset,
    GazeSet,
    assign_ids,
    find_linked_scenes,
    gaze_folder,
    hold_out_missing_split,
    select_split_names,
)
from glimpse_gym.data.readers import compute_image_keys, get_normalised_parts, list_images
from glimpse_gym.data.readers.detection.coco import is_coco_file, list_coco_files, read_coco_files
from glimpse_gym.data.readers.detection.labelled_images import LabelledImage
from glimpse_gym.data.readers.detection.yolo import has_label_files, read_yolo_dataset
from glimpse_gym.data.readers.detection.yolo_config import YAML_SUFFIXES, find_config_file
from glimpse_gym.data.readers.directories.names import MASK_WORDS, resolve_held_out
from glimpse_gym.data.search_tasks import SEARCH_DEFAULTS, build_search_items, find_targets
from glimpse_gym.errors import GlimpseError

# Roboflow names the augmented copies of `a.jpg` as `a_jpg.rf.<hash>.jpg`.
_ROBOFLOW_COPY = re.compile(r"^.*?([^/]+)\.rf\.\w+\.\w+$")


def from_folder(directory: str | Path) -> Dataset:
    """Return the search tasks of a detection set, or else the data set of a gaze directory.

    `directory` may also be a COCO file or a YOLO data set's YAML file.
    """
    path = Path(directory).expanduser().absolute()
    if gaze_folder.is_gaze_directory(path):
        return gaze_folder.from_folder(path)
    root = _find_root(path)
    if (labelled := _read_labelled_images(path, root)) is None:
        return gaze_folder.read_as_fallback(
            path,
            f"Found no detection set in {path}. Expected a COCO file with images, annotations and "
            "categories, or YOLO's labels with a data.yaml or a classes.txt.",
        )
    images: dict[str, LabelledImage] = {}
    user_splits: dict[str, set[str]] = {}
    split_names = resolve_held_out([split for split, _ in labelled])
    for split, (_, image) in zip(split_names, labelled, strict=True):
        if find_targets(image):
            name = "/".join(get_normalised_parts(Path(os.path.relpath(image.path, root))))
            images[name] = image
            user_splits.setdefault(name, set()).add(split or "train")
    if not images:
        raise GlimpseError(
            f"{path} has no search task: no labelled image has exactly one object of some class."
        )
    images = dict(sorted(images.items()))
    keys = assign_ids(compute_image_keys({name: image.path for name, image in images.items()}).values())
    groups = _group_images(list(images), keys)
    splits = _assign_splits(user_splits, dict(zip(images, keys.tolist(), strict=True)), groups)
    names = tuple(split for split in gaze_folder.SPLIT_ORDER if split in {*splits.values(), "all"})
    return Dataset(
        str(path),
        partial(_read_split, images, splits, groups),
        names,
        evaluation_split=next(split for split in ("test", "validation", "all") if split in names),
        defaults=SEARCH_DEFAULTS,
        summary="A detection set",
        evidence_scale=1.0,
    )


def is_detection_source(path: Path) -> bool:
    """Return whether `path` is a COCO or YAML file, or a directory with a detection set."""
    if path.is_dir():
        # A classification set may have a list of classes too, but it has no label file per image.
        return bool(list_coco_files(path) or (has_label_files(path) and find_config_file(path)))
    return path.suffix.lower() in YAML_SUFFIXES or is_coco_file(path)


def _find_root(path: Path) -> Path:
    """Return the directory that contains the images of the file or directory `path`."""
    directory = path if path.is_dir() else path.parent
    is_nested = directory.name.lower().removesuffix("s") in MASK_WORDS and not list_images(directory)
    return directory.parent if is_nested else directory


def _read_labelled_images(path: Path, root: Path) -> list[tuple[str, LabelledImage]] | None:
    if path.is_dir():
        if coco_files := list_coco_files(path):
            return read_coco_files(root, coco_files)
        config_file = find_config_file(path)
        return None if config_file is None else read_yolo_dataset(root, config_file)
    if path.suffix.lower() == ".json":
        return read_coco_files(root, [path])
    if path.suffix.lower() in YAML_SUFFIXES:
        return read_yolo_dataset(root, path)
    raise GlimpseError(f"Expected a directory, a COCO .json file or a YOLO .yaml file, got {path}.")


def _group_images(names: list[str], keys: np.ndarray) -> dict[str, str]:
    """Map each name to a group, which holds an image, its duplicates and its augmented copies."""
    originals = [_ROBOFLOW_COPY.sub(r"\1", name) for name in names]
    group_ids = find_linked_scenes(keys, assign_ids(originals)).tolist()
    group_names: dict[int, str] = {}
    return {
        name: group_names.setdefault(group_id, original)
        for name, original, group_id in zip(names, originals, group_ids, strict=True)
    }


def _assign_splits(
    user_splits: dict[str, set[str]], keys: dict[str, int], groups: dict[str, str]
) -> dict[str, str]:
    """Return each image's split. One with a duplicate in a later split of the user's is only in `all`."""
    last_splits = {keys[name]: split for split in SPLITS for name in keys if split in user_splits[name]}
    splits = {
        name: last_splits[key] if last_splits[key] in user_splits[name] else "all"
        for name, key in keys.items()
    }
    train_groups = {groups[name] for name, split in splits.items() if split == "train"}
    has_train = any("train" in names for names in user_splits.values())
    # Many YOLO files give the same directory for train and val, which leaves no training image.
    if has_train and (not train_groups or set(splits.values()) == {"train"}):
        by_group = {group: split for split in SPLITS for group in select_split_names(split, groups.values())}
        return {name: by_group[group] for name, group in groups.items()}
    held_out = hold_out_missing_split(set(splits.values()), train_groups)
    return {
        name: held_out.get(groups[name], split) if split == "train" else split
        for name, split in splits.items()
    }


def _read_split(
    images: dict[str, LabelledImage],
    splits: dict[str, str],
    groups: dict[str, str],
    split: str,
    root: Path | None,
) -> GazeSet:
    return GazeSet(
        tuple(
            item
            for name, image in images.items()
            if split in ("all", splits[name])
            for item in build_search_items(image, name, groups[name])
        )
    )
