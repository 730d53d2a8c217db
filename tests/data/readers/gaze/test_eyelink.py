"""EyeLink ASC files, generated from known scanpaths on a screen of 1024x768."""

import pytest
from data.gaze_study import FIXATIONS, assert_scanpaths_equal, write_files

from glimpse_gym.data.gaze_folder import from_folder, is_gaze_directory
from glimpse_gym.errors import GlimpseError

CENTRED = "!V IMGLOAD CENTER ../my images/{image} 512 384"
SCREEN = {"gaze.toml": "screen = [1024, 768]"}


def make_files(
    before=(), during=(), after=(), scale=1, offset=(112, 84), eyes="R", trial_ids=True, stray=False
):
    """Return one file per subject. With `stray`, there is a fixation before the image and one after it.

    The messages come before each recording, at the image's onset, and after the recording.
    """
    files = {}
    for subject, subject_rows in FIXATIONS.groupby("subject"):
        lines = ["** CONVERTED FROM a.edf", "MSG\t10 DISPLAY_COORDS = 0 0 1023 767"]
        for number, (image, rows) in enumerate(subject_rows.groupby("image"), 1):
            start = 10_000 * number

            def format_messages(time, messages, image=image):
                return [f"MSG\t{time} {message.format(image=image)}" for message in messages]

            lines += format_messages(start, [f"TRIALID {number}"] * trial_ids + list(before))
            lines += [f"START\t{start} \tRIGHT\tEVENTS", "EVENTS\tGAZE\tRIGHT\tRATE\t1000.00"]
            lines += [f"EFIX R   {start}\t{start + 400}\t401\t  512.0\t  384.0\t 900"] * stray
            lines += format_messages(start + 500, during)
            for index, (x, y, duration) in enumerate(rows[["x", "y", "duration"]].to_numpy(), 1):
                time, position = (
                    start + 500 * index,
                    f"{x * scale + offset[0]:7.2f}\t{y * scale + offset[1]:7.2f}",
                )
                lines.append(f"{time}\t{position}\t 900.0\t...")
                lines += [
                    f"EFIX {eye}   {time}\t{time + duration - 1}\t{duration}\t{position}\t 900"
                    for eye in eyes
                ]
            if stray:
                lines += format_messages(start + 5000, ["!V CLEAR 128 128 128"])
                lines.append(f"EFIX R   {start + 5100}\t{start + 5300}\t201\t  5.0\t  5.0\t 900")
            lines.append(f"END\t{start + 6000} \tEVENTS\tRES\t 38.00\t 33.00")
            lines += format_messages(start + 6500, list(after) + ["TRIAL_RESULT 0"] * trial_ids)
        files[f"data/{subject}.asc"] = "\n".join(lines) + "\n"
    return files


VALID_FILES = {
    "centred": make_files(during=[CENTRED], stray=True),
    "filling the screen": make_files(during=["!V IMGLOAD FILL images\\{image}"], scale=1.28, offset=(0, 0)),
    "scaled into a corner": make_files(
        before=["!V IMGLOAD TOP_LEFT {image} 20 10 400 300"], scale=0.5, offset=(20, 10)
    ),
    "logged later with a delay": make_files(after=[f"6000 {CENTRED}"], stray=True),
    "logged after the recording": make_files(after=[CENTRED]),
    "no trial messages": make_files(before=[CENTRED], trial_ids=False),
    "gaze coordinates from the centre": make_files(
        before=["GAZE_COORDS -512 -384 512 384", CENTRED], offset=(-400, -300)
    ),
    "an ignored overlay": make_files(during=[CENTRED, "!V IMGLOAD CENTER dot.png 512 384"])
    | {"gaze.toml": 'ignore = ["dot"]'},
    "a trial variable": make_files(after=["!V TRIAL_VAR target {image}", "!V TRIAL_VAR x 3"]) | SCREEN,
    "one of both eyes": make_files(during=[CENTRED], eyes="LR") | {"gaze.toml": 'where = { eye = "R" }'},
    "beside notes": make_files(during=[CENTRED]) | {"notes.txt": "Monday"},
    "beside a table": make_files() | {"report.csv": FIXATIONS},
}
INVALID_FILES = {
    "p1.asc has no trial with an image": make_files(),
    "whose size differs from the image size": make_files(after=["!V TRIAL_VAR image {image}"]),
    r"line 7: this scanpath has rows for both eyes": make_files(after=[CENTRED], eyes="LR"),
    "line 6: expected one image at a time": make_files(during=[CENTRED, "!V IMGLOAD CENTER dot.png 5 5"]),
    "ambiguous without TRIALID": make_files(after=[CENTRED], trial_ids=False),
    "there is no image 'bird.png'": make_files(during=["!V IMGLOAD CENTER bird.png 512 384"]),
    "expected GAZE positions, got HREF": {"a.asc": "START\t1\nEVENTS\tHREF\tRIGHT\n"},
    "line 2: expected EFIX with": {"a.asc": "START\t1\nEFIX R 1 200"},
    "has no EFIX lines": {"a.asc": "START\t1\n1\t5.0\t5.0\t900\nEND\t2\n"},
}


@pytest.mark.parametrize("case", VALID_FILES)
def test_file_round_trips_its_scanpaths(directory, case):
    assert_scanpaths_equal(from_folder(write_files(directory, VALID_FILES[case])))
    assert is_gaze_directory(directory)


@pytest.mark.parametrize("message", INVALID_FILES)
def test_invalid_file_raises_a_specific_error(directory, message):
    with pytest.raises(GlimpseError, match=message):
        from_folder(write_files(directory, INVALID_FILES[message]))


def test_trial_variables_give_the_task_and_the_outcome(directory):
    files = make_files(during=[CENTRED], after=["!V TRIAL_VAR target red mug", "!V TRIAL_VAR acc 0"])
    write_files(directory, files | {"gaze.toml": 'columns = { correct = "acc" }'})
    item = from_folder(directory).load("all").items[0]
    assert (item.task, [trial.correct for trial in item.trials]) == ("red mug", [False] * 3)
