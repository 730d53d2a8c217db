"""The class names and the splits of a YOLO data set: https://docs.ultralytics.com/datasets/detect/"""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from glimpse_gym.data import SPLIT_ALIASES
from glimpse_gym.data.readers import SUFFIXES, is_hidden, list_images, read_text
from glimpse_gym.data.readers.directories.names import find_path_split
from glimpse_gym.errors import GlimpseError
from glimpse_gym.progress import console

YAML_SUFFIXES = (".yaml", ".yml")
NAME_FILES = ("classes.txt", "*.names", "_darknet.labels", "classes.labels", "labels.txt")


@dataclass(frozen=True)
class YoloConfig:
    file: Path
    """The file that names the classes."""
    classes: dict[int, str]
    images: dict[str, list[Path]]
    """The images of each split. It is empty if only their directories can give the splits."""
    has_keypoints: bool = False


def find_config_file(directory: Path) -> Path | None:
    """Return the YAML file with `names` in `directory`, or else a list of classes up to two levels below."""
    yaml_files = [
        file
        for file in sorted(directory.iterdir())
        if file.suffix.lower() in YAML_SUFFIXES and not is_hidden(file.name) and file.is_file()
    ]
    files = [file for file in yaml_files if file.stem.lower() in ("data", "dataset")] or [
        file for file in yaml_files if b"names" in file.read_bytes()
    ]
    if len(files) > 1:
        raise GlimpseError(
            f"{directory} has several YAML files: {', '.join(file.name for file in files)}. Pass one of them "
            "as the data set."
        )
    return next(iter(files), None) or next(_list_name_files(directory), None)


def read_config(root: Path, file: Path) -> YoloConfig:
    if file.suffix.lower() not in YAML_SUFFIXES:
        return _read_name_files(root, file)
    try:
        # This loader keeps every scalar as text, so that a class such as `no` or `007` keeps its name.
        document = yaml.load(read_text(file), yaml.BaseLoader)
    except yaml.YAMLError as error:
        raise GlimpseError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from None
    if not isinstance(document, dict):
        raise GlimpseError(f"{file} must be a YAML mapping with names, train and val.")
    base = PureWindowsPath(_get_text(document.get("path")))
    images: dict[str, list[Path]] = {}
    for key in sorted(document.keys() & SPLIT_ALIASES.keys()):
        entries = document[key] if isinstance(document[key], list) else [document[key]]
        for entry in filter(None, map(_get_text, entries)):
            if path := _resolve_path(root, base, entry):
                images.setdefault(SPLIT_ALIASES[key], []).extend(_list_entry_images(root, path))
            elif SPLIT_ALIASES[key] == "train":
                raise GlimpseError(f"{file}: {key} is {entry}, which is not in {root}.")
            else:  # Roboflow lists all three splits, even if the export lacks some
                console.print(f"Skipped {key} of {file}, because {entry} does not exist.")
    return YoloConfig(file, _parse_names(document, file), images, "kpt_shape" in document)


def _list_name_files(directory: Path) -> Iterator[Path]:
    for name in NAME_FILES:
        for prefix in ("", "*/", "*/*/"):
            for file in sorted(directory.glob(prefix + name)):
                if not any(map(is_hidden, file.relative_to(directory).parts)):
                    yield file


def _read_name_files(root: Path, file: Path) -> YoloConfig:
    """Read Darknet's layout: a class per line of `file`, and optionally lists such as `train.txt`."""
    names = _read_names(file)
    for other in _list_name_files(root):
        if other.name == file.name and _read_names(other) != names:
            raise GlimpseError(f"{file} and {other} list different classes. Keep one list for all splits.")
    images = {
        split: _list_entry_images(root, path)
        for name, split in SPLIT_ALIASES.items()
        if (path := root / f"{name}.txt").is_file()
        and not any(path.with_suffix(suffix).exists() for suffix in SUFFIXES)  # or it is that image's labels
    }
    return YoloConfig(file, {index: name for index, name in enumerate(names) if name}, images)


def _read_names(file: Path) -> list[str]:
    return [line.strip() for line in read_text(file).rstrip().splitlines()]


def _get_text(value: object) -> str:
    return value if isinstance(value, str) and value not in ("null", "~") else ""


def _parse_names(document: dict[str, Any], file: Path) -> dict[int, str]:
    names = document.get("names")
    if isinstance(names, list):
        names = {str(index): name for index, name in enumerate(names)}
    if not (
        isinstance(names, dict)
        and all(key.isdecimal() and isinstance(name, str) and name.strip() for key, name in names.items())
    ):
        raise GlimpseError(
            f"{file}: names must be a list of classes, or map indices to classes, got {names!r:.80}."
        )
    if (count := _get_text(document.get("nc"))) and count != str(len(names)):
        raise GlimpseError(f"{file}: nc is {count}, but names has {len(names)} classes.")
    return {int(key): name.strip() for key, name in names.items()}


def _resolve_path(root: Path, base: PureWindowsPath, entry: str) -> Path | None:
    """Return the existing path for `entry`, which is relative to `base` and may be from another machine."""
    path = base / entry  # a Windows path accepts both separators
    split, parts = find_path_split(PureWindowsPath(entry)), path.parts[bool(path.anchor) :]
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    local_paths = [
        root / tail
        for tail in tails
        if ".." not in tail.parts and (not split or find_path_split(tail) == split)
    ]
    # Roboflow writes ../train/images for a directory that is beside the file.
    literal_path = root / path.as_posix()
    candidates = [*local_paths, literal_path] if entry.startswith("../") else [literal_path, *local_paths]
    return next((Path(os.path.normpath(path)) for path in candidates if path.exists()), None)


def _list_entry_images(root: Path, path: Path) -> list[Path]:
    """Return the images in the directory `path`, or those that the text file `path` lists."""
    if path.is_dir():
        return list_images(path)
    images = []
    for number, line in enumerate(map(str.strip, read_text(path).splitlines()), 1):
        if not line:
            continue
        image = _resolve_path(path.parent, PureWindowsPath(), line) or _resolve_path(
            root, PureWindowsPath(), line
        )
        if image is None:
            raise GlimpseError(f"{path}, line {number}: there is no image {line[:200]!r} in {root}.")
        images.append(image)
    return images
