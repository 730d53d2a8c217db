"""One episode of visual question answering, with random eye movements."""

import gymnasium as gym

import glimpse_gym  # noqa: F401  (registers the ids)

env = gym.make("GlimpseVQA-v0")
observation, info = env.reset(seed=0)
print(info["task"])
terminated = False
while not terminated:
    observation, reward, terminated, truncated, info = env.step(env.action_space.sample())
print(f"ScanMatch with the simulated observers: {reward:.3f}")
