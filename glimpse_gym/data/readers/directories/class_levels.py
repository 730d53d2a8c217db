"""Inference of the level of subdirectories whose names are the classes."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

from glimpse_gym.errors import GlimpseError

IMAGE_DIRECTORY_NAMES = {"images", "imgs", "img", "jpegimages"}
# A name such as `batch_1`, `siteA` or `HAM10000_images_part_2`.
GROUP_NAME = re.compile(
    r"(?:.*[\W_])?(?:batch|part|fold|shard|set|site|session|day|run|camera|source|subject|patient)"
    r"[\W_]*(?:\d+|[a-z])",
    re.IGNORECASE,
)
MAX_LETTERED_GROUPS = 3  # more directories that are named by one letter are an alphabet of classes

Subpath = tuple[str, ...]


def find_class_depth(root: Path, subpaths: Collection[Subpath]) -> int:
    """Return the index of the component of `subpaths` that is the class.

    That is the first, unless the same subdirectories occur in several top directories, as in `A/{cat,dog}`
    and `B/{cat,dog}`. `cat/{A,B}` has the same structure, so only the names can then decide.
    """
    # For each depth, the top directories in which each name occurs.
    levels: dict[int, dict[str, set[str]]] = defaultdict(lambda: defaultdict(set))
    for subpath in subpaths:
        for depth, name in enumerate(subpath):
            if not depth or name.lower() not in IMAGE_DIRECTORY_NAMES:
                levels[depth][name].add(subpath[0])
    repeated_depths = [
        depth
        for depth, level in levels.items()
        if depth and len(level) > 1 and any(len(parents) > 1 for parents in level.values())
    ]
    for parent in levels[0]:
        children = sorted(name for name in levels[1] if parent in levels[1][name] and name != parent)
        if len(shared := [name for name in children if name in levels[0]]) > 1:
            raise GlimpseError(
                f"In {root}, {shared[0]}/ and {shared[1]}/ occur both beside and inside {parent}/. Put all "
                "class directories at one level."
            )
    if not repeated_depths:
        return 0
    depths = [depth for depth in (0, *repeated_depths) if not are_group_names(levels[depth])]
    if len(depths) == 1:
        return depths[0]
    choices = [f"labels={depth + 1} for {_list_names(levels[depth])}" for depth in (0, *repeated_depths)]
    raise GlimpseError(
        f"In {root}, several levels of directories may be the classes. Pass {', or '.join(choices)}, "
        f"as in {root}:labels={repeated_depths[0] + 1}."
    )


def are_group_names(names: Collection[str]) -> bool:
    """Return whether directories only enumerate parts of the data, as `A` and `B` or `batch1` do."""
    are_letters = len(names) <= MAX_LETTERED_GROUPS and all(re.fullmatch("[A-Za-z]", name) for name in names)
    return are_letters or all(map(GROUP_NAME.fullmatch, names))


def _list_names(names: Iterable[str]) -> str:
    names = sorted(names)
    return f"({', '.join(names[:3])}{', ...' if len(names) > 3 else ''})"
