"""The calls that wrote this directory with release 7a53da5, and the custom components that they used.

Paths are relative to this directory. `scores.json` holds `evaluate_run` for each of `CUSTOM_RUNS`.
"""

from dataclasses import dataclass

import numpy as np
import torch

import glimpse_gym
from glimpse_agents import compare, load_agent, train
from glimpse_gym.envs.image import ImageWorld
from glimpse_gym.sensors import Crop

IMAGES = (np.arange(30 * 36).reshape(30, 1, 6, 6) ** 2 % 251).astype(np.uint8)
IMAGE_ARGUMENTS = {"dataset": IMAGES, "glimpses": 3, "device": "cpu"}
SB3_ALGORITHMS = ["ppo", "recurrent-ppo", "a2c", "dqn"]
SB3_SETTINGS = {"steps": 24, "envs": 2, "rollout": 6, "batch_size": 6, "width": 4, "replay": 50}
IMAGINATIVE_SETTINGS = {
    **dict.fromkeys(["steps", "autoencoder_steps", "calibration_steps", "gain_steps", "latent_steps"], 1),
    **dict.fromkeys(["batch_size", "readout_batch_size", "samples", "policy_samples", "paths"], 2),
    **{"readout_steps": (1, 1), "side": 8, "latent": 2, "width": 4, "hidden": 4, "readout_width": 2},
}
QUESTION_SETTINGS = {
    "ppo": SB3_SETTINGS | {"width": 2, "memory": False},
    "answerer": {"width": 2, "hidden": 4, "steps": 1, "batch_size": 2, "questions": 1, "gain_steps": 1},
}
SCANPATH_SETTINGS = {"steps": 1, "scst_steps": 0, "batch_size": 2, "channels": 4, "hidden": 4, "context": 8}


class DimmedCrop(Crop):
    def __call__(self, images, scene, centre):
        return super().__call__(images, scene, centre) / 2


class CornerWorld(ImageWorld):
    def first_look(self, bits):
        return self.positions[0].expand(len(bits), 2)


def reward_brightness(state, observation):
    return observation["glimpse"].flatten(1).mean(1)


def compute_guidance(image, task):
    return np.eye(30, 40)


@dataclass(frozen=True)
class FixedPositionSettings:
    position: int = 5


class FixedPositionTrainer:
    def settings(self, preset, world):
        return FixedPositionSettings()

    def train(self, world, settings, run):
        run.finish({"position": torch.tensor(settings.position)})

    def load(self, run, device):
        position = int(run.weights()["position"])
        return lambda observation: position


CUSTOM_RUNS = {
    "sensor": ("GlimpseImage-v0", {"sensor": DimmedCrop(3)}),
    "reward": ("GlimpseImage-v0", {"glimpse_size": 3, "reward": reward_brightness}),
    "guidance": ("GlimpseVQA-v0", {"guidance": compute_guidance, "stride": 40, "glimpse_size": 4}),
    "world": ("CornerWorld-v0", {"glimpse_size": 3}),
    "trainer": ("GlimpseImage-v0", {"glimpse_size": 3}),
    "built-in-sensor": ("GlimpseImage-v0", {"sensor": Crop(3)}),
}
"""The environment id and arguments of each run that has one component given as an object."""


def compare_images():
    settings = dict.fromkeys(SB3_ALGORITHMS, SB3_SETTINGS) | {"imaginative": IMAGINATIVE_SETTINGS}
    policies = ["random", "uncertainty", *SB3_ALGORITHMS]
    return compare(policies, out="images", settings=settings, glimpse_size=3, **IMAGE_ARGUMENTS)


def compare_questions(questions, **overrides):
    """Compare on the first 3 scenes per split of shapes-vqa, with the answerer as the reward."""
    arguments = {"dataset": questions, "reward": "answerer", "glimpses": 2, "stride": 40, "glimpse_size": 4}
    options = {"out": "questions", "settings": QUESTION_SETTINGS, "repeats": 1, "device": "cpu"}
    return compare(["ppo"], "GlimpseVQA-v0", **options, **arguments, **overrides)


def get_arguments(name, questions):
    env_id, arguments = CUSTOM_RUNS[name]
    dataset = {"dataset": questions} if env_id == "GlimpseVQA-v0" else {}
    return IMAGE_ARGUMENTS | dataset | arguments | {"env_id": env_id}


def train_run(name, questions):
    if name == "trainer":
        return train(FixedPositionTrainer, out=name, **get_arguments(name, questions))
    settings = SB3_SETTINGS | {"width": 2, "memory": False}
    return train("ppo", out=name, settings=settings, **get_arguments(name, questions))


def evaluate_run(name, questions):
    agent = load_agent(name, FixedPositionTrainer if name == "trainer" else None)
    return glimpse_gym.evaluate(agent, repeats=1, **get_arguments(name, questions))["return"]


def train_scanpath(questions):
    arguments = {"dataset": questions, "glimpses": 2, "device": "cpu"}
    return train("scanpath", "GlimpseVQA-v0", "scanpath", settings=SCANPATH_SETTINGS, **arguments)
