"""Observers' scanpaths as JSON records."""

import json

import pytest
from data.gaze_study import FIXATIONS, assert_scanpaths_equal, write_files

from glimpse_gym.data.gaze_folder import from_folder, is_gaze_directory
from glimpse_gym.errors import GlimpseError


def make_records(scale=1, **fields):
    return [
        {
            "name": image,
            "subject": subject,
            "X": list(rows.x * scale),
            "Y": list(rows.y * scale),
            "T": rows.duration.tolist(),
        }
        | fields
        for (image, subject), rows in FIXATIONS.groupby(["image", "subject"])
    ]


VALID_FILES = {
    "a list": {"fixations.json": json.dumps(make_records(task="none"))},
    "one file per image": {
        "a.json": json.dumps(make_records()[:3]),
        "b.json": json.dumps(make_records()[3:]),
        "info.json": "{}",
    },
    "JSON Lines": {"study.jsonl": "\n".join(map(json.dumps, make_records()))},
    "a declared frame": {"a.json": json.dumps(make_records(0.5, image_width=400, image_height=300))},
    "gaze.toml": {
        "a.json": json.dumps(make_records(0.5, phase="main") + make_records(phase="practice")).replace(
            '"T"', '"ms"'
        ),
        "gaze.toml": 'screen = [400, 300]\nfit = true\nwhere.phase = "main"\ncolumns.duration = "ms"',
    },
    "predictions beside a table": {"people.csv": FIXATIONS, "model.json": json.dumps(make_records(0.9))},
}


@pytest.mark.parametrize("case", VALID_FILES)
def test_records_round_trip_their_scanpaths(directory, case):
    dataset = from_folder(write_files(directory, VALID_FILES[case]))
    assert_scanpaths_equal(dataset)
    assert is_gaze_directory(directory) and not any(item.task for item in dataset.load("all").items)


def test_records_give_splits_targets_outcomes_and_empty_trials(directory):
    (directory / "images" / "cup").mkdir()
    (directory / "images" / "cup" / "cat.png").write_bytes((directory / "images" / "cat.png").read_bytes())
    (directory / "images" / "cat.png").rename(directory / "images" / "cup" / "other.png")
    records = make_records(task="cup", correct=0, split="train")[:3] + make_records(split="valid")[3:]
    records[0] |= {"X": [], "Y": [], "T": []}
    data = from_folder(write_files(directory, {"fixations.json": json.dumps(records)})).load("all")
    assert [(item.name, item.task) for item in data.items] == [("cup/cat.png", "cup"), ("dog.png", "")]
    assert (data.empty_trials, data.items[0].trials[0].correct) == (1, False)
    assert [item.name for item in from_folder(directory).load("validation").items] == ["dog.png"]


@pytest.mark.parametrize(
    ("records", "message"),
    [
        (make_records(T=None), "record 1 has no durations"),
        (make_records(Y=[1]), "record 1 has 8 x positions, 1 y positions"),
        (make_records(split="later"), "record 1: split is 'later'"),
        (make_records(0.5) * 3, "fill the top left of their images"),
    ],
)
def test_invalid_records_raise_a_specific_error(directory, records, message):
    with pytest.raises(GlimpseError, match=message):
        from_folder(write_files(directory, {"fixations.json": json.dumps(records)}))


def test_questions_are_not_recordings(directory):
    questions = [{"image": "cat.png", "question": "Which?", "answer": "cat", "bbox": [1, 2, 3, 4]}]
    assert not is_gaze_directory(write_files(directory, {"questions.json": json.dumps(questions)}))
