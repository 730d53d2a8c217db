"""Missing and corrupt source files of the gaze data sets."""

import json
import random

import gymnasium as gym
import numpy as np
import pytest
from data.gaze_layouts import GQA, make_coco_records, write_air, write_coco, write_file, write_taskvis

from glimpse_gym.data.catalog import HOMES
from glimpse_gym.data.datasets.air import AIR
from glimpse_gym.data.datasets.coco_search18 import COCO_SEARCH18
from glimpse_gym.data.datasets.taskvis import TASKVIS
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize("name", ["osie", "air", "taskvis", "coco-search18", "interiors"])
def test_missing_dataset_error_has_search_paths_and_download_url(tmp_path, name):
    with pytest.raises(GlimpseError, match=rf"{tmp_path.name}.*(https://|doi:)"):
        gym.make(HOMES[name], dataset=name, root=tmp_path)


def corrupt_json(rng, value):
    """Return `value` with one nested element replaced or removed."""
    if isinstance(value, dict | list) and value and rng.random() < 0.9:
        key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
        value[key] = corrupt_json(rng, value[key])
        if rng.random() < 0.1:
            del value[key]
        return value
    return rng.choice([None, "x", "", -1, 0, 1e300, 10**400, float("nan"), [], [[1]], {}, True])


@pytest.mark.parametrize("layout", ["coco", "raw", "prepared", "taskvis"])
def test_corrupt_releases_raise_glimpse_error_or_give_finite_scanpaths(tmp_path, layout):
    dataset, split, root = {
        "coco": lambda: (COCO_SEARCH18, "validation", write_coco(tmp_path, make_coco_records())),
        "raw": lambda: (AIR, "all", write_air(tmp_path, dict(list(GQA.items())[:2]))[0]),
        "prepared": lambda: (AIR, "train", write_air(tmp_path, dict(list(GQA.items())[:2]))[1]),
        "taskvis": lambda: (TASKVIS, "all", write_taskvis(tmp_path)),
    }[layout]()
    rng, outcomes = random.Random(0), set()
    files = sorted(path for path in root.rglob("*") if path.is_file() and path.suffix not in (".mat", ".png"))
    for _ in range(100):
        file = rng.choice(files)
        original = file.read_bytes()
        offset = rng.randrange(len(original))
        if file.suffix == ".json" and rng.random() < 0.9:
            write_file(file, corrupt_json(rng, json.loads(original)))
        else:
            file.write_bytes(
                original[:offset]
                + rng.choice([b"", b"\t", b"\n", b",", b"x", b"\0", b"\xff"])
                + original[offset + rng.choice((1, 9)) :]
            )
        try:
            items = dataset.load(split, root).items
            outcomes.add(
                all(np.isfinite(path).all() and len(path) for item in items for path in item.scanpaths())
            )
        except GlimpseError:
            outcomes.add("error")
        file.write_bytes(original)
    assert outcomes == {True, "error"}
