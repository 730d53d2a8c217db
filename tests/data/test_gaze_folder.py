"""Gaze directories with a `fixations.csv`, in the formats that users save it in."""

import csv
import io
import json
import pickle
import random
import unicodedata

import gymnasium as gym
import numpy as np
import pytest
from PIL import Image
from reference_metrics import make_random_walk

from glimpse_agents.cli import main
from glimpse_gym.data.frames import load_frames, load_target_patches
from glimpse_gym.data.gaze_folder import from_folder
from glimpse_gym.data.readers.predictions import for_outcome, read_predictions
from glimpse_gym.errors import GlimpseError

SIZES = {"café 1.png": (1920, 1080), "b.JPG": (640, 480), "007.png": (500, 700)}
HEADER = ["image", "subject", "x", "y", "duration", "question", "answer", "correct"]
QUESTION = '=Is it [red], or "$blue$"; <b>?'
_rng = np.random.default_rng(0)
ROWS = [
    [name, subject, x, y, int(ms), QUESTION, "red", correct]
    for name, size in SIZES.items()
    for subject, correct in (("s1", 1), ("s2", 0), ("Zoë", 1))
    for x, y, ms in make_random_walk(_rng, 4, size, 1500).tolist()
]


def to_csv_text(rows=ROWS, header=HEADER, format_cell=str, **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n"} | dialect).writerows(
        [header, *([format_cell(value) for value in row] for row in rows)]
    )
    return buffer.getvalue()


def format_numbers(format_number):
    return lambda cell: cell if isinstance(cell, str) else format_number(cell)


def replace_cells(column, replacement, rows=slice(None)):
    new_rows = [list(row) for row in ROWS]
    for row in new_rows[rows]:
        row[HEADER.index(column)] = (
            replacement(row[HEADER.index(column)]) if callable(replacement) else replacement
        )
    return new_rows


@pytest.fixture(scope="module")
def template_directory(tmp_path_factory):
    template = tmp_path_factory.mktemp("template")
    (template / "images").mkdir()
    for name, size in SIZES.items():
        Image.new("L", size).save(template / "images" / name)
    (template / "images" / ".DS_Store").write_bytes(b"x")
    return template


@pytest.fixture
def directory(template_directory, tmp_path):
    return template_directory.copy(tmp_path / "my études")


@pytest.fixture(scope="module")
def reference_fingerprint(template_directory, tmp_path_factory):
    return load_table(template_directory.copy(tmp_path_factory.mktemp("reference") / "study")).fingerprint


def load_table(directory, content=None, split="all"):
    content = to_csv_text() if content is None else content
    (directory / "fixations.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return from_folder(directory).load(split)


def test_standard_csv_is_read_exactly(directory):
    data = load_table(directory)
    actual = [
        [item.name, trial.subject, *fixation, item.task, item.answer, trial.correct]
        for item in data.items
        for trial in item.trials
        for fixation in trial.scanpath.tolist()
    ]
    assert actual == sorted(ROWS, key=lambda row: row[:2])
    assert {item.name: item.size for item in data.items} == SIZES
    assert data.answers == ("red",)


EQUIVALENT_FILES = {
    "semicolons and decimal commas": to_csv_text(
        delimiter=";", format_cell=format_numbers(lambda n: str(n).replace(".", ","))
    ),
    "three decimals": to_csv_text(
        delimiter="\t",
        format_cell=format_numbers(lambda n: f"{n:.3f}".replace(".", ",") if n not in (0, 1) else int(n)),
    ),
    "quoted decimal commas": to_csv_text(format_cell=format_numbers(lambda n: str(n).replace(".", ","))),
    "thousands": to_csv_text(format_cell=format_numbers(lambda n: f"{n:,}")),
    "German thousands": to_csv_text(
        delimiter=";", format_cell=format_numbers(lambda n: f"{n:,}".translate({44: 46, 46: 44}))
    ),
    "French thousands": to_csv_text(
        delimiter=";", format_cell=format_numbers(lambda n: f"{n:,}".translate({44: 0x202F, 46: 44}))
    ),
    "exponents": to_csv_text(format_cell=format_numbers(lambda n: f"{n:E}" if n > 1 else n)),
    "seconds": to_csv_text(
        replace_cells("duration", lambda ms: ms / 1000), [*HEADER[:4], "duration (s)", *HEADER[5:]]
    ),
    "tabs": to_csv_text(delimiter="\t"),
    "bars": to_csv_text(delimiter="|"),
    "spaces": to_csv_text(delimiter=" "),
    "padding": to_csv_text(format_cell=lambda cell: f" {cell} "),
    "all quoted": to_csv_text(quoting=csv.QUOTE_ALL),
    "byte-order mark and CRLF": to_csv_text(lineterminator="\r\n").encode("utf-8-sig"),
    "CR": to_csv_text(lineterminator="\r"),
    "UTF-16": to_csv_text(delimiter="\t").encode("utf-16"),
    "capitals": to_csv_text(replace_cells("image", str.upper), [name.upper() for name in HEADER]),
    "units": to_csv_text(header=["Image", "Subject", "X [px]", "Y (px)", "Duration (ms)", *HEADER[5:]]),
    "extra columns": to_csv_text([["7", *row[::-1], "1,5"] for row in ROWS], ["", *HEADER[::-1], "pupil"]),
    "empty rows": to_csv_text([line for row in ROWS for line in (row, [], [""] * 8)]),
    "title": 'sep=,\nStudy "2"; x, y and duration\n\n' + to_csv_text(),
    "joined files": to_csv_text(ROWS[:12]) + "# second day\n" + to_csv_text(ROWS[12:]),
    "interleaved": to_csv_text([row for start in range(4) for row in ROWS[start::4]]),
    "words": to_csv_text(replace_cells("correct", lambda is_correct: "TRUE" if is_correct else "no")),
    "paths": to_csv_text(replace_cells("image", lambda name: f"C:\\study\\images\\{name}")),
    "no suffix": to_csv_text(replace_cells("image", lambda name: name[:-4])),
    "macOS accents": to_csv_text(replace_cells("image", lambda name: unicodedata.normalize("NFD", name))),
    "one name with a different spelling": to_csv_text(replace_cells("image", "CAFÉ\xa01.png", slice(1, 2))),
}


@pytest.mark.parametrize("variant", EQUIVALENT_FILES)
def test_equivalent_files_give_the_same_recordings(directory, reference_fingerprint, variant):
    assert load_table(directory, EQUIVALENT_FILES[variant]).fingerprint == reference_fingerprint


SECOND_ROW = slice(1, 2)
INVALID_FILES = {
    "look like seconds": to_csv_text(replace_cells("duration", lambda ms: ms / 1000)),
    "duration is in s": to_csv_text(header=[*HEADER[:4], "duration (s)", *HEADER[5:]]),
    "look normalised": to_csv_text([[*row[:2], row[2] / 2000, row[3] / 2000, *row[4:]] for row in ROWS]),
    "outside their image": to_csv_text(replace_cells("x", lambda x: x + 2000)),
    "line 2: duration is '1.250', which may": to_csv_text(
        [["b.JPG", "s", 5, 5, "1.250"]], HEADER[:5], delimiter=";"
    ),
    "line 3: x is 'left'": to_csv_text(replace_cells("x", "left", SECOND_ROW)),
    "line 3: x is '1,5'": to_csv_text(replace_cells("x", "1,5", SECOND_ROW)),
    "line 3: x is '1_0'": to_csv_text(replace_cells("x", "1_0", SECOND_ROW)),
    "line 3: y is 'NaN'": to_csv_text(replace_cells("y", "NaN", SECOND_ROW)),
    "line 3: y is blank": to_csv_text(replace_cells("y", "", SECOND_ROW)),
    "line 3: the duration -5 is negative": to_csv_text(replace_cells("duration", -5, SECOND_ROW)),
    "line 3: .* microseconds": to_csv_text(replace_cells("duration", 250_000, SECOND_ROW)),
    "line 3: correct is 'maybe'": to_csv_text(replace_cells("correct", "maybe", SECOND_ROW)),
    "line 3: correct changes": to_csv_text(replace_cells("correct", 0, SECOND_ROW)),
    "line 3: subject changes": to_csv_text(replace_cells("subject", "S1", SECOND_ROW)),
    "line 3: question is blank": to_csv_text(replace_cells("question", "", SECOND_ROW)),
    "answer is .* true answer": to_csv_text(replace_cells("answer", "blue", slice(4, 8))),
    "line 38: this subject already viewed this image at line 2": to_csv_text(ROWS + ROWS[:4]),
    "line 2: expected 5 cells, got 7": "image,subject,x,y,duration\nb.JPG,s,10,5,20,5,200\n",
    "line 2: there is no image 'lost.png'": to_csv_text(replace_cells("image", "lost.png", slice(4))),
    "line 1: the header has no column duration": to_csv_text(header=[*HEADER[:4], "time", *HEADER[5:]]),
    "expected one column named x, got 2": to_csv_text(header=[*HEADER[:7], "X"]),
    "line 2: a quote is never closed": 'image,subject,x,y,duration,note\nb,s,5,5,99,"oh\nb,s,6,6,99,\n',
    "no rows": to_csv_text([]),
    "has no header": "",
    "line 2: .* Save the file as UTF-8": to_csv_text().encode("cp1252"),
    "3,001 fixations. The limit": to_csv_text(
        [[*ROWS[0][:2], n / 2, 5, 200, *ROWS[0][5:]] for n in range(3001)]
    ),
}


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_raises_a_specific_error(directory, message):
    with pytest.raises(GlimpseError, match=f"fixations.csv.*{message}"):
        load_table(directory, INVALID_FILES[message])


def test_corrupt_files_raise_glimpse_error_or_give_finite_scanpaths(directory):
    rng, outcomes = random.Random(0), set()
    originals = [to_csv_text(), EQUIVALENT_FILES["German thousands"], EQUIVALENT_FILES["title"]]
    for _ in range(300):
        content = bytearray(rng.choice(originals).encode())
        for _ in range(rng.randint(1, 4)):
            offset = rng.randrange(len(content))
            content[offset : offset + rng.choice((0, 1, 1, 30))] = rng.choice(
                [b"", *(bytes([c]) for c in b'\0\n\r\t ",;.-e9/\xff(#')]
            )
        try:
            data = load_table(directory, bytes(content))
            outcomes.add(all(np.isfinite(path).all() for item in data.items for path in item.scanpaths()))
        except GlimpseError:
            outcomes.add("error")
    assert outcomes == {True, "error"}


def test_image_in_a_different_subdirectory_does_not_match(directory):
    (directory / "images" / "dogs").mkdir()
    Image.new("L", (50, 50)).save(directory / "images" / "dogs" / "1.png")
    assert (
        load_table(directory, to_csv_text([["1.png", "s", 5, 5, 200]], HEADER[:5])).items[0].name
        == "dogs/1.png"
    )
    with pytest.raises(GlimpseError, match="there is no image 'cats/1"):
        load_table(directory, to_csv_text([["cats/1.png", "s", 5, 5, 200]], HEADER[:5]))


def test_empty_trial_is_skipped_and_counted(directory, reference_fingerprint):
    data = load_table(directory, to_csv_text([*ROWS, ["b.JPG", "s9", "", "", "", QUESTION, "red", 1]]))
    assert (data.empty_trials, data.fingerprint) == (1, reference_fingerprint)


def test_splits_are_disjoint_and_independent_of_row_order(directory):
    def get_names_by_split(content):
        return [
            [item.name for item in load_table(directory, content, split).items]
            for split in ("train", "validation", "test")
        ]

    splits = get_names_by_split(to_csv_text())
    assert sorted(name for names in splits for name in names) == sorted(SIZES)
    assert get_names_by_split(to_csv_text(ROWS[::-1])) == splits


def test_split_column_determines_the_splits(directory):
    rows = [[*row, {"b.JPG": "Val", "007.png": "TEST"}.get(row[0], "train")] for row in ROWS]
    assert [
        item.name for item in load_table(directory, to_csv_text(rows, [*HEADER, "split"]), "validation").items
    ] == ["b.JPG"]
    for row in rows[:4]:
        row[-1] = "test"
    with pytest.raises(GlimpseError, match="An item must be in one split"):
        load_table(directory, to_csv_text(rows, [*HEADER, "split"]))


@pytest.mark.parametrize("held_out", ["test", "validation"])
def test_tuning_split_is_disjoint_from_evaluation_split(directory, held_out):
    content = to_csv_text(
        [[*row, held_out if row[0] == "b.JPG" else "train"] for row in ROWS], [*HEADER, "split"]
    )
    load_table(directory, content)
    dataset = from_folder(directory)
    names = [item.name for split in ("train", dataset.tuning_split) for item in dataset.load(split).items]
    assert (dataset.evaluation_split, sorted(names)) == (held_out, ["007.png", "café 1.png"])


def test_image_size_follows_exif_orientation(directory):
    exif = Image.Exif()
    exif[0x0112] = 6
    image = Image.new("L", (480, 640))
    image.paste(255, (0, 0, 480, 320))
    image.save(directory / "images" / "b.JPG", exif=exif)
    data = load_table(directory)
    images, index = load_frames(data)
    assert data.items[1].size == (640, 480)
    assert images[index[1], 0, 120, [10, 310]].tolist() == [0, 255]


def test_target_images_appear_in_search_observations(directory):
    (directory / "targets").mkdir()
    Image.new("RGB", (9, 9), "red").save(directory / "targets" / "mug.png")
    data = load_table(
        directory, to_csv_text([[*row[:5], "mug.png"] for row in ROWS], [*HEADER[:5], "target"])
    )
    assert load_target_patches(data)[:, :, 0, 0].tolist() == [[255, 0, 0]] * 3
    env = pickle.loads(pickle.dumps(gym.make("GlimpseSearch-v0", dataset=directory, split="all")))
    observation, info = env.reset(seed=0)
    assert (observation["target"].shape, info["task"]) == ((3, 32, 32), "mug.png")


def load_predictions(directory, rows, header=HEADER, split="all"):
    data = load_table(directory, split=split)
    (directory / "model.csv").write_text(to_csv_text(rows, header), encoding="utf-8")
    return read_predictions(directory / "model.csv", data)


def test_predictions_need_no_question_if_image_has_one_task(directory):
    samples = load_predictions(directory, [row[:5] for row in ROWS], HEADER[:5])
    assert [len(group) for group in for_outcome(samples, "incorrect")] == [3, 3, 3]
    assert [len(group) for group in for_outcome(load_predictions(directory, ROWS), "incorrect")] == [1, 1, 1]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (ROWS[:24], "no scanpath for 1 of the split's 3 items, such as the image '007.png'"),
        (replace_cells("image", "c.png", slice(4)), "line 2: the data set has no image 'c.png'"),
        (replace_cells("question", "Why?", slice(4)), "line 2: .* with the task 'Why"),
        (
            [
                [row[0], row[1] + str(n), 30 * n + 20, 20 * n + 30, *row[4:]]
                for n in range(10)
                for row in ROWS
            ],
            "320x240 frame",
        ),
    ],
)
def test_mismatched_predictions_are_rejected(directory, rows, message):
    with pytest.raises(GlimpseError, match=message):
        load_predictions(directory, rows)


def test_score_skips_other_splits_and_keeps_empty_predictions(directory, capsys):
    load_table(directory, to_csv_text([row for row in ROWS if row[1] == "s1"]))
    rows = [row[:5] for row in ROWS if row[1] == "s1"] + [[name, "blank", "", "", ""] for name in SIZES]
    (directory / "model.csv").write_text(to_csv_text(rows, HEADER[:5]), encoding="utf-8")
    command = ["score", "--dataset", str(directory), "--predictions", str(directory / "model.csv")]
    main([*command, "--json"])
    result = json.loads(capsys.readouterr().out)
    assert (result["predicted"]["scanmatch"], result["predicted"]["pairs"], result["human"]["scanmatch"]) == (
        0.5,
        2,
        None,
    )
    main(command)
    assert "0.5000" in capsys.readouterr().out
