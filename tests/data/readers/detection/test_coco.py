import json

import numpy as np
import pytest
from data.builders import describe_targets, list_names, write_files, write_images
from PIL import ExifTags, Image

from glimpse_gym.data.detection_folder import from_folder
from glimpse_gym.data.frames import open_image
from glimpse_gym.errors import GlimpseError

CATEGORIES = [{"id": 90, "name": "cat"}, {"id": 3, "name": "dog"}, {"id": 17, "name": "person"}]
CAT = {"category_id": 90, "bbox": [1, 2, 3, 2]}


def write_coco(path, file_name="a.png", annotations=(CAT,), **image_fields):
    """Write a COCO file with one image, which is 8x6 unless `image_fields` says otherwise."""
    document = {
        "images": [{"id": 7, "file_name": file_name, "width": 8, "height": 6} | image_fields],
        "annotations": [{"image_id": 7} | annotation for annotation in annotations],
        "categories": CATEGORIES,
    }
    write_files(path.parent, {path.name: json.dumps(document)})
    return path


def test_crowds_and_repeated_classes_give_no_task(tmp_path):
    write_images(tmp_path, ["a.png"])
    person = {"category_id": 17, "bbox": [0, 0, 2, 2]}
    dog = {"category_id": "3", "segmentation": [[5, 1, 7, 2, 6, 5]]}
    for others in ([person | {"iscrowd": 1}], [person, person | {"bbox": [4, 4, 2, 2], "iscrowd": 1}]):
        data = from_folder(write_coco(tmp_path / "a.json", annotations=[CAT, CAT, dog, *others])).load("all")
        assert describe_targets(data) == [("a.png", "cat", [1, 2, 4, 4]), ("a.png", "dog", [5, 1, 7, 5])]


@pytest.mark.parametrize(
    ("annotation_path", "image_path", "file_name"),
    [
        ("annotations/instances_{}2017.json", "{}2017/a.png", "a.png"),
        ("annotations/instances_{}.json", "images/{}/a.png", "a.png"),
        ("{}/_annotations.coco.json", "{}/a.png", "a.png"),
        ("{}/labels.json", "{}/data/a.png", "a.png"),
        ("{}.json", "photos/{}/a.png", "C:\\Users\\me\\photos\\{}\\a.png"),
    ],
)
def test_layouts_pair_each_file_with_the_images_of_its_split(
    tmp_path, annotation_path, image_path, file_name
):
    names = {"train": "train", "validation": "val", "test": "test"}
    write_images(tmp_path, [image_path.format(name) for name in names.values()])
    for name in names.values():
        write_coco(tmp_path / annotation_path.format(name), file_name.format(name))
    if "instances" in annotation_path:
        write_coco(tmp_path / "annotations" / "person_keypoints_val2017.json")
    assert list_names(from_folder(tmp_path)) == {split: {image_path.format(names[split])} for split in names}
    single = from_folder(tmp_path / annotation_path.format("val"))
    assert single.splits == ("validation", "all")
    assert single.load("validation").items[0].picture == tmp_path / image_path.format("val")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_box_follows_the_rotation_if_the_declared_size_is_the_stored_one(tmp_path, orientation):
    image, exif = Image.new("L", (8, 6)), Image.Exif()
    image.paste(255, (1, 2, 4, 3))
    exif[ExifTags.Base.Orientation] = orientation
    image.save(tmp_path / "a.png", exif=exif)
    left, top, right, bottom = expected = open_image(tmp_path / "a.png").getbbox()
    stored = write_coco(tmp_path / "a.json", annotations=[CAT | {"bbox": [1, 2, 3, 1]}])
    upright_cat = CAT | {"bbox": [left, top, right - left, bottom - top]}
    upright = write_coco(tmp_path / "b.json", annotations=[upright_cat], width=6, height=8)
    for file in (stored, upright):
        assert np.array_equal(from_folder(file).load("all").items[0].boxes, [expected])


def test_boxes_are_scaled_to_a_resized_image(tmp_path):
    write_images(tmp_path, ["a.png"], size=(16, 12))
    data = from_folder(write_coco(tmp_path / "a.json")).load("all")
    assert describe_targets(data) == [("a.png", "cat", [2, 4, 8, 8])]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"file_name": "b.png"}, r"images\[0\]: there is no image 'b.png'"),
        ({"file_name": "val/a.png"}, "there is no image 'val/a.png'"),
        ({"width": 6, "height": 8}, r"are 6x8, but .*a\.png is 8x6"),
        ({"annotations": [CAT | {"category_id": 4}]}, r"annotations\[0\]: category_id 4 is not in"),
        ({"annotations": [CAT | {"image_id": 8}]}, "image_id 8 is not in"),
        ({"annotations": [CAT | {"bbox": [1, 2, 3]}]}, "bbox must hold 4 finite"),
        ({"annotations": [CAT | {"bbox": [20, 2, 3, 3]}]}, r"\(20, 2\) is outside the 8x6 image"),
        ({"annotations": [CAT | {"bbox": [0.1, 0.2, 0.3, 0.3]}]}, "bbox must be in pixels"),
        ({"annotations": [CAT, CAT | {"bbox": [4, 4, 2, 2]}]}, "has no search task"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(tmp_path, changes, message):
    write_images(tmp_path, ["train/a.png"])
    with pytest.raises(GlimpseError, match=message):
        from_folder(write_coco(tmp_path / "a.json", **changes))


def test_ambiguous_images_and_files_are_rejected(tmp_path):
    write_images(tmp_path, ["day/a.png", "night/a.png"])
    write_coco(tmp_path / "first.json")
    with pytest.raises(GlimpseError, match=r"'a\.png' is ambiguous"):
        from_folder(tmp_path)
    write_coco(tmp_path / "second.json")
    with pytest.raises(GlimpseError, match=r"several COCO files: first\.json, second\.json"):
        from_folder(tmp_path)


def test_truncated_file_of_one_split_is_not_skipped(tmp_path):
    write_images(tmp_path, ["a.png"])
    write_files(tmp_path, {"val.json": write_coco(tmp_path / "train.json").read_text("utf-8")[:60]})
    with pytest.raises(GlimpseError, match=r"val\.json is not valid JSON"):
        from_folder(tmp_path)
