"""A sensor with a circular fovea, and a reward that penalises long eye movements."""

import gymnasium as gym
import torch

import glimpse_gym
from glimpse_gym.sensors import Crop


class Porthole(glimpse_gym.Sensor):
    def __init__(self, radius):
        offsets = torch.arange(-radius, radius + 1)
        self.acuity = (offsets[:, None] ** 2 + offsets**2 <= radius**2).float()

    def prepare(self, frame, inside):
        self.crop, self.mask = Crop(len(self.acuity)), self.acuity.to(frame.device)
        self.crop.prepare(frame, inside)

    def __call__(self, images, scene, centre):
        return self.crop(images, scene, centre) * self.mask


def compute_distance(state, observation):
    """Return the distance in pixels between each environment's last two glimpses."""
    env_indices = torch.arange(len(state.step), device=state.step.device)
    previous_centre = state.path[state.step - 1, env_indices]
    return (state.centre - previous_centre)[:, :2].float().norm(dim=1)


if __name__ == "__main__":
    weights = {"surprise": 100, compute_distance: -0.01}
    envs = gym.make_vec("GlimpseImage-v0", 256, sensor=Porthole(5), reward=weights)
    observation, _ = envs.reset(seed=0)
    observation, reward, *_ = envs.step(envs.action_space.sample())
    print(f"glimpses {observation['glimpse'].shape}, mean reward {reward.mean():.3f}")
