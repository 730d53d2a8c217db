"""Inference of each file's split and class from its parent directories and from tables of labels."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import combinations, compress
from pathlib import Path
from typing import NamedTuple

from glimpse_gym.data.paths import get_directory_name, get_suffix
from glimpse_gym.data.readers.directories.class_levels import (
    IMAGE_DIRECTORY_NAMES,
    Subpath,
    are_group_names,
    find_class_depth,
)
from glimpse_gym.data.readers.directories.label_tables import (
    LABEL_TABLE_SUFFIXES,
    LabelTables,
    TableEntry,
    read_label_tables,
)
from glimpse_gym.data.readers.directories.names import (
    IMAGE_WORDS,
    MASK_WORDS,
    ParsedName,
    parse_name,
    resolve_held_out,
)
from glimpse_gym.data.readers.listing import get_normalised_parts, list_files
from glimpse_gym.errors import GlimpseError

UNLABELLED_WORDS = {"pred", "predict", "prediction", "predictions", "unlabeled", "unlabelled"}

# For each directory that contains files, the components of its relative path that are not yet interpreted.
Subpaths = dict[Path, Subpath]


class Layout(NamedTuple):
    files: list[Path]
    splits: list[str]  # per file; `train` if neither the directories nor a table give splits
    labels: list[str]  # per file; empty if there are no classes
    classes: tuple[str, ...]
    notices: list[str]  # for the user, about files and tables that are not used


def read_layout(root: Path, suffixes: Sequence[str], labels: str = "") -> Layout:
    """Infer the split and the class of each file under `root`, excluding masks.

    Args:
        labels: The source of the classes: `none`, a level of directories counted from 1, or the name of a
            table's column. By default it is inferred.
    """
    paths = list_files(root, (*suffixes, *LABEL_TABLE_SUFFIXES))
    is_scene = [get_suffix(path) in suffixes for path in paths]
    files = _exclude_mask_files(list(compress(paths, is_scene)))
    if not files:
        raise GlimpseError(f"{root} has no file that ends in {', '.join(suffixes)}.")
    get_directory = cache(Path)  # a new `Path` for each file would be parsed again whenever it is hashed
    parents = {file: get_directory(get_directory_name(file)) for file in files}
    example_files = {parent: file for file, parent in parents.items()}  # for error messages
    subpaths = {parent: tuple(get_normalised_parts(parent.relative_to(root))) for parent in example_files}
    subpaths = _strip_common_prefix(_exclude_mask_directories(subpaths))
    directory_splits, subpaths = _infer_splits(root, subpaths, example_files)
    splits = {
        file: directory_splits[parent] for file, parent in parents.items() if parent in directory_splits
    }
    if labels == "none":
        return Layout(list(splits), list(splits.values()), [], (), [])

    subpaths = _strip_common_prefix(_strip_image_directories(subpaths, directory_splits))
    table_paths = [path for path, skip in zip(paths, is_scene, strict=True) if not skip and path.is_file()]
    file_labels, tables = _find_labels(
        root, splits, {file: subpaths[parents[file]] for file in splits}, table_paths, labels
    )
    if not file_labels:
        return Layout(list(splits), list(splits.values()), [], (), tables.notices)
    splits, notices = _exclude_unlabelled_splits(_apply_table_splits(splits, tables), file_labels, tables)
    classes = sorted({file_labels[file] for file in splits})
    if not any(subpaths.values()) and all(map(str.isdecimal, classes)):
        classes.sort(key=int)  # so that a table's integer labels are the class indices
    return Layout(
        list(splits), list(splits.values()), [file_labels[file] for file in splits], tuple(classes), notices
    )


def _find_labels(
    root: Path, splits: dict[Path, str], subpaths: dict[Path, Subpath], table_paths: list[Path], option: str
) -> tuple[dict[Path, str], LabelTables]:
    """Return the class of each file that has one. `subpaths` is per file, and `option` is `labels`."""
    if option.isdecimal():
        labels = _get_directory_labels(subpaths, int(option) - 1)
        if not labels:
            raise GlimpseError(f"labels is {option}, but {root} has no class directories at that level.")
        return labels, LabelTables()
    distinct_subpaths = set(subpaths.values())
    top_names = {subpath[0] for subpath in distinct_subpaths if subpath}
    has_class_directories = bool(top_names) and not option and not are_group_names(top_names)
    try:
        tables = read_label_tables(table_paths, splits, option)
    except GlimpseError:
        if not has_class_directories or () in distinct_subpaths:
            raise
        tables = LabelTables()  # the directories label every file
    table_labels = {file: entry.label for file, entry in tables.entries.items() if entry.label}
    if option and not table_labels:
        raise GlimpseError(f"labels is {option!r}, but no table of the files in {root} has that column.")
    if table_labels and not has_class_directories:
        return table_labels, tables
    depth = find_class_depth(root, distinct_subpaths)
    labels = _get_directory_labels(subpaths, depth)
    return _merge_labels(root, labels, table_labels, tables, depth), tables


def _get_directory_labels(subpaths: dict[Path, Subpath], depth: int) -> dict[Path, str]:
    return {file: subpath[depth] for file, subpath in subpaths.items() if 0 <= depth < len(subpath)}


def _merge_labels(
    root: Path, labels: dict[Path, str], table_labels: dict[Path, str], tables: LabelTables, depth: int
) -> dict[Path, str]:
    """Extend the directories' `labels` with the tables', which may give the same classes other names."""
    names = sorted(set(labels.values()))
    generic_name = next((name for name in names if name.lower() in IMAGE_DIRECTORY_NAMES), None)
    if generic_name and len(names) > 1:
        other_name = next(name for name in names if name != generic_name)
        raise GlimpseError(
            f"In {root}, {generic_name}/ and {other_name}/ would be classes. Pass the directory that "
            f"contains only the images, or rename {generic_name}/ if it is a class."
        )
    directory_by_label: dict[str, str] = {}
    label_by_directory: dict[str, str] = {}
    for file, label in table_labels.items():
        if (name := labels.get(file)) and (
            directory_by_label.setdefault(label, name) != name
            or label_by_directory.setdefault(name, label) != label
        ):
            raise GlimpseError(
                f"{tables.entries[file].context}: the label {label!r} of {file.name} does not match its "
                f"directory {name}/. Pass labels=COLUMN to use the table, or labels={depth + 1} to use the "
                "directories."
            )
    return {file: directory_by_label.get(label, label) for file, label in table_labels.items()} | labels


def _apply_table_splits(splits: dict[Path, str], tables: LabelTables) -> dict[Path, str]:
    """Move files from `train` to the splits that tables give them, as `val.csv` or a `split` column does."""
    table_splits = {file: entry.split for file, entry in tables.entries.items() if entry.split}
    moved = {
        file: table_splits.get(file, split) if split == "train" else split for file, split in splits.items()
    }
    if "train" not in moved.values():  # a lone table that is named after a split
        return splits
    return dict(zip(moved, resolve_held_out(list(moved.values())), strict=True))


def _exclude_unlabelled_splits(
    splits: dict[Path, str], labels: dict[Path, str], tables: LabelTables
) -> tuple[dict[Path, str], list[str]]:
    """Drop the splits whose labels are withheld. Any other file without a label is an error."""
    labelled_splits = {"train", *(splits[file] for file in labels)}
    if len(set(labels.values())) == 1:  # a stray directory, and not a class
        labelled_splits = set(splits.values())
    unlabelled = [file for file in splits if file not in labels]
    if file := next((file for file in unlabelled if splits[file] in labelled_splits), None):
        entry = tables.entries.get(file, TableEntry("", "", ""))
        if any(entry.label for entry in tables.entries.values()):
            cause = f"{entry.context} gives it none" if entry.context else "no table lists it"
            raise GlimpseError(f"{file} has no label: {cause}. Label or remove it, or pass labels=none.")
        raise GlimpseError(f"{file} is outside the class directories. Move or remove it.")
    notices = [
        f"Skipped {count:,} files of the {split} split, because they have no labels."
        for split, count in Counter(splits[file] for file in unlabelled).items()
    ]
    labelled = {file: split for file, split in splits.items() if file in labels}
    return labelled, notices + tables.notices if notices else []


def _exclude_mask_files(files: list[Path]) -> list[Path]:
    """Exclude `a_mask.png` if `a.jpg` is in the same directory."""
    if not any("_mask" in file.name for file in files):
        return files
    stems = {(file.parent, file.stem) for file in files}
    return [file for file in files if (file.parent, file.stem.rpartition("_mask")[0]) not in stems]


def _exclude_mask_directories(subpaths: Subpaths) -> Subpaths:
    mask_prefixes = set()
    for prefix, children in _group_children(subpaths.values()).items():
        names = {child: parse_name(child) for child in children}
        siblings = [name for name in names.values() if not name.words & MASK_WORDS]
        if all(sibling.split or sibling.words & IMAGE_WORDS for sibling in siblings):  # else they are classes
            mask_prefixes |= {
                (*prefix, child)
                for child, name in names.items()
                if any(_is_mask_directory(name, sibling) for sibling in siblings)
            }
    return {
        directory: subpath
        for directory, subpath in subpaths.items()
        if not any(subpath[: depth + 1] in mask_prefixes for depth in range(len(subpath)))
    }


def _is_mask_directory(name: ParsedName, sibling: ParsedName) -> bool:
    """Return whether `name` holds the masks of `sibling`.

    That is true of `masks` and `images`, and of `train_masks` and `train`, but not of `face_mask_images`
    and `face_images`.
    """
    if not name.words & MASK_WORDS or not sibling.content_words <= name.words:
        return False
    if sibling.split and sibling.split == name.split:
        return True
    return bool(sibling.words & IMAGE_WORDS) and not (sibling.content_words and name.words & IMAGE_WORDS)


def _infer_splits(
    root: Path, subpaths: Subpaths, example_files: dict[Path, Path]
) -> tuple[dict[Path, str], Subpaths]:
    """Return each directory's split, and its subpath without the split component."""
    depths = range(max(map(len, subpaths.values())))
    depth = next((depth for depth in depths if _is_split_level(subpaths.values(), depth)), None)
    if depth is None:
        _reject_unknown_split(root, subpaths.values())
        return dict.fromkeys(subpaths, "train"), subpaths
    names = {}
    for directory, subpath in subpaths.items():
        name = parse_name(subpath[depth] if len(subpath) > depth else "")
        if name.split:
            names[directory] = name
        elif not name.words & (UNLABELLED_WORDS | MASK_WORDS):
            raise GlimpseError(
                f"{example_files[directory]} is outside the split directories. Move or remove it."
            )
    train_contents = {name.content_words for name in names.values() if name.split == "train"}
    if not train_contents:
        raise GlimpseError(f"{root} has split directories, but none of them is train.")
    children = _group_children(subpaths.values())
    remainders = {}
    for directory, name in names.items():
        prefix, suffix = subpaths[directory][: depth + 1], subpaths[directory][depth + 1 :]
        if suffix and len(children[prefix]) == 1 and parse_name(suffix[0]).split == name.split:
            suffix = suffix[1:]  # an archive that was extracted as seg_train/seg_train/
        remainders[directory] = (*prefix[:-1], *suffix)
    if len(train_contents) > 1 and all(train_contents) and not any(remainders.values()):
        # The class is in the split directory's name, as in train_cats/ and train_dogs/.
        remainders = {
            directory: ("_".join(sorted(name.content_words)),) if name.content_words else ()
            for directory, name in names.items()
        }
    splits = resolve_held_out([name.split for name in names.values()])
    return dict(zip(names, splits, strict=True)), remainders


def _is_split_level(subpaths: Iterable[Subpath], depth: int) -> bool:
    """Return whether the names at `depth` are splits, and not classes such as `train` and `test_tube`."""
    children: dict[ParsedName, set[str]] = defaultdict(set)
    for subpath in subpaths:
        if len(subpath) > depth:
            children[parse_name(subpath[depth])].update(subpath[depth + 1 : depth + 2])
    split_names = [name for name in children if name.split]
    return any(
        a.content_words == b.content_words
        or (
            len(split_names) == len(children)
            and (not a.content_words or not b.content_words or children[a] & children[b])
        )
        for a, b in combinations(split_names, 2)
        if a.split != b.split
    )


def _reject_unknown_split(root: Path, subpaths: Iterable[Subpath]) -> None:
    """Raise if a directory is named like a split and its subdirectory names also occur outside it."""
    children = _group_children(subpaths)
    top_names = children[()]
    for name in sorted(name for name in top_names if parse_name(name).split):
        outside = top_names.union(*(children[other,] for other in top_names - {name}))
        shared = sorted(children[name,] & outside)
        if len(shared) > 1:
            raise GlimpseError(
                f"In {root}, {name}/ looks like a split, but {shared[0]}/ also occurs outside any split "
                f"directory. Use train/, val/ and test/, or rename {name}/ if it is a class."
            )


def _strip_image_directories(subpaths: Subpaths, splits: dict[Path, str]) -> Subpaths:
    """Drop `images/` from a split that has nothing else, such as Tiny ImageNet's `val/images/`."""
    other_splits = {
        splits[directory]
        for directory, subpath in subpaths.items()
        if not subpath or subpath[0].lower() not in IMAGE_DIRECTORY_NAMES
    }
    return {
        directory: subpath if splits[directory] in other_splits else subpath[1:]
        for directory, subpath in subpaths.items()
    }


def _group_children(subpaths: Iterable[Subpath]) -> dict[Subpath, set[str]]:
    """Map each prefix of `subpaths` to the names that follow it."""
    children = defaultdict(set)
    for subpath in subpaths:
        for depth, name in enumerate(subpath):
            children[subpath[:depth]].add(name)
    return children


def _strip_common_prefix(subpaths: Subpaths) -> Subpaths:
    """Drop leading components that all subpaths share, such as `images/`: they are not splits or classes."""
    while all(subpaths.values()) and len({subpath[0] for subpath in subpaths.values()}) == 1:
        subpaths = {directory: subpath[1:] for directory, subpath in subpaths.items()}
    return subpaths
