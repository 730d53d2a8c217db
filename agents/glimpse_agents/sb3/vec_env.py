"""The batched core as a Stable-Baselines3 `VecEnv`."""

import time
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from glimpse_gym import GlimpseError
from glimpse_gym.envs.vector import GlimpseVectorEnv
from glimpse_gym.envs.world import resolve_env_id


class GlimpseVecEnv(VecEnv):
    """A batch of environments for Stable-Baselines3.

    It adds each episode's return and length to `info`, so it needs no `Monitor` wrapper.

    Args:
        env_id: A built-in id, or one that you have registered.
        num_envs: The number of environments that are stepped in one batch.
        **arguments: The environment's arguments, except `device`.

    Examples:
        >>> GlimpseVecEnv("GlimpseImage-v0", 64).reset()["glimpse"].shape
        (64, 1, 8, 8)
    """

    def __init__(self, env_id: str, num_envs: int = 1, **arguments: Any) -> None:
        if "device" in arguments:
            raise GlimpseError(
                f"GlimpseVecEnv takes no `device`, got {arguments['device']!r}. Stable-Baselines3 requires "
                "NumPy arrays, so pass `device` to the model instead."
            )
        entry_point, default_arguments = resolve_env_id(env_id)
        self.env: GlimpseVectorEnv = entry_point(
            num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **default_arguments | arguments
        )
        super().__init__(num_envs, self.env.single_observation_space, self.env.single_action_space)
        self._returns, self._lengths = np.zeros(num_envs), np.zeros(num_envs, int)
        self._start_time = time.monotonic()

    def reset(self) -> dict[str, np.ndarray]:
        observation, _ = self.env.reset(seed=self._seeds)
        for env_index, options in enumerate(self._options):
            if options:
                env_mask = np.arange(self.num_envs) == env_index
                observation, _ = self.env.reset(seed=self._seeds, options=options | {"reset_mask": env_mask})
        self._reset_seeds()
        self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        self.reset_infos = self._get_infos()
        return observation

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, list[dict[str, Any]]]:
        infos = self._get_infos()
        for info in infos:
            info["TimeLimit.truncated"] = False
        observation, rewards, terminated, truncated, batch_info = self.env.step(self._actions)
        dones = terminated | truncated
        self._returns += rewards
        self._lengths += 1
        if "final_obs" in batch_info:
            elapsed_seconds = time.monotonic() - self._start_time
            reset_infos = self._get_infos()
            returns, lengths = self._returns.tolist(), self._lengths.tolist()
            for env_index in dones.nonzero()[0].tolist():
                infos[env_index] |= {
                    "TimeLimit.truncated": not terminated[env_index],
                    "terminal_observation": batch_info["final_obs"][env_index],
                    "episode": {"r": returns[env_index], "l": lengths[env_index], "t": elapsed_seconds},
                }
                self.reset_infos[env_index] = reset_infos[env_index]
            self._returns[dones], self._lengths[dones] = 0, 0
        return observation, rewards.astype(np.float32), dones, infos

    def _get_infos(self) -> list[dict[str, Any]]:
        return [self.env.world.info(scene) for scene in self.env.core.state.scene.tolist()]

    def close(self) -> None:
        self.env.close()

    def get_images(self) -> Sequence[np.ndarray | None]:
        return self.env.render() or [None] * self.num_envs

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self._require_all_indices(indices)
        setattr(self.env, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        self._require_all_indices(indices)
        return [getattr(self.env, method_name)(*args, **kwargs)] * self.num_envs

    def env_is_wrapped(
        self, wrapper_class: type[gymnasium.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [False for _ in self._get_indices(indices)]

    def _require_all_indices(self, indices: VecEnvIndices) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise GlimpseError(
                f"`indices` must select all {self.num_envs} environments of the batch, got {indices!r}."
            )
