import numpy as np
import pytest

from glimpse_gym.data.builtin import digits, solids, streets
from glimpse_gym.data.builtin.digits import DIGITS
from glimpse_gym.data.builtin.solids import SOLIDS
from glimpse_gym.data.builtin.streets import STREETS

pytestmark = pytest.mark.usefixtures("shared_cache")


@pytest.mark.parametrize(
    ("dataset", "shape", "min_accuracy", "max_accuracy"),
    [(DIGITS, (1, 28, 28), 0.7, 0.97), (SOLIDS, (1, 224, 384), 0.6, 0.99)],
)
def test_nearest_mean_classifier_is_accurate_but_imperfect(dataset, shape, min_accuracy, max_accuracy):
    splits = train, _, test = [dataset.load(split) for split in dataset.splits]
    assert train.images.shape[1:] == shape
    assert len({image.tobytes() for scenes in splits for image in scenes.images}) == sum(map(len, splits))
    assert np.ptp(np.bincount(train.labels)) == 0
    means = np.array(
        [train.images[train.labels == label].mean(0).ravel() for label in range(len(train.classes))]
    )
    scores = test.images.reshape(len(test), -1) @ means.T - (means**2).sum(1) / 2
    assert min_accuracy < np.mean(scores.argmax(1) == test.labels) < max_accuracy


def test_streets_are_distinct_and_class_maps_match_the_images():
    splits = train, _, _ = [STREETS.load(split) for split in STREETS.splits]
    assert len({image.tobytes() for scenes in splits for image in scenes.images}) == sum(map(len, splits))
    assert train.images.shape == (1500, 3, 64, 96)
    frequencies = np.array([(train.class_maps == label).mean(0) for label in range(len(train.classes))])
    assert np.allclose(frequencies.sum(0), 1)
    assert frequencies.mean((1, 2)).min() > 0.005
    assert frequencies.max(0).mean() < 0.65  # the per-pixel majority class is often wrong
    red, green, blue = train.images.transpose(1, 0, 2, 3)[:, train.class_maps == streets.GRASS]
    assert np.mean((green > red) & (green > blue)) > 0.9


@pytest.mark.parametrize(
    "generate", [digits.generate_digits, solids.generate_solids, streets.generate_streets]
)
def test_generation_is_determined_by_the_seed(generate):
    first, again, other = (generate(12, np.random.default_rng(seed))["images"] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).any()
