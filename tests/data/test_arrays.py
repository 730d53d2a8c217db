import copy
import pickle

import numpy as np
import pytest
import torch
from data.builders import CHANNELS_LAST, IMAGES, LABELS
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset
from torchvision import datasets, transforms

from glimpse_gym.data.arrays import from_memory
from glimpse_gym.data.scenes import Scenes
from glimpse_gym.data.splits import SPLITS
from glimpse_gym.errors import GlimpseError

PIL_IMAGES = [Image.fromarray(image) for image in CHANNELS_LAST]


class ImageStream(IterableDataset):
    def __iter__(self):
        return zip(PIL_IMAGES, LABELS, strict=True)


CONTAINERS = {
    "channels first": (IMAGES, LABELS),
    "channels last": (CHANNELS_LAST, LABELS.tolist()),
    "floats": [CHANNELS_LAST / 255, LABELS[:, None].astype(float)],
    "half floats": ((IMAGES / 255).astype(np.float16), LABELS),
    "int64": (IMAGES.astype(np.int64), LABELS.astype(str)),
    "tensors": (torch.tensor(IMAGES / 255, requires_grad=True), torch.tensor(LABELS)),
    "list of arrays": (list(CHANNELS_LAST), LABELS),
    "list of PIL images": (PIL_IMAGES, LABELS),
    "list of items": list(zip(IMAGES, LABELS, strict=True)),
    "list of dicts": [{"image": image, "label": label} for image, label in ImageStream()],
    "tensor data set": TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS)),
    "subset": Subset(TensorDataset(torch.tensor(IMAGES), torch.tensor(LABELS)), range(40)),
    "stream": ImageStream(),
    "scenes": Scenes(IMAGES, LABELS),
    "splits": {"train": (IMAGES[:30], LABELS[:30]), "val": (CHANNELS_LAST[30:], LABELS[30:])},
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_gives_the_same_scenes(container):
    dataset = pickle.loads(pickle.dumps(from_memory(CONTAINERS[container])))
    scenes = dataset.load("all")
    assert scenes.fingerprint == Scenes(IMAGES, LABELS, classes=tuple("0123")).fingerprint
    assert scenes.images.flags.c_contiguous
    contents = [image.tobytes() for split in dataset.splits[:3] for image in dataset.load(split).images]
    assert sorted(contents) == sorted(image.tobytes() for image in IMAGES)


@pytest.mark.parametrize("data", [IMAGES, torch.from_numpy(IMAGES), {"train": IMAGES}])
def test_splits_are_views_in_order(data):
    dataset = from_memory(data)
    assert copy.deepcopy(dataset) is dataset
    for split, indices in zip(SPLITS, (slice(32), slice(32, 36), slice(36, 40)), strict=True):
        assert np.shares_memory(dataset.load(split).images, IMAGES)
        assert (dataset.load(split).images == IMAGES[indices]).all()


def test_greyscale_and_boolean_images():
    assert (from_memory(IMAGES[:, 0]).load("all").images == IMAGES[:, :1]).all()
    assert (from_memory(CHANNELS_LAST[..., :1] > 99).load("all").images == 255 * (IMAGES[:, :1] > 99)).all()


def test_data_sorted_by_class_has_every_class_in_every_split():
    dataset = from_memory((IMAGES, np.sort(LABELS)))
    assert [np.bincount(dataset.load(split).labels).tolist() for split in SPLITS] == [
        [8] * 4,
        [1] * 4,
        [1] * 4,
    ]


def test_duplicates_stay_in_one_split():
    dataset = from_memory(np.concatenate([IMAGES, IMAGES]))
    assert [len(dataset.load(split)) for split in SPLITS] == [64, 8, 8]
    assert (dataset.load("test").images == IMAGES[[36, 37, 38, 39] * 2]).all()
    explicit = from_memory({"test": IMAGES[:5], "train": IMAGES, "validation": IMAGES[4:9]})
    assert [len(explicit.load(split)) for split in SPLITS] == [31, 4, 5]
    assert (explicit.load("train").images == IMAGES[9:]).all()


@pytest.mark.parametrize("transform", [None, transforms.ToTensor()])
def test_torchvision_dataset_of_mixed_sizes(tmp_path, transform):
    for index, image in enumerate([*PIL_IMAGES[:5], PIL_IMAGES[5].resize((30, 30))]):
        (tmp_path / "ab"[index // 3]).mkdir(exist_ok=True)
        image.save(tmp_path / "ab"[index // 3] / f"{index}.png")
    scenes = from_memory(datasets.ImageFolder(tmp_path, transform)).load("all")
    assert (scenes.images[:5] == IMAGES[:5]).all()
    assert (scenes.classes, scenes.labels.tolist()) == (("a", "b"), [0, 0, 0, 1, 1, 1])


def test_one_rgb_image_among_greyscale_images_keeps_its_colour():
    grey = PIL_IMAGES[0].convert("L")
    images = from_memory([grey, PIL_IMAGES[1], *[grey] * 500]).load("all").images
    assert (images[1] == IMAGES[1]).all()
    assert (images[0] == np.asarray(grey)).all()


def test_non_scalar_targets_give_no_labels():
    assert from_memory([(image, image) for image in PIL_IMAGES[:2]]).load("all").labels is None


def test_validation_entry_is_for_evaluation_without_a_test_entry():
    dataset = from_memory({"train": IMAGES[:30], "val": IMAGES[30:]})
    assert (dataset.load(dataset.evaluation_split).images == IMAGES[30:]).all()
    assert (dataset.load(dataset.tuning_split).images == IMAGES[27:30]).all()
    assert (dataset.load("train").images == IMAGES[:27]).all()


def test_class_missing_from_train_is_rejected():
    dataset = from_memory({"train": (IMAGES[:4], list("abab")), "eval": (IMAGES[4:6], list("aB"))})
    with pytest.raises(GlimpseError, match="test split of arrays has the class 'B'"):
        dataset.load("train")


@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_binary_images_are_scaled_unless_another_image_exceeds_one(dtype):
    bits = (IMAGES > 99).astype(dtype)
    for data in (bits, list(bits)):
        assert (from_memory(data).load("all").images == 255 * bits).all()
    assert (from_memory({"train": IMAGES, "test": bits}).load("test").images == bits).all()


def test_high_depth_images_share_one_white_level():
    values = np.concatenate([IMAGES[:1, 0] % 2, IMAGES[1:, 0]])
    images = [Image.fromarray(image.astype(np.int32)) for image in values]
    assert (from_memory(images).load("all").images[:, 0] == values).all()


def test_images_of_another_aspect_ratio_can_be_cropped():
    tall = np.concatenate(CHANNELS_LAST[:3])
    images = from_memory([*PIL_IMAGES[:4], Image.fromarray(tall)], fit="crop").load("all").images
    assert (images[4] == IMAGES[1]).all()


def test_groups_follow_their_scenes_and_stay_in_one_split():
    groups = np.arange(40) % 10
    dataset = from_memory(Scenes(IMAGES, groups=groups))
    assert [set(dataset.load(split).groups) for split in SPLITS] == [set(range(8)), {8}, {9}]
    assert (dataset.load("test").images == IMAGES[9::10]).all()
    splits = {
        "train": Scenes(IMAGES[:30], groups=groups[:30]),
        "test": Scenes(IMAGES[30:], groups=groups[30:]),
    }
    assert (from_memory(splits).load("all").groups == groups).all()


def test_class_maps_follow_their_scenes():
    maps = IMAGES[:, 0] % 2
    assert (from_memory(Scenes(IMAGES, None, maps, ("a", "b"))).load("test").class_maps == maps[36:]).all()


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CHANNELS_LAST[0], r"shape \(6, 8, 3\)"),
        (np.zeros((9, 3, 8, 3)), "Cannot infer"),
        (np.zeros((9, 784)), "Cannot infer"),
        (np.zeros((0, 8, 8)), "Cannot infer"),
        (IMAGES * 1.0, "Image 0 has values from"),
        (IMAGES / 255 - 0.5, "no normalisation"),
        (np.where(np.arange(40)[:, None, None] == 7, np.nan, IMAGES[:, 0] / 255), "Image 7 .*nan"),
        ((IMAGES, LABELS[1:]), r"labels must have shape \(40,\).* got \(39,\)"),
        ((IMAGES, np.eye(4)[LABELS]), "one per image"),
        ((IMAGES, LABELS - 1), "Label 0 is -1"),
        ((IMAGES, LABELS / 2), r"Label 1 is 0\.5"),
        ((IMAGES, np.array(["a", None] * 20)), "Label 1 is None"),
        ({"tarin": IMAGES}, "Did you mean 'train'"),
        ({"test": IMAGES}, "needs a 'train'"),
        ({"train": IMAGES, "test": IMAGES[:, 0]}, r"test has images of shape \(1, 6, 8\)"),
        ({"train": (IMAGES, LABELS), "test": IMAGES}, "test has .* no labels"),
        (Scenes(IMAGES, LABELS, classes=("a",)), "class count 1, got 3"),
        (Scenes(IMAGES, None, IMAGES[:, 0], ("a",)), "Class map 0 holds"),
        (DataLoader(PIL_IMAGES), "dataset must be .* got DataLoader"),
        (3, "dataset must be .* got int"),
        ([], "no images"),
        (["a.png"], "Item 0 must be .* got str"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_data_is_rejected(data, message):
    with pytest.raises(GlimpseError, match=message):
        from_memory(data)
