"""CamVid, Cityscapes and BDD100K, on files generated in their layouts."""

import pickle

import numpy as np
import pytest
from PIL import Image
from torchvision.datasets import Cityscapes

from glimpse_gym.data.datasets.bdd100k import BDD100K
from glimpse_gym.data.datasets.camvid import CAMVID
from glimpse_gym.data.datasets.cityscapes import CITYSCAPES
from glimpse_gym.data.datasets.cityscapes_bdd100k import CITYSCAPES_BDD100K
from glimpse_gym.data.scenes import VOID
from glimpse_gym.errors import GlimpseError


def save_image(path, pixels, mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(np.asarray(pixels, np.uint8))
    if mode == "P":
        image.putpalette(np.random.default_rng(0).bytes(768))
    image.save(path)


def write_sample(image, mask, grey_level, ids, mode=None):
    """Write a uniform grey image, and a mask with one vertical stripe per id."""
    save_image(image, np.full((20, len(ids), 3), grey_level))
    save_image(mask, np.tile(ids, (20, 1)), mode)


def get_grey_levels(scenes):
    return scenes.images[:, 0, 0, 0].tolist()


def get_stripe_classes(scenes, count):
    width = scenes.class_maps.shape[2]
    return scenes.class_maps[-1, 0, ((np.arange(count) + 0.5) * width / count).astype(int)].tolist()


@pytest.fixture
def root(tmp_path):
    cityscapes_directory, bdd_directory = tmp_path / "Cityscapes", tmp_path / "BDD100K" / "bdd100k"
    for index, split in enumerate(["train"] * 10 + ["val"] * 2 + ["test"]):
        name = f"{split}/ulm/ulm_{index:06}_000019"
        image = cityscapes_directory / f"leftImg8bit/{name}_leftImg8bit.png"
        write_sample(image, cityscapes_directory / f"gtFine/{name}_gtFine_labelIds.png", index, range(34))
        save_image(cityscapes_directory / f"gtFine/{name}_gtFine_color.png", np.zeros((2, 2, 4)))
        mask = bdd_directory / f"labels/sem_seg/masks/{split}/{index:08x}.png"
        write_sample(
            bdd_directory / f"images/10k/{split}/{index:08x}.jpg",
            mask,
            100 + index,
            [*range(19), 255],
            "P" if index % 2 else None,
        )
    return tmp_path


def test_cityscapes_ids_become_train_ids(root):
    scenes = CITYSCAPES.load("validation", root)
    assert scenes.images.shape == (2, 3, 320, 640)
    assert get_stripe_classes(scenes, 34) == [label.train_id for label in Cityscapes.classes[:34]]
    assert list(scenes.classes) == [label.name for label in Cityscapes.classes if 0 <= label.train_id < 255]


def test_bdd100k_keeps_its_ids_and_skips_invalid_frames(root):
    base = root / "BDD100K/bdd100k"
    save_image(base / "images/10k/val/80a9e37d-e4548ac1.jpg", np.zeros((16, 9, 3)))
    save_image(base / "labels/sem_seg/masks/val/80a9e37d-e4548ac1.png", np.zeros((9, 16)))
    save_image(base / "images/10k/val/unlabelled.jpg", np.zeros((9, 16, 3)))
    for search_root in (root, base.parent, base):
        scenes = BDD100K.load("validation", search_root)
        assert get_grey_levels(scenes) == [110, 111]
        assert get_stripe_classes(scenes, 20) == [*range(19), VOID]


@pytest.mark.parametrize(
    ("image_directory", "mask_directory"),
    [
        ("10k", "labels"),
        ("bdd100k_images_10k/10k", "bdd100k_seg_maps/labels"),
        ("seg/images", "seg/labels"),
        ("bdd100k/seg/images", "bdd100k/seg/labels"),
    ],
)
def test_bdd100k_supports_alternative_layouts(tmp_path, image_directory, mask_directory):
    base = tmp_path / "BDD100K"
    for grey_level, name in enumerate(["a-1", "a-2", "b-1"]):
        write_sample(
            base / f"{image_directory}/val/{name}.jpg",
            base / f"{mask_directory}/val/{name}_train_id.png",
            grey_level,
            range(19),
        )
        save_image(base / f"bdd100k_drivable_maps/labels/val/{name}_drivable_id.png", np.zeros((20, 19)))
    for search_root in (tmp_path, base):
        scenes = BDD100K.load("validation", search_root)
        assert (get_grey_levels(scenes), get_stripe_classes(scenes, 19)) == ([0, 1, 2], list(range(19)))
        assert scenes.groups.tolist() == [0, 0, 1]


@pytest.mark.parametrize(
    ("names", "groups"),
    [
        ("A_000030 A_000570 A_000600 B_f00030 B_f01200", [0, 0, 1, 2, 3]),
        ("A_0030 A_0600 B_0030 C_0030 D_0030 E_0030", [0, 0, 1, 2, 3, 4]),
    ],
)
def test_camvid_is_grouped_by_segment_or_by_drive_if_there_are_five(tmp_path, names, groups):
    for name in names.split():
        write_sample(tmp_path / f"test/{name}.png", tmp_path / f"testannot/{name}.png", 1, range(12))
    assert CAMVID.load("test", tmp_path).groups.tolist() == groups


def test_cityscapes_is_grouped_by_sequence_segment(tmp_path):
    for name in ("0_000019", "0_000300", "0_005000", "1_000019"):
        mask = tmp_path / f"gtFine/val/ulm/ulm_{name}_gtFine_labelIds.png"
        write_sample(tmp_path / f"leftImg8bit/val/ulm/ulm_{name}_leftImg8bit.png", mask, 1, range(34))
    assert CITYSCAPES.load("validation", tmp_path).groups.tolist() == [0, 0, 1, 2]


def test_train_tuning_and_evaluation_splits_are_disjoint(root):
    union = pickle.loads(pickle.dumps(CITYSCAPES_BDD100K))
    assert get_grey_levels(union.load("train", root)) == [*range(9), *range(100, 110)]
    assert get_grey_levels(union.load(union.tuning_split, root)) == [9]
    assert get_grey_levels(union.load(union.evaluation_split, root)) == [10, 11]
    assert CAMVID.tuning_split == "validation"
    with pytest.raises(GlimpseError, match="train, tuning, validation"):
        union.load("test", root)


@pytest.mark.parametrize("dataset", [CAMVID, CITYSCAPES, BDD100K, CITYSCAPES_BDD100K])
def test_missing_dataset_error_has_search_paths_and_download_url(dataset):
    with pytest.raises(GlimpseError, match=r"is not in .*cache.*https://"):
        dataset.load("train")


def test_camvid_pairs_by_stem_and_marks_void(tmp_path):
    write_sample(tmp_path / "val/a.png", tmp_path / "valannot/a.png", 1, range(12))
    write_sample(tmp_path / "val/b.JPG", tmp_path / "valannot/b.png", 2, range(12))
    scenes = CAMVID.load("validation", tmp_path)
    assert scenes.images.shape == (2, 3, 176, 240)
    assert get_grey_levels(scenes) == [1, 2]
    assert get_stripe_classes(scenes, 12) == [*range(11), VOID]


@pytest.mark.parametrize(
    ("name", "pixels", "message"),
    [
        ("valannot/a.png", np.full((20, 12), 12), r"a\.png holds the value 12"),
        ("valannot/a.png", np.zeros((20, 12, 3)), r"a\.png is in mode RGB"),
        ("valannot/a.png", np.zeros((12, 20)), "is 12x20, but its mask .* is 20x12"),
        ("val/b.png", np.zeros((20, 12, 3)), r"b\.png has no mask"),
        ("val/a.jpg", np.zeros((20, 12, 3)), "share one mask"),
    ],
)
def test_invalid_image_mask_pair_raises_a_specific_error(tmp_path, name, pixels, message):
    write_sample(tmp_path / "val/a.png", tmp_path / "valannot/a.png", 1, range(12))
    save_image(tmp_path / name, pixels)
    with pytest.raises(GlimpseError, match=message):
        CAMVID.load("validation", tmp_path)


def test_real_camvid(get_real_directory):
    splits = [CAMVID.load(split, get_real_directory("CamVid")) for split in CAMVID.splits]
    assert [len(scenes) for scenes in splits] == [367, 101, 233]
    assert [len(set(scenes.groups)) for scenes in splits] == [23, 1, 13]
    percent = 100 * np.bincount(splits[0].class_maps.ravel()) / splits[0].class_maps.size
    published = [16.8, 23.3, 1.0, 31.7, 4.5, 9.7, 1.2, 1.1, 5.9, 0.6, 0.3, 3.9]
    assert percent[[*range(11), VOID]] == pytest.approx(published, abs=0.1)
