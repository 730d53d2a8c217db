import pytest
from data.builders import describe_layout, load_grey_levels, write_images

from glimpse_gym.data.image_folder import from_folder
from glimpse_gym.data.splits import SPLITS
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize("pattern", ["{split}/{label}", "{label}/{split}", "set/{split}/images/{label}"])
def test_split_directories_at_any_level(tmp_path, pattern):
    directories = [("Train", "a"), ("Train", "b"), ("val", "b"), ("test", "a")]
    write_images(
        tmp_path, [pattern.format(split=split, label=label) + "/x.png" for split, label in directories]
    )
    dataset = from_folder(tmp_path)
    assert [load_grey_levels(dataset, split) for split in SPLITS] == [[0, 1], [2], [3]]
    assert [dataset.load(split).labels.tolist() for split in SPLITS] == [[0, 1], [1], [0]]


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], r"no file that ends in \.jpg"),
        (["a/1.png", "b/2.png", "loose.png"], r"loose\.png is outside the class directories"),
        (["train/1.png", "test/2.png", "extra/3.png"], r"3\.png is outside the split directories"),
        (["val/1.png", "test/2.png"], "none of them is train"),
        (
            ["train/a/1.png", "train/b/2.png", "test/B/3.png"],
            "test split .* class 'B', which is not in train",
        ),
        (["train/a/1.png", "train/b/2.png", "new/a/3.png", "new/b/4.png"], "train/ looks like a split"),
        (["a/1.png", "b/2.png", "test/a/3.png", "test/b/4.png"], "test/ looks like a split"),
        (["images/1.png", "depth/1.png"], "images/ and depth/ would be classes"),
        (["cat/1.png", "dog/2.png", "new/cat/3.png", "new/dog/4.png"], "both beside and inside new/"),
        (["A/cat/1.png", "A/dog/2.png", "B/cat/3.png", "B/4.png"], r"4\.png is outside the class"),
        (["train/photos/1.png", "test/2.png"], r"2\.png is outside the class"),
        (["only.png"], 'test split .* is empty.*split="all"'),
    ],
)
def test_ambiguous_layouts_are_rejected(tmp_path, names, message):
    write_images(tmp_path, names)
    with pytest.raises(GlimpseError, match=message):
        from_folder(tmp_path).load("test")


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("training_set", "test_set"),
        ("seg_train/seg_train", "seg_test/seg_test"),
        ("train2017", "test2017"),
        ("train", "eval"),
        ("TrainImages", "TestImages"),
        ("trainset", "testset"),
        ("Training Data", "Holdout"),
        ("DIV2K_train_HR", "DIV2K_test_HR"),
        ("Training", "PublicTest"),
        ("train/images", "test/images"),
    ],
)
def test_alternative_split_directory_names(tmp_path, train, test):
    write_images(
        tmp_path, [f"{train}/{label}/{index}.png" for label in ("cat", "dog") for index in range(10)]
    )
    write_images(tmp_path, [f"{test}/cat/a.png", f"{test}/dog/b.png"], start=20)
    dataset = from_folder(tmp_path)
    assert load_grey_levels(dataset, dataset.evaluation_split) == [20, 21]
    assert sorted(load_grey_levels(dataset, "train") + load_grey_levels(dataset, "validation")) == list(
        range(20)
    )
    assert dataset.load("test").classes == ("cat", "dog")
    assert dataset.load("test").labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("train/1 eval/2 test/3", "train: validation: test:"),
        ("training/1 validation/2 evaluation/3", "train: validation: test:"),
        ("seg_train/a/1 seg_test/a/2 seg_train/b/3 seg_pred/seg_pred/4", "train:a test:a train:b -"),
        ("train_cats/1 train_dogs/2 test_cats/3", "train:cats train:dogs test:cats"),
        ("a/x/train/1 a/x/test/2 b/x/train/3", "train:a test:a train:b"),
        ("train2017/1 val2017/2 annotations/train2017/1", "train: validation: -"),
        ("images/1 masks/1", "train: -"),
        ("JPEGImages/1 SegmentationClass/1", "train: -"),
        ("images/train/1 images/val/2 annotations/train/1", "train: validation: -"),
        ("train/1 trainannot/1 test/2 testannot/2", "train: - test: -"),
        ("ISIC_Training_Input/1 ISIC_Training_GroundTruth/1", "train: -"),
        ("a/images/1 a/masks/1 b/images/2", "train:a - train:b"),
        ("a/1 a/1_mask b/2_mask", "train:a - train:b"),
        (
            "bullet_train/1 test_tube/2 train/3 cat/4",
            "train:bullet_train train:test_tube train:train train:cat",
        ),
        ("mask/1 no_mask/1 train/1", "train:mask train:no_mask train:train"),
        ("gas_mask/1 picture_frame/1 cat/1", "train:gas_mask train:picture_frame train:cat"),
        ("face_images/1 face_mask_images/1", "train:face_images train:face_mask_images"),
        ("A/cat/1 A/dog/2 B/cat/3 B/dog/4", "train:cat train:dog train:cat train:dog"),
        ("batch1/images/cat/1 batch1/images/dog/2 batch2/images/cat/3", "train:cat train:dog train:cat"),
        ("site_a/train/cat/1 site_a/test/dog/2 site_b/train/dog/3", "train:cat test:dog train:dog"),
        ("cat/A/1 cat/B/2 dog/A/3", "train:cat train:cat train:dog"),
        ("cat/siamese/1 cat/manx/2 dog/pug/3", "train:cat train:cat train:dog"),
        ("train/cat/1 train/dog/2 val/cat/3 test/4", "train:cat train:dog validation:cat -"),
    ],
)
def test_split_and_class_of_each_file(tmp_path, names, expected):
    assert describe_layout(tmp_path, names) == expected


def test_ambiguous_class_level_is_selected_by_the_labels_option(tmp_path):
    names = "cat/indoor/1 cat/outdoor/2 dog/indoor/3"
    with pytest.raises(GlimpseError, match=r"labels=1 for \(cat, dog\), or labels=2 for \(indoor, outdoor\)"):
        describe_layout(tmp_path, names)
    assert from_folder(tmp_path, labels=1).load("all").classes == ("cat", "dog")
    assert describe_layout(tmp_path, names, "2") == "train:indoor train:outdoor train:indoor"
    with pytest.raises(GlimpseError, match=r"labels is 3, but .* no class directories at that level"):
        from_folder(tmp_path, labels=3)
