import pickle
import shutil

import gymnasium as gym
import pytest
from data.builders import list_names, write_files, write_images

from glimpse_gym.data.detection_folder import from_folder, is_detection_source
from glimpse_gym.errors import GlimpseError


def write_dataset(directory, names, config="", size=(8, 6)):
    """Write a YOLO data set with one small object at the top left of each image."""
    write_images(directory, [f"{name}.png" for name in names], size=size)
    labels = {f"{name}.txt": "0 0.1 0.1 0.02 0.02" for name in names}
    write_files(directory, labels | {"data.yaml": f"{config}\nnames: [cat]"})


@pytest.mark.parametrize("config", ["", "train: images", "train: images\nval: images"])
def test_generated_splits_keep_duplicates_and_augmented_copies_together(tmp_path, config):
    write_dataset(tmp_path, [f"images/{index}_png.rf.{copy}" for index in range(20) for copy in "ab"], config)
    for index in range(10):
        for suffix in ("png", "txt"):
            shutil.copy(
                tmp_path / f"images/{index}_png.rf.a.{suffix}", tmp_path / f"images/{index}_copy.{suffix}"
            )
    splits = list_names(pickle.loads(pickle.dumps(from_folder(tmp_path))))
    originals = {split: {name.partition("_")[0] for name in names} for split, names in splits.items()}
    assert {split: len(names) for split, names in originals.items()} == {
        "train": 14,
        "validation": 2,
        "test": 4,
    }


def test_duplicate_of_an_evaluation_image_leaves_train_and_tuning_is_held_out(tmp_path):
    write_dataset(
        tmp_path, [*(f"train/{index}" for index in range(11)), "valid/a"], "train: train\nval: valid"
    )
    shutil.copy(tmp_path / "valid/a.png", tmp_path / "train/0.png")
    dataset = from_folder(tmp_path)
    splits = list_names(dataset)
    assert {split: len(names) for split, names in splits.items()} == {
        "train": 9,
        "tuning": 1,
        "validation": 1,
    }
    assert "train/0.png" not in splits["train"] | splits["tuning"]
    assert (dataset.evaluation_split, len(dataset.load("all"))) == ("validation", 12)


def test_environment_rewards_zooming_on_the_target(tmp_path):
    write_dataset(tmp_path, ["a"], size=(1000, 500))
    env = gym.make("GlimpseSearch-v0", dataset=str(tmp_path / "data.yaml"))
    assert env.reset(seed=0)[1]["task"] == "cat"
    boxes = ([0.5, 0.5, 0.7, 0.9], [0, 0, 0.5, 1], [0, 0, 0.25, 0.5])  # elsewhere, too coarse, and sharp
    assert [env.step(box)[1] for box in boxes] == [0, 0, 1]


def test_other_paths_are_rejected_with_the_expected_formats(tmp_path):
    write_images(tmp_path, ["a.png"])
    assert not is_detection_source(tmp_path)
    with pytest.raises(GlimpseError, match=r"Found no detection set .* COCO .* YOLO"):
        from_folder(tmp_path)
    write_files(tmp_path, {"classes.txt": "cat"})
    assert not is_detection_source(tmp_path)
    write_files(tmp_path, {"a.txt": ""})
    assert is_detection_source(tmp_path)
    with pytest.raises(GlimpseError, match=r"Expected a directory, a COCO \.json file"):
        from_folder(tmp_path / "a.png")
