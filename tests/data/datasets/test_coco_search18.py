"""COCO-Search18, on files generated in its layout."""

import json

import gymnasium as gym
import numpy as np
import pytest
from data.gaze_layouts import make_coco_records, run_score, write_coco, write_file

from glimpse_agents.cli import main
from glimpse_gym.data.datasets.coco_search18 import COCO_SEARCH18, COCO_SEARCH18_ABSENT
from glimpse_gym.data.guidance import load_guidance_maps
from glimpse_gym.errors import GlimpseError


def test_both_releases_give_the_same_scanpaths(tmp_path):
    official = COCO_SEARCH18.load("validation", write_coco(tmp_path / "a", make_coco_records()))
    rescaled = COCO_SEARCH18.load(
        "validation", write_coco(tmp_path / "b", make_coco_records(512 / 1680), "_split3")
    )
    assert [item.task for item in official.items] == ["car", "stop sign"]
    for expected, actual in zip(official.items, rescaled.items, strict=True):
        assert expected.size == actual.size == (1680, 1050)
        np.testing.assert_allclose(actual.scanpaths(), expected.scanpaths())
        np.testing.assert_allclose([expected.boxes, actual.boxes], [[[210, 105, 630, 315]]] * 2)


def test_scoring_needs_no_images_and_environment_reports_missing_ones(tmp_path, capsys):
    write_coco(tmp_path, make_coco_records())
    write_file(tmp_path / "images/car/000000000042.jpg", (168, 105))
    main(["score", "--dataset", "coco-search18", "--root", str(tmp_path), "--json"])
    assert json.loads(capsys.readouterr().out)["human"]["pairs"] == 4
    with pytest.raises(GlimpseError, match=r"Missing 1 of 2 images: .*stop sign.000000000042"):
        gym.make("GlimpseSearch-v0", dataset="coco-search18", root=tmp_path, split="validation")


def test_partitions_are_never_mixed(tmp_path):
    write_coco(write_coco(tmp_path, make_coco_records()), make_coco_records(), "_split2", "train")
    with pytest.raises(GlimpseError, match="train_split1"):
        COCO_SEARCH18.load("train", tmp_path)


def test_tuning_split_is_a_tenth_of_the_training_images(tmp_path):
    records = [record | {"name": f"{n}.jpg"} for n in range(20) for record in make_coco_records()]
    write_coco(tmp_path, records, split="train")
    train, tuning = (
        {item.name for item in COCO_SEARCH18.load(split, tmp_path).items} for split in ("train", "tuning")
    )
    assert (len(train), len(tuning), len(train | tuning)) == (18, 2, 20)


def test_confident_detections_of_the_target_are_the_guidance(tmp_path):
    write_file(write_coco(tmp_path, make_coco_records()) / "images/car/000000000042.jpg", (400, 300))
    detections = [
        ("car", 0.9, [0, 0, 100, 100]),
        ("car", 0.7, [200, 200, 300, 300]),
        ("cup", 0.9, [200, 0, 300, 100]),
    ]
    records = [
        {"image_id": "000000000042", "category": category, "score": score, "bbox": box}
        for category, score, box in detections
    ]
    write_file(tmp_path / "detectors/coco_search18_detector.json", records)
    maps, source = load_guidance_maps(COCO_SEARCH18.load("validation", tmp_path), "auto")
    assert (source, maps[0, :10, :10].min(), maps.sum()) == ("dataset", 1, 100)


def test_test_split_has_rescaled_positions_official_boxes_and_extra_durations(tmp_path):
    rescaled_records = [
        record | {"bbox": [210, 105, 420, 210], "T": [*record["T"], 999]}
        for record in make_coco_records(512 / 1680)
    ]
    write_coco(write_coco(tmp_path, make_coco_records()), rescaled_records, "", "test")
    item = COCO_SEARCH18.load("test", tmp_path).items[0]
    np.testing.assert_allclose(item.scanpaths()[0], [[840, 525, 200], [420, 210, 150], [1260, 840, 300]])
    assert item.boxes.tolist() == [[210, 105, 630, 315]]


def test_target_absent_trials_have_no_box_and_follow_their_split_field(tmp_path):
    records = [
        {key: value for key, value in record.items() if key != "bbox"}
        | {"condition": "absent", "split": "valid" if record["task"] == "car" else "train"}
        for record in make_coco_records()
    ]
    write_file(tmp_path / "coco_search18_fixations_TA_trainval.json", records)
    assert [(item.task, len(item.boxes)) for item in COCO_SEARCH18.load("validation", tmp_path).items] == [
        ("car", 0)
    ]
    write_coco(tmp_path, make_coco_records())
    assert [
        len(dataset.load("validation", tmp_path)) for dataset in (COCO_SEARCH18, COCO_SEARCH18_ABSENT)
    ] == [
        2,
        1,
    ]


def test_paper_protocol_counts_only_trials_on_target(tmp_path, capsys):
    first = make_coco_records(512 / 1680)[0] | {"fixOnTarget": True}
    others = [{"subject": 2}, {"subject": 3, "X": [500] * 3}, {"subject": 4, "fixOnTarget": False}]
    write_coco(tmp_path, [first, *(first | other for other in others)], "")
    standard, paper = (
        run_score(capsys, "coco-search18", tmp_path, "--protocol", protocol)["human"]
        for protocol in ("standard", "paper")
    )
    assert (standard["pairs"], standard["sed_best"], paper["pairs"], paper["sed_best"]) == (12, 0.75, 6, 0)
    with pytest.raises(SystemExit):
        run_score(capsys, "coco-search18", write_coco(tmp_path, make_coco_records()), "--protocol", "paper")
    assert "no fixOnTarget" in capsys.readouterr().err


def test_record_with_unequal_list_lengths_is_identified(tmp_path):
    records = make_coco_records()
    records[2] |= {"X": [1] * 4, "Y": [1] * 4, "T": [100] * 3}
    with pytest.raises(
        GlimpseError, match=r"record 3 \(000000000042.jpg, car, subject 1\) has 4 x .* 3 durations"
    ):
        COCO_SEARCH18.load("validation", write_coco(tmp_path, records))
