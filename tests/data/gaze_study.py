"""A small study with known scanpaths, which tests write in the formats of eye trackers and read back."""

import io

import numpy as np
import pandas as pd
from PIL import Image

_rng = np.random.default_rng(0)
NUMBERED = pd.DataFrame(
    [
        (image, subject, *_rng.integers(5, (795, 595)), 20 * _rng.integers(4, 20), number)
        for subject in ("p1", "p2", "p3")
        for image in ("cat.png", "dog.png")
        for number in range(1, 9)
    ],
    columns=["image", "subject", "x", "y", "duration", "number"],
)
FIXATIONS = NUMBERED.drop(columns="number")
SESSION_NUMBERED = NUMBERED.assign(number=NUMBERED.groupby("subject").cumcount() + 1)


def encode_png(grey_level):
    Image.new("L", (800, 600), grey_level).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


IMAGE_FILES = {"cat.png": encode_png(0), "dog.png": encode_png(1)}


def write_files(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif path.suffix == ".xlsx":
            content.to_excel(path, index=False)
        else:
            content.to_csv(path, index=False, sep="," if path.suffix == ".csv" else "\t")
    return directory


def assert_scanpaths_equal(dataset, rows=FIXATIONS):
    actual = {
        (item.name, trial.subject): trial.scanpath
        for item in dataset.load("all").items
        for trial in item.trials
    }
    expected = dict(list(rows.groupby(["image", "subject"])))
    assert set(actual) == set(expected)
    for key, group in expected.items():
        np.testing.assert_allclose(actual[key], group[["x", "y", "duration"]], atol=1e-9)
