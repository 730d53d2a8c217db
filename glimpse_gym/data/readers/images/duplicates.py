"""Detection of duplicate images, so that an image with several names stays in one split."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path

import numpy as np

from glimpse_gym.data import compute_content_key, load_or_build
from glimpse_gym.data.readers.images.decoding import read_image, read_image_size
from glimpse_gym.data.readers.images.encoded_keys import compute_encoded_key
from glimpse_gym.data.readers.images.jpeg import is_jpeg_name
from glimpse_gym.data.readers.parallel import run_in_threads

SPLIT_ORDER = ("train", "tuning", "validation", "test")
MAX_COMPARED_PIXELS = 400_000_000  # a few seconds of decoding


def compute_image_keys[Name](paths: Mapping[Name, Path], decode_all: bool = False) -> dict[Name, Hashable]:
    """Map each name in `paths` to a key that is equal for duplicates.

    Only images of equal size are compared, by `compute_encoded_key`. A lossless format can store the same
    pixels in many ways, so sizes that occur in one are compared by their pixels instead, up to
    `MAX_COMPARED_PIXELS` in total. With `decode_all`, every size is.
    """
    files = list(paths.values())

    def build_keys(_: object) -> dict[str, np.ndarray]:
        sizes = list(map(read_image_size, files))
        files_by_size = defaultdict(list)
        for file, size in zip(files, sizes, strict=True):
            files_by_size[size].append(file)
        shared = {size: group for size, group in files_by_size.items() if len(group) > 1}
        decoded_sizes = set(shared) if decode_all else _select_decoded_sizes(shared)
        decoded = [file for size in decoded_sizes for file in shared[size]]

        def hash_pixels(index: int) -> int:
            return int(compute_content_key(np.asarray(read_image(decoded[index]).convert("RGB"))))

        hashes = dict(
            zip(decoded, run_in_threads(hash_pixels, len(decoded), "Finding duplicate images"), strict=True)
        )
        for size in shared.keys() - decoded_sizes:
            hashes |= {file: compute_encoded_key(file) for file in shared[size]}
        keys = [(*size, hashes.get(file, 0)) for file, size in zip(files, sizes, strict=True)]
        return {"keys": np.array(keys, np.uint64)}

    keys = load_or_build("copies", build_keys, sources=files, settings=decode_all)["keys"]
    return dict(zip(paths, map(tuple, keys.tolist()), strict=True))


def _select_decoded_sizes(files_by_size: Mapping[tuple[int, int], Sequence[Path]]) -> set[tuple[int, int]]:
    """Return the sizes that occur in a format other than JPEG, the cheapest first, within the limit."""
    costs = sorted(
        (len(files) * size[0] * size[1], size)
        for size, files in files_by_size.items()
        if not all(map(is_jpeg_name, files))
    )
    totals = np.cumsum([cost for cost, _ in costs])
    return {size for (_, size), total in zip(costs, totals, strict=True) if total <= MAX_COMPARED_PIXELS}


def resolve_duplicate_splits[Name](
    splits: Mapping[Name, str], keys: Mapping[Name, Hashable]
) -> dict[Name, str]:
    """Map each name to the last split, in `SPLIT_ORDER`, of any name with the same key."""
    last_splits = {
        keys[name]: splits[name] for name in sorted(splits, key=lambda name: SPLIT_ORDER.index(splits[name]))
    }
    return {name: last_splits[keys[name]] for name in splits}
