"""A model's scanpaths, in the formats and coordinate frames that models write."""

import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from glimpse_gym.data.gaze import GazeSet, Item, Trial
from glimpse_gym.data.readers.predictions import for_outcome, read_predictions
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation import gaze

_rng = np.random.default_rng(0)
SCANPATHS = _rng.integers((5, 5, 80), (795, 595, 400), (4, 5, 8, 3)).astype(float)
GAZE_SET = GazeSet(
    tuple(
        Item(
            f"s{n}.png",
            Path(),
            (800, 600),
            tuple(Trial(str(k), scanpath) for k, scanpath in enumerate(group)),
        )
        for n, group in enumerate(SCANPATHS)
    )
)


def make_records(scanpaths=SCANPATHS, frame=(800, 600), keys="XYT", **extra_fields):
    return [
        {"name": f"s{n}.png", "subject": "model"}
        | dict(zip(keys, (scanpath * (*frame, 1) / (800, 600, 1)).T.tolist(), strict=False))
        | extra_fields
        for n, group in enumerate(scanpaths)
        for scanpath in group
    ]


def make_fixation_frame(**options):
    frame = pd.DataFrame(make_records(keys=("x", "y", "duration"), **options))
    return frame.rename_axis("sample").reset_index().explode(["x", "y", "duration"], ignore_index=True)


def read_samples(tmp_path, content, frame=None):
    if not isinstance(content, pd.DataFrame):
        (tmp_path / "model.json").write_text(json.dumps(content))
        content = tmp_path / "model.json"
    return for_outcome(read_predictions(content, GAZE_SET, frame=frame), "any")


@pytest.mark.parametrize(
    ("content", "frame"),
    [
        (make_records(), None),
        (make_records(frame=(512, 384)), "512x384"),
        (make_records(frame=(1, 1)), (1, 1)),
        (make_records(frame=(512, 320), image_width=512, image_height=320), None),
        ({"predictions": make_records()}, None),
        (
            {f"s{n}": [record | {"name": None} for record in make_records()[5 * n :][:5]] for n in range(4)},
            None,
        ),
        (pd.DataFrame(make_records()), None),
        (make_fixation_frame(), None),
        (make_fixation_frame(frame=(320, 240)).drop(columns="subject"), "320x240"),
    ],
)
def test_each_format_gives_samples_in_image_pixels(tmp_path, content, frame):
    np.testing.assert_allclose(read_samples(tmp_path, content, frame), SCANPATHS)


@pytest.mark.parametrize(
    "content",
    [
        make_records(keys="XY"),
        make_fixation_frame().drop(columns="duration"),
        make_fixation_frame().assign(duration=0),
        make_fixation_frame().assign(duration=None),
    ],
)
def test_missing_durations_make_only_duration_metrics_nan(tmp_path, content):
    timed, untimed = (
        gaze.score(GAZE_SET, list(SCANPATHS)).means(),
        gaze.score(GAZE_SET, read_samples(tmp_path, content)).means(),
    )
    undefined = dict.fromkeys(("scanmatch_duration", "multimatch_duration", "duration_spread"), np.nan)
    assert untimed == pytest.approx(timed | undefined, nan_ok=True)


@pytest.mark.parametrize(
    ("content", "frame", "message"),
    [
        (make_records(frame=(512, 384)), None, "top left of the images.* 512x384 frame"),
        (make_records(frame=(512, 384)), "1024x768", "top left of the specified frame"),
        (make_records(frame=(1024, 768)), None, "exceed the images"),
        (make_records(frame=(512, 384)), "320x240", "exceed the specified frame"),
        (make_records(frame=(1, 1)), None, "--frame 1x1"),
        (make_records(), "512", "such as 512x384"),
        (make_records(SCANPATHS / (1, 1, 1000)), None, "look like seconds"),
        (make_records() + make_records(keys="XY"), None, "record 21: this scanpath has no durations"),
        (make_records(T=[100]), None, "record 1 has 8 x positions, 8 y positions and 1 durations"),
        (make_fixation_frame().assign(x=None, y=None), None, "line 2: x is blank"),
        (make_records(keys="X"), None, "record 1 has no field 'Y'"),
        (make_records(np.ones((1, 1, 3001, 3)) * 99), None, "record 1 has 3,001 fixations"),
    ],
)
def test_invalid_predictions_raise_a_specific_error(tmp_path, content, frame, message):
    with pytest.raises(GlimpseError, match=message):
        read_samples(tmp_path, content, frame)


@pytest.mark.parametrize(
    ("scanpaths", "frame"),
    [
        (SCANPATHS * (0.4, 0.4, 1) + (240, 180, 0), None),
        (SCANPATHS * (0, 0, 1) + 9, None),
        (SCANPATHS / 2, "picture"),
    ],
)
def test_centred_constant_and_declared_positions_are_accepted(tmp_path, scanpaths, frame):
    np.testing.assert_allclose(read_samples(tmp_path, make_records(scanpaths), frame), scanpaths)


def test_pickle_is_refused_with_the_formats_that_are_read(tmp_path):
    (tmp_path / "generations.pkl").write_bytes(pickle.dumps(make_records()))
    with pytest.raises(GlimpseError, match=r"pickles are not read.* JSON .* table"):
        read_predictions(tmp_path / "generations.pkl", GAZE_SET)
