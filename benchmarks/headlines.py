"""The headline comparisons, on MNIST and OSIE, which are downloaded if they are missing."""

import sysconfig
import tempfile
import time
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from stable_baselines3 import PPO

from benchmarks.environments import measure_step_rate
from benchmarks.timing import Measurement, measure_rate, run_peers, time_methods
from glimpse_agents import GlimpseVecEnv
from glimpse_gym.data.scanpath import FRAME

PPO_CASES = {
    "64 envs, n_steps=128, batch_size=1024": (64, {"n_steps": 128, "batch_size": 1024}),
    "4 envs, default settings": (4, {}),
}


def make_minimal_workload(images, num_envs=1024):
    """Return a workload that computes only the crop and the `surprise` reward, directly in torch."""
    mean_image = images.float().mean(0) / 255
    offsets = torch.arange(8)
    env_indices = torch.arange(num_envs).view(-1, 1, 1)
    corners = torch.randint(21, (7, 2, num_envs, 1, 1))

    def run_episodes():
        scenes = torch.randint(len(images), (num_envs, 1, 1))
        unseen = torch.ones(num_envs, 28, 28)
        for step, (left, top) in enumerate(corners):
            x, y = left + offsets, top + offsets[:, None]
            glimpse = images[scenes, y, x] / 255
            if step:
                ((glimpse - mean_image[y, x]).square() * unseen[env_indices, y, x]).sum((1, 2))
            unseen[env_indices, y, x] = 0
        return 6 * num_envs

    return run_episodes


def measure_ppo_rate(num_envs, settings):
    """Return the steps per second of unmodified PPO, and the fraction of its time in the environment."""
    env = GlimpseVecEnv("GlimpseImage-v0", num_envs, dataset="mnist")
    model = PPO("MultiInputPolicy", env, device="cpu", seed=0, **settings)
    with time_methods(GlimpseVecEnv, "step_wait") as env_durations:
        start_time = time.process_time()
        model.learn(8192)
        elapsed = time.process_time() - start_time
    return model.num_timesteps / elapsed, sum(env_durations) / elapsed


def measure_rate_at_size(height, width):
    scenes = {"train": np.random.default_rng(0).integers(0, 256, (2000, 1, height, width), dtype=np.uint8)}
    return measure_step_rate(
        "GlimpseImage-v0", "make_vec", 1024, 1.0, dataset=scenes, glimpse_size=8, glimpses=7
    )


def measure_peer_rates(mnist, osie):
    """Return the rates of `headlines_peers.py` on the data of these two worlds."""
    scanpaths = [
        [scanpath * [*np.divide(FRAME, item.size), 1] for scanpath in item.scanpaths()]
        for item in osie.data.items
    ]
    with tempfile.TemporaryDirectory() as directory:
        arrays_path = Path(directory, "arrays.npz")
        np.savez(arrays_path, digits=mnist.data.images, labels=mnist.data.labels, frames=osie.images.numpy())
        request = {
            "arrays_path": str(arrays_path),
            "scanpaths": scanpaths,
            "ppo_cases": PPO_CASES,
            "site_packages": sysconfig.get_path("purelib"),
        }
        return run_peers("headlines_peers", request)


def run_benchmarks():
    mnist = gym.make("GlimpseImage-v0", dataset="mnist").unwrapped.world
    osie = gym.make("GlimpseFreeView-v0", dataset="osie", split="validation").unwrapped.world
    peer_rates = measure_peer_rates(mnist, osie)

    rate = measure_step_rate("GlimpseImage-v0", "gym.make", 1, 1.0, dataset="mnist")
    yield Measurement("MNIST steps, gym.make", rate, "ap-gym", peer_rates.get("ap-gym 1"))
    for num_envs in (64, 1024):
        rate = measure_step_rate("GlimpseImage-v0", "make_vec", num_envs, 1.0, dataset="mnist")
        yield Measurement(
            f"MNIST steps, {num_envs:,} envs", rate, "ap-gym", peer_rates.get(f"ap-gym {num_envs}")
        )
    minimal_rate = measure_rate(make_minimal_workload(mnist.images[:, 0]), 1.0)
    yield Measurement("MNIST steps, 1,024 envs", rate, "a minimal torch loop", minimal_rate)

    rate = measure_step_rate("GlimpseFreeView-v0", "make_vec", 256, 1.0, dataset="osie")
    yield Measurement(
        "OSIE steps, retina and scanmatch, 256 envs", rate, "Pillow and GazeParser", peer_rates.get("gaze")
    )
    for height in (28, 280):
        rate = measure_rate_at_size(height, 280)
        yield Measurement(
            f"steps on 280x{height} scenes, 1,024 envs", rate, "28x28", measure_rate_at_size(28, 28)
        )
    for case_name, (num_envs, settings) in PPO_CASES.items():
        rate, env_fraction = measure_ppo_rate(num_envs, settings)
        name = f"stock PPO steps on MNIST, {case_name} ({env_fraction:.0%} in the environment)"
        yield Measurement(name, rate, "ap-gym", peer_rates.get(case_name))
