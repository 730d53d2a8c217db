"""Times ap-gym and a reference gaze loop. `headlines.py` runs this in the peers' virtual environment."""

import json
import sys
import time

import ap_gym
import gymnasium as gym
import numpy as np
from ap_gym.envs.image import ImageClassificationDataset, ImagePerceptionConfig
from GazeParser.ScanMatch import ScanMatch
from PIL import Image

from benchmarks.timing import make_single_workload, make_vector_workload, measure_rate


class DigitDataset(ImageClassificationDataset):
    def __init__(self, images, labels):
        self.images, self.labels = images.transpose(0, 2, 3, 1), labels

    def _get_length(self):
        return len(self.images)

    def _get_num_classes(self):
        return 10

    def _get_num_channels(self):
        return 1

    def _get_data_point(self, index):
        return self.images[index], self.labels[index]

    _get_data_point_batch = _get_data_point


class MoveOnlyWrapper(gym.Wrapper):
    """Flattens observations and omits predictions: Stable-Baselines3 takes no Dict action or 0-d entry."""

    def __init__(self, env):
        super().__init__(gym.wrappers.FlattenObservation(env))
        self.action_space = env.action_space["action"]

    def step(self, action):
        return self.env.step({"action": action, "prediction": np.zeros(10, np.float32)})


def make_env(digits, num_envs=None):
    config = ImagePerceptionConfig(
        digits, sensor_size=(8, 8), step_limit=7, max_step_length=2.0, prefetch=False
    )
    if num_envs is None:
        return ap_gym.make("MNIST-v0", image_perception_config=config)
    return ap_gym.make_vec("MNIST-v0", num_envs=num_envs, image_perception_config=config)


def make_gaze_workload(frames, scanpaths):
    """Return a workload of eight fixations and a stop, with a four-scale retina and two ScanMatches."""
    rng = np.random.default_rng(0)
    images = [Image.fromarray(frame.transpose(1, 2, 0)) for frame in frames]
    matchers = [ScanMatch(Xres=320, Yres=240, Xbin=16, Ybin=12, TempBin=ms, Threshold=3.5) for ms in (0, 50)]
    sequences_by_matcher = [
        [
            [matcher.fixationToSequence(np.array(scanpath)).astype(int) for scanpath in item]
            for item in scanpaths
        ]
        for matcher in matchers
    ]

    def run_episode():
        scene = rng.integers(len(scanpaths))
        scanpath = np.column_stack([rng.integers((320, 240), size=(8, 2)), 50 * rng.integers(1, 10, 8)])
        for x, y in [(160, 120), *scanpath[:, :2].tolist()]:
            crops = [
                images[scene].crop((x - radius, y - radius, x + radius, y + radius)).reduce(radius // 8)
                for radius in (8, 16, 32, 64)
            ]
            np.stack(crops).astype(np.float32) / 255
        for matcher, human_sequences in zip(matchers, sequences_by_matcher, strict=True):
            sequence = matcher.fixationToSequence(scanpath).astype(int)
            np.mean([matcher.match(human, sequence)[0] for human in human_sequences[scene]])
        return 9

    return run_episode


def measure_ppo_rate(digits, num_envs, settings):
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv

    env = DummyVecEnv([lambda: MoveOnlyWrapper(make_env(digits))] * num_envs)
    model = PPO("MlpPolicy", env, device="cpu", **settings)
    start_time = time.process_time()
    return model.learn(8192).num_timesteps / (time.process_time() - start_time)


if __name__ == "__main__":
    request = json.load(sys.stdin)
    arrays = np.load(request["arrays_path"])
    digits = DigitDataset(arrays["digits"], arrays["labels"])
    rates = {}
    for num_envs in (1, 64, 1024):
        env = make_env(digits, None if num_envs == 1 else num_envs)
        make_workload = make_single_workload if num_envs == 1 else make_vector_workload
        actions = [env.action_space.sample() for _ in range(8)]
        rates[f"ap-gym {num_envs}"] = measure_rate(make_workload(env, actions), 1.0)
    rates["gaze"] = measure_rate(make_gaze_workload(arrays["frames"], request["scanpaths"]), 2.0)
    sys.path.append(request["site_packages"])  # the same torch and Stable-Baselines3 as in headlines.py
    rates |= {name: measure_ppo_rate(digits, *case) for name, case in request["ppo_cases"].items()}
    print(json.dumps(rates))
