"""AiR, on files generated in its layout."""

import json
import shutil

import gymnasium as gym
import numpy as np
import pytest
from data.gaze_layouts import GQA, write_air, write_file

from glimpse_gym.data.datasets.air import AIR
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize(("split", "count"), [("train", 8), ("validation", 1), ("test", 1)])
def test_both_layouts_give_the_same_items_and_skip_only_the_empty_trial(tmp_path, split, count):
    raw, prepared = (AIR.load(split, root) for root in write_air(tmp_path))
    assert (len(raw), raw.empty_trials, raw.answers) == (count, count, ("no", "yes"))
    assert raw.fingerprint == prepared.fingerprint
    for item in raw.items + prepared.items:
        assert [(trial.subject, trial.correct) for trial in item.trials] == [
            ("AA", True),
            ("CC", True),
            ("DD", False),
        ]
        assert (item.size, item.boxes[item.needed].tolist(), len(item.boxes)) == (
            (500, 375),
            [[10, 20, 40, 60]],
            2,
        )


def test_attention_maps_are_resized_and_a_zero_map_stays_zero(tmp_path):
    _, root = write_air(tmp_path)
    (root / "attention_reasoning").mkdir()
    for key, record in GQA.items():
        np.save(
            root / "attention_reasoning" / f"{key}.npy",
            np.eye(256, dtype=np.float16) * (record["answer"] == "no") * 7,
        )
        write_file(root / "stimuli" / f"{record['imageId']}.jpg", (500, 375))
    env = gym.make("GlimpseVQA-v0", dataset="air", root=root, split="all")
    for scene, item in enumerate(env.unwrapped.world.data.items):
        assert env.reset(options={"scene": scene})[0]["guidance"].max() == (item.answer == "no")


def test_invalid_trial_is_reported(tmp_path, capsys):
    raw, prepared = write_air(tmp_path)
    write_file(raw / "air-fixations/fix/003/CC.mat", {"xy": np.ones((4, 2)), "t": np.ones((9, 2), np.uint16)})
    assert sum(len(item.trials) for item in AIR.load("all", raw).items) == 29
    assert "CC.mat has 4 x positions, 4 y positions and 9 durations" in capsys.readouterr().err

    file = prepared / "fixations/AiR_fixations_test.json"
    write_file(
        file, [record | {"T_start": [0] * 9, "T_end": [9] * 9} for record in json.loads(file.read_text())]
    )
    with pytest.raises(GlimpseError, match=r"record 1 \(question 00\d, subject AA\) has 4 x"):
        AIR.load("test", prepared)
    training = prepared / "fixations/AiR_fixations_train.json"
    write_file(training, json.loads(training.read_text()) * 130)
    assert len(AIR.load("all", prepared)) == 9
    assert capsys.readouterr().err.count("Skipped a trial") == 4


def test_air_joins_real_gqa_records(tmp_path, get_real_directory):
    sample = get_real_directory("GQA-sample")
    raw, _ = write_air(
        tmp_path, json.loads((sample / "questions/val_balanced_questions.json").read_text()), graphs=False
    )
    shutil.copytree(sample / "stimuli", raw / "stimuli", copy_function=shutil.copyfile)
    items = {item.task: item for item in AIR.load("all", raw).items}
    assert (len(items), items["Are there carts near the pond?"].name) == (5, "1159529.jpg")
    assert {item.size for item in items.values()} == {(800, 533), (500, 375), (375, 500)}
