"""Deterministic generation of splits, through the cache."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from glimpse_gym.data import Dataset, Scenes, load_or_build

Generate = Callable[[int, np.random.Generator], Mapping[str, np.ndarray]]


def generate_split(
    name: str, split: str, count: int, generate: Generate, *code_files: str | Path, source: str = ""
) -> dict[str, np.ndarray]:
    """Return the cached result of `generate(count, rng)`, with `rng` seeded from `name` and `split`.

    Editing any module of this package invalidates the cache entry.

    Args:
        code_files: Modules outside this package that invalidate it too.
        source: The fingerprint of any data that `generate` reads, which is part of the cache key.
    """
    rng = np.random.default_rng(zlib.crc32(f"{name} {split}".encode()))
    files = [*sorted(Path(__file__).parent.glob("*.py")), *map(Path, code_files)]
    settings = [count, [zlib.crc32(file.read_bytes()) for file in files], source]
    return load_or_build(f"{name}-{split}", lambda _: generate(count, rng), settings=settings)


def make_generated_dataset(
    name: str,
    generate: Generate,
    split_sizes: Mapping[str, int],
    classes: tuple[str, ...],
    code_files: Sequence[Path] = (),
    **fields: Any,
) -> Dataset:
    """Return a data set of `Scenes`. `generate` returns their arrays under the names of the fields."""
    return Dataset(
        name,
        partial(_read_scenes, name, generate, split_sizes, classes, code_files),
        credit="Built in",
        terms="MIT",
        **fields,
    )


def _read_scenes(
    name: str,
    generate: Generate,
    split_sizes: Mapping[str, int],
    classes: tuple[str, ...],
    code_files: Sequence[Path],
    split: str,
    root: Path | None,
) -> Scenes:
    arrays = generate_split(name, split, split_sizes[split], generate, *code_files)
    return Scenes(arrays["images"], arrays.get("labels"), arrays.get("class_maps"), classes)
