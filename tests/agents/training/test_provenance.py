"""A run is never scored on its training scenes, or in an environment that is incompatible with it."""

import runpy
from dataclasses import replace

import numpy as np
import pytest
from support import ROOT, make_small_dataset

from glimpse_agents import compare, load_agent, load_perceiver, train
from glimpse_gym import GlimpseError, evaluate

IMAGE, VQA = "GlimpseImage-v0", "GlimpseVQA-v0"


@pytest.fixture(scope="module")
def imaginative_run(tmp_path_factory, images):
    settings = {"steps": 1, "autoencoder_steps": 1, "calibration_steps": 1, "readout_steps": (1, 1)}
    settings |= {"gain_steps": 0, "latent_steps": 0, "paths": 2, "width": 8}
    directory = tmp_path_factory.mktemp("imaginative")
    return train("imaginative", IMAGE, directory, settings=settings, dataset=(images, ["0", "1"] * 20))


def test_run_rejects_its_training_scenes_in_any_split(imaginative_run, images):
    resplit = {"train": images[10:], "test": images[:10]}
    with pytest.raises(GlimpseError, match="trained on 10 of these 10 test scenes"):
        compare(["random"], perceiver=imaginative_run.folder, dataset=resplit)
    with pytest.raises(GlimpseError, match="trained on 10 of these 10 test scenes"):
        evaluate(load_agent(imaginative_run.folder), IMAGE, dataset=resplit)
    comparison = compare(["random"], perceiver=imaginative_run.folder, dataset=(images, ["0", "1"] * 20))
    assert comparison.provenance["perceiver"]["overlap"] == 0


def test_renamed_classes_are_rejected(imaginative_run, images):
    perceiver = load_perceiver(imaginative_run.folder)
    with pytest.raises(GlimpseError, match="class '0' where the scenes have 'one'"):
        evaluate(lambda _: 0, IMAGE, perceiver=perceiver, dataset=(images, ["zero", "one"] * 20))


def test_overlap_within_a_published_dataset_is_counted_and_reported(ppo_settings):
    digits = make_small_dataset(IMAGE, 6)

    def read_split(split, root):
        data = digits.read(split, root)
        images = np.concatenate([data.images[:4], digits.read("train", root).images[:2]])
        return replace(data, images=images) if split == "test" else data

    dataset = replace(digits, read=read_split)
    comparison = compare(["ppo"], dataset=dataset, perceiver=None, settings={"ppo": ppo_settings})
    assert comparison.provenance["ppo"]["overlap"] == 2
    assert "2 of the scenes show an image that is also in the training data" in " ".join(
        str(comparison).split()
    )


def test_different_guidance_is_rejected(train_ppo, tmp_path):
    arguments = {"dataset": make_small_dataset(VQA, 3), "glimpses": 2}
    run = train_ppo(tmp_path, VQA, guidance="boxes", **arguments)
    with pytest.raises(GlimpseError, match="trained with the guidance 'boxes"):
        compare([run.folder], VQA, perceiver=None, **arguments)


def test_different_sensor_parameter_is_rejected(train_ppo, images, tmp_path):
    class GainSensor(runpy.run_path(str(ROOT / "examples" / "custom_sensor_and_reward.py"))["Porthole"]):
        def __init__(self, gain):
            super().__init__(2)
            self.gain = gain

    run = train_ppo(tmp_path, sensor=GainSensor(1.0))
    assert compare([run.folder], dataset=images, perceiver=None, sensor=GainSensor(1.0))
    with pytest.raises(GlimpseError, match="sensor's code or parameters differ"):
        compare([run.folder], dataset=images, perceiver=None, sensor=GainSensor(0.5))
