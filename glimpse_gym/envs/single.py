"""The adapter that `gym.make` returns: one environment, with NumPy observations."""

from typing import Any

import gymnasium
import numpy as np
import torch

from glimpse_gym.core import Core, World
from glimpse_gym.envs.adapter import RENDER_METADATA, Adapter, limit_threads
from glimpse_gym.envs.info import Info
from glimpse_gym.errors import GlimpseError
from glimpse_gym.rewards import resolve_reward

NumpyObservation = dict[str, np.ndarray]


class GlimpseEnv(Adapter, gymnasium.Env):  # type: ignore[misc]
    metadata = RENDER_METADATA
    core: Core[np.ndarray]

    def __init__(self, world: World, render_mode: str | None = None) -> None:
        super().__init__(Core(world, 1, resolve_reward(world)), render_mode)
        self.observation_space, self.action_space = self.core.observation_space, self.core.actions.space
        self._info: dict[str, Any] = {}

    @limit_threads
    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[NumpyObservation, dict]:
        scenes = self._parse_scenes(options)
        if seed is not None:
            self._seed_envs([seed])
            gymnasium.Env.reset(self, seed=int(seed))
        with torch.inference_mode():
            observation = self.core.reset_native(scenes=scenes)
        self._info = self.world.info(self.core.native_state.scene.item())
        return select_env(observation, 0), Info(self._info)

    @limit_threads
    def step(self, action: Any) -> tuple[NumpyObservation, float, bool, bool, dict]:
        core = self.core
        if core.any_done:
            raise GlimpseError("The episode has terminated. Call reset before the next step.")
        with torch.inference_mode():
            observation, reward = core.step_native(core.decode_actions(core.actions.convert_single(action)))
        return select_env(observation, 0), reward.item(), core.any_done, False, Info(self._info)

    def render(self) -> Any:
        frames = self._render_frames()
        return frames and frames[0]


def select_env(observation: NumpyObservation, env_index: int) -> NumpyObservation:
    return {name: value[env_index] for name, value in observation.items()}
