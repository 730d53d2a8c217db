"""The Stable-Baselines3 baselines, and a `VecEnv` adapter for the batched core."""
