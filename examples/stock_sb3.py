"""Train unmodified Stable-Baselines3 PPO on a batched environment, and compare it with `random`."""

from stable_baselines3 import PPO

import glimpse_agents

env = glimpse_agents.GlimpseVecEnv("GlimpseImage-v0", num_envs=64, memory=True)
model = PPO("MultiInputPolicy", env, n_steps=24, batch_size=256, n_epochs=4, learning_rate=2e-3, seed=0)
model.learn(15_000)
print(glimpse_agents.compare({"stock ppo": model, "random": "random"}, "GlimpseImage-v0", perceiver=None))
