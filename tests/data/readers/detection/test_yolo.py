import pytest
from data.builders import describe_targets, list_names, save_noise, write_files, write_images

from glimpse_gym.data.detection_folder import from_folder
from glimpse_gym.errors import GlimpseError

BOX = "0 0.5 0.5 0.25 0.5"


def load_line(directory, line, config="names: [cat, no]"):
    """Return the targets of a 20x10 image whose label file holds `line`."""
    write_images(directory, ["images/a.png", "images/unlabelled.png"], size=(20, 10))
    write_files(directory, {"data.yaml": config, "labels/a.txt": line})
    return [target[1:] for target in describe_targets(from_folder(directory).load("all"))]


@pytest.mark.parametrize(
    ("line", "box"),
    [
        ("1 0.5 0.5 0.2 0.4", [8, 3, 12, 7]),
        ("\ufeff1.0\t0.5 0.5 0.2 0.4 0.93\r\n\r\n", [8, 3, 12, 7]),
        ("1 0.1 0.2 0.5 0.1 0.3 0.9", [2, 1, 10, 9]),
        ("1 0.5 -0.1 0.8 0.3 0.5 0.7 0.2 0.3", [4, 0, 16, 7]),
    ],
)
def test_boxes_polygons_and_oriented_boxes_give_their_bounds(tmp_path, line, box):
    assert load_line(tmp_path, line) == [("no", box)]


def test_keypoints_are_ignored(tmp_path):
    config = "kpt_shape: [2, 2]\nnames:\n  4: cat"
    assert load_line(tmp_path, "4 0.5 0.5 0.2 0.4 0.1 0.1 0.9 0.9", config) == [("cat", [8, 3, 12, 7])]


def test_fractions_refer_to_the_upright_image(tmp_path):
    save_noise(tmp_path / "a.jpg", (40, 20), orientation=6)
    write_files(tmp_path, {"classes.txt": "cat\n", "a.txt": "0 0.25 0.25 0.5 0.5"})
    assert describe_targets(from_folder(tmp_path).load("all")) == [("a.jpg", "cat", [0, 0, 10, 20])]


@pytest.mark.parametrize(
    ("image_path", "files"),
    [
        (
            "{}/images/a.png",
            {"data.yaml": "train: ../train/images\nval: ../val/images\ntest: ../test/images"},
        ),
        (
            "images/{}/a.png",
            {"x.yml": "path: /gone\ntrain: [images/train]\nval: images/val\ntest: images/test"},
        ),
        ("{}/images/a.png", {"data.yaml": "train: D:\\x\\train\nval: D:\\x\\val\ntest: D:\\x\\test"}),
        ("images/{}/a.png", {"labels/classes.txt": "cat"}),
        ("{}/a.png", {"train/_darknet.labels": "cat", "val/_darknet.labels": "cat"}),
        (
            "obj/{}_1.png",
            {"obj.names": "cat"}
            | {f"{name}.txt": f"data/obj/{name}_1.png" for name in ("train", "val", "test")},
        ),
    ],
)
def test_layouts_give_the_users_splits(tmp_path, image_path, files):
    paths = {
        split: image_path.format(split.removesuffix("idation")) for split in ("train", "validation", "test")
    }
    write_images(tmp_path, paths.values())
    write_files(
        tmp_path, {path.replace("images", "labels").replace(".png", ".txt"): BOX for path in paths.values()}
    )
    write_files(tmp_path, {name: text + "\nnames: [cat]" * (".y" in name) for name, text in files.items()})
    assert list_names(from_folder(tmp_path)) == {split: {path} for split, path in paths.items()}


@pytest.mark.parametrize(
    ("line", "config", "message"),
    [
        ("\n2 0.5 0.5 0.1 0.1", "names: [a, b]", r"a\.txt, line 2: the class 2 is not among the 2"),
        ("0 10 5 4 4", "names: [a]", "coordinates must be fractions"),
        ("0 0.5 nan 0.1 0.1", "names: [a]", "coordinates must be fractions"),
        ("0 0,5 0,5 0,1 0,1", "names: [a]", "expected a class index and then"),
        (BOX, "nc: 2\nnames: [a]", "nc is 2, but names has 1"),
        (BOX, "nc: 2", "names must be a list"),
        (BOX, "names: [a", "is not valid YAML"),
        (BOX, "train: train/images\nnames: [a]", "train is train/images, which is not in"),
    ],
)
def test_invalid_file_is_rejected_with_the_cause(tmp_path, line, config, message):
    with pytest.raises(GlimpseError, match=message):
        load_line(tmp_path, line, config)


def test_class_lists_that_differ_are_rejected(tmp_path):
    write_files(tmp_path, {"train/classes.txt": "cat\ndog", "val/classes.txt": "dog\ncat"})
    with pytest.raises(GlimpseError, match="list different classes"):
        from_folder(tmp_path)
