"""VisDrone, on files generated in its layout."""

import pytest
from data.builders import describe_targets, write_files, write_images

from glimpse_gym.data.datasets.visdrone import VISDRONE
from glimpse_gym.errors import GlimpseError

ANNOTATIONS = {
    "0000007_00001_d_0000001": [
        "10,5,20,10,1,4,0,0",
        "40,5,20,10,1,4,0,0",  # a second car
        "70,40,20,30,1,9,1,0,",  # a bus that extends beyond the image
        "1,2,3,4,1,1,0,2",
        "0,0,50,4,0,0,0,0",  # an ignored region
        "5,30,9,9,0,11,0,0",  # others
    ],
    "0000008_00001_d_0000002": ["4,4,8,8,1,10,0,0", "4,4,0,8,1,3,0,0"],  # the bicycle has no area
}


def write_split(directory):
    write_images(directory, [f"images/{stem}.jpg" for stem in ANNOTATIONS], size=(80, 60))
    write_files(directory, {f"annotations/{stem}.txt": "\n".join(rows) for stem, rows in ANNOTATIONS.items()})


@pytest.mark.parametrize(("depth", "root_depth"), [(1, 0), (2, 0), (1, 1)])
def test_targets_are_the_only_objects_of_their_class(tmp_path, depth, root_depth):
    write_split(tmp_path.joinpath(*["VisDrone2019-DET-test-dev"] * depth))
    data = VISDRONE.load("test", tmp_path.joinpath(*["VisDrone2019-DET-test-dev"] * root_depth))
    first, second = (f"{stem}.jpg" for stem in ANNOTATIONS)
    assert describe_targets(data) == [
        (first, "bus", [70, 40, 80, 60]),
        (first, "pedestrian", [1, 2, 4, 6]),
        (second, "motor", [4, 4, 12, 12]),
    ]
    assert [item.group for item in data.items] == ["0000007", "0000007", "0000008"]
    assert data.items[0].classes == ("car", "car", "bus", "pedestrian")


def test_changed_annotation_is_read_again_and_its_error_names_the_line(tmp_path):
    write_split(directory := tmp_path / "VisDrone2019-DET-val")
    assert len(VISDRONE.load("validation", tmp_path)) == 3
    write_files(directory, {"annotations/0000008_00001_d_0000002.txt": "\n3 0.5 0.5 0.1 0.1"})
    with pytest.raises(GlimpseError, match=r"0000002\.txt, line 2: expected the integers left, top"):
        VISDRONE.load("validation", tmp_path)
    with pytest.raises(GlimpseError, match="Expected VisDrone2019-DET-train/"):
        VISDRONE.load("train", tmp_path)


def test_real_test_split_has_the_known_counts(get_real_directory):
    data = VISDRONE.load("test", get_real_directory("VisDrone"))
    assert (len(data), len({item.group for item in data.items}), data.foreign) == (1908, 54, "")
