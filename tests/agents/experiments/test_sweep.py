"""A sweep equals one comparison per value, and shares its perceiver wherever that is valid."""

from dataclasses import make_dataclass

import pytest
import torch
from support import MeanImage, make_small_dataset

from glimpse_agents import compare, load_perceiver
from glimpse_gym import Comparison, GlimpseError, evaluate

IMAGE = "GlimpseImage-v0"
DATASET = make_small_dataset(IMAGE, 5)


class PerceiverTrainer:
    """Stores the glimpse count and size of each world that it is trained on."""

    name = "mean"

    def settings(self, preset, world):
        return make_dataclass("Settings", [])()

    def train(self, world, settings, run):
        run.finish({"worlds": torch.tensor([[w.glimpses, w.sensor.size] for w in run.variants])})

    def load(self, run, device):
        return lambda observation: 0

    def load_perceiver(self, run, device):
        return MeanImage()


class VariantTrainer(PerceiverTrainer):
    trains_on_variants = True


def list_trained_worlds(directory):
    runs = [load_perceiver(path).trained_on.run for path in directory.glob("mean-*")]
    return sorted(run.weights()["worlds"].tolist() for run in runs)


def test_sweep_equals_separate_comparisons_and_extends_by_value_and_policy(tmp_path, computed_parts):
    arguments = {"dataset": DATASET, "perceiver": MeanImage}
    compare(["random"], sweep={"glimpses": [2, 3]}, out=tmp_path, **arguments)
    compare(["coverage"], sweep={"glimpses": [2, 3]}, out=tmp_path, **arguments)
    compare(["random", "coverage"], sweep={"glimpses": range(2, 5)}, out=tmp_path, **arguments)
    assert computed_parts == ["episodes"] * 6 and not (tmp_path / "earlier").exists()
    actual = Comparison.load(tmp_path)
    assert actual.episodes.groupby("glimpses")["length"].mean().to_dict() == {2: 2, 3: 3, 4: 4}
    for glimpses, comparison in actual.sweep.items():
        assert comparison.record == compare(["random", "coverage"], glimpses=glimpses, **arguments).record


@pytest.mark.parametrize(
    ("trainer", "sweep", "trained_worlds", "evaluators"),
    [
        (PerceiverTrainer, {"glimpses": [2, 4, 3]}, [[[4, 8]]], [0, 0, 0]),
        (PerceiverTrainer, {"glimpse_cost": [0, 1]}, [[[7, 8]]], [0, 0]),
        (PerceiverTrainer, {"glimpse_size": [4, 8]}, [[[7, 4]], [[7, 8]]], [0, 1]),
        (VariantTrainer, {"glimpse_size": [4, 8]}, [[[7, 4], [7, 8]]], [0, 0]),
        (VariantTrainer, {"dataset": [DATASET, DATASET.load("test").images]}, [[[7, 8]], [[8, 7]]], [0, 1]),
    ],
)
def test_one_perceiver_scores_all_values_where_that_is_valid(
    tmp_path, trainer, sweep, trained_worlds, evaluators
):
    arguments = {} if "dataset" in sweep else {"dataset": DATASET}
    record = compare(["random"], perceiver=trainer, sweep=sweep, out=tmp_path, **arguments).record["sweep"]
    assert list_trained_worlds(tmp_path) == trained_worlds
    assert record["evaluators"] == evaluators
    assert (f"mean was trained for each value of {next(iter(sweep))}" in str(record["reason"])) == any(
        evaluators
    )


def test_shared_perceiver_rejects_a_sensor_that_it_was_not_trained_on(tmp_path):
    compare(
        ["random"], perceiver=VariantTrainer, sweep={"glimpse_size": [4, 8]}, dataset=DATASET, out=tmp_path
    )
    perceiver = load_perceiver(next(tmp_path.glob("mean-*")))
    with pytest.raises(GlimpseError, match="incompatible"):
        evaluate(lambda _: 0, IMAGE, perceiver=perceiver, dataset=DATASET, glimpse_size=6)


@pytest.mark.parametrize(
    ("sweep", "message"),
    [
        ({"glimpses": [2], "stride": [1]}, "one argument"),
        ({"glimpses": 3}, "list of one or more"),
        ({"glimpses": []}, "list of one or more"),
        ({"sensor": "crop"}, "list of one or more"),
        ({"glimpses": [2, 2]}, "got 2 twice"),
        ({"glimpses": [2, 0]}, "glimpses of GlimpseImage-v0 cannot be 0"),
        ({"glimpse": [2]}, "Did you mean 'glimpses'"),
        ({"dataset": ["digits"]}, "given twice"),
    ],
)
def test_invalid_sweep_is_rejected_before_anything_is_written(tmp_path, sweep, message):
    with pytest.raises(GlimpseError, match=message):
        compare(["random"], sweep=sweep, dataset=DATASET, out=tmp_path)
    assert not list(tmp_path.iterdir())
