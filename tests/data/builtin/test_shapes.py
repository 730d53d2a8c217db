import pickle
import re

import numpy as np
import pytest
from data.builders import load_gaze_set

from glimpse_gym.data.builtin.tabletop import COLOURS, SHAPES
from glimpse_gym.data.catalog import HOMES, find_dataset
from glimpse_gym.data.frames import load_frames
from glimpse_gym.data.guidance import load_guidance_maps
from glimpse_gym.evaluation import gaze

pytestmark = pytest.mark.usefixtures("shared_cache")


@pytest.mark.parametrize("name", ["shapes-vqa-small", "shapes-free", "shapes-search"])
def test_splits_are_disjoint_and_observers_are_marked_simulated(name):
    dataset = pickle.loads(pickle.dumps(find_dataset(HOMES[name], name)))
    items = [item for split in dataset.splits for item in dataset.load(split).items]
    assert len({item.picture.objects for item in items}) == len(items) == 800
    assert dataset.simulated
    for item in items:
        assert [trial.subject[:9] for trial in item.trials] == ["simulated"] * 10
        assert all(1 <= len(scanpath) <= 16 for scanpath in item.scanpaths())


def test_shapes_vqa_has_distinct_balanced_questions_and_disjoint_images():
    splits = [load_gaze_set("shapes-vqa", split).items for split in ("train", "validation", "test")]
    assert len(splits[0]) >= 20_000
    assert len(splits[2]) >= 1000
    images = [{item.picture.objects for item in items} for items in splits]
    assert len(set.union(*images)) == sum(map(len, images))
    for items in splits:
        assert len({(item.name, item.task) for item in items}) == len(items)
        answers = [item.answer for item in items]
        assert answers.count("yes") / answers.count("no") == pytest.approx(1, abs=0.15)


def test_answers_match_the_rendered_images():
    data = load_gaze_set("shapes-vqa")
    images, index = load_frames(data)
    for item, image in zip(data.items, images[index], strict=True):
        objects = {obj.shape: obj for obj in item.picture.objects}
        named = [objects[shape] for shape in re.findall("|".join(SHAPES), item.task)]
        a, b = named[:2]
        if "nearer" in item.task:
            answer = min(named[1:], key=lambda obj: obj.distance_to(a.x, a.y)).shape
        elif "What colour" in item.task:
            answer = max(named, key=lambda obj: obj.radius).colour
        else:
            comparisons = {
                "left": a.x < b.x,
                "higher": a.y < b.y,
                "larger": a.radius > b.radius,
                "same": a.colour == b.colour,
            }
            answer = (
                "yes" if any(word in item.task and is_true for word, is_true in comparisons.items()) else "no"
            )
        assert item.answer == answer and answer in data.answers
        assert sorted(item.boxes[item.needed].tolist()) == sorted(list(obj.box) for obj in named)
        pixel = image[:, a.y, a.x + (a.shape == "ring") * a.radius * 3 // 4].astype(int)
        assert min(COLOURS, key=lambda name: np.ptp(pixel - COLOURS[name])) == a.colour


def test_incorrect_observers_miss_the_objects_and_resemble_each_other():
    data = load_gaze_set("shapes-vqa", item_count=250)
    correct, incorrect = (gaze.human_row(data, outcome).means() for outcome in ("correct", "incorrect"))
    between = gaze.score(data, [item.scanpaths("correct") for item in data.items], "incorrect").means()
    assert correct["roi_share"] > incorrect["roi_share"] + 0.25
    assert min(correct["scanmatch"], incorrect["scanmatch"]) > between["scanmatch"] + 0.1


def test_simulated_attention_correlates_with_the_boxes_and_does_not_leak_the_answer():
    data = load_gaze_set("shapes-vqa-small", "train")
    (simulated, source), (boxes, box_source) = (
        load_guidance_maps(data, "auto"),
        load_guidance_maps(data, "boxes"),
    )
    assert (source, box_source) == ("dataset", "boxes (ground truth)")
    assert 0.5 < np.corrcoef(simulated.ravel(), boxes.ravel())[0, 1] < 0.85
    # If the first object in the question had more weight, the map would reveal the answer.
    first_wins = [
        heatmap[a.y // 8, a.x // 8] > heatmap[b.y // 8, b.x // 8]
        for item, heatmap in zip(data.items, simulated, strict=True)
        for a, b in [item.picture.objects[:2]]
    ]
    assert np.mean(first_wins) == pytest.approx(0.5, abs=0.06)
