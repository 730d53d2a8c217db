"""The adapter that `gym.make_vec` returns: a batch of environments."""

import numbers
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from glimpse_gym.backend import Array, convert_like, copy_array, fill_masked, to_float32, to_numpy, to_torch
from glimpse_gym.core import Core, World
from glimpse_gym.envs.adapter import RENDER_METADATA, Adapter, limit_threads
from glimpse_gym.envs.info import Info, ObjectArray
from glimpse_gym.errors import GlimpseError, describe_value, require_choice, require_count
from glimpse_gym.rewards import resolve_reward

AUTORESET_MODES = {name: mode for mode in AutoresetMode for name in (mode.value, mode.name.lower())}


class GlimpseVectorEnv(Adapter, VectorEnv):  # type: ignore[misc]
    """Equivalent to `SyncVectorEnv`. With `tensors`, it instead returns tensors on the world's device.

    In tensor mode `info` holds `scene`, which indexes `world.tasks`. Under `episode`, with the mask
    `_episode`, it holds the return `r` and the length `l` of the episodes that end. With same-step autoreset
    it also holds `final_obs` for all environments, with the mask `_final_obs`. For `sync`, see `Core`.
    """

    def __init__(
        self,
        world: World,
        num_envs: int,
        tensors: bool = False,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
        sync: bool | None = None,
        max_episode_steps: int | None = None,
        render_mode: str | None = None,
    ) -> None:
        if not isinstance(autoreset_mode, AutoresetMode):
            require_choice("autoreset_mode", autoreset_mode, AUTORESET_MODES)
            autoreset_mode = AUTORESET_MODES[autoreset_mode]
        if max_episode_steps is not None:
            require_count("max_episode_steps", max_episode_steps, 2**31)
        super().__init__(Core(world, num_envs, resolve_reward(world), sync), render_mode)
        self.num_envs, self.autoreset_mode, self.tensors = num_envs, autoreset_mode, tensors
        self.metadata = RENDER_METADATA | {"autoreset_mode": autoreset_mode}
        self.single_observation_space = self.core.observation_space
        self.single_action_space = self.core.actions.space
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._tasks = np.array(world.tasks, object) if "task" in world.info(0) else None
        self._max_episode_steps = max_episode_steps
        self._returns: Any = to_float32(self.core.native_state.step)
        zeros = torch.zeros(num_envs, device=world.device)
        self._empty_statistics = {"episode": {"r": zeros, "l": zeros.long()}, "_episode": zeros.bool()}

    @cached_property
    def observation_space(self) -> Any:  # type: ignore[override]
        # Its bounds take more than twice the memory of an observation, so it is built on first use.
        return batch_space(self.single_observation_space, self.num_envs)

    @limit_threads
    def reset(  # type: ignore[override]
        self, *, seed: int | Sequence[int | None] | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        """Environment i gets `seed + i`. The options are `scene` and `reset_mask`."""
        self._raise_deferred_error()
        scenes, env_mask = (
            self._parse_scenes(options, ("scene", "reset_mask")),
            (options or {}).get("reset_mask"),
        )
        if env_mask is not None:
            env_mask = torch.as_tensor(env_mask, device=self.core.device)
            if env_mask.dtype != torch.bool or env_mask.shape != (self.num_envs,):
                raise GlimpseError(
                    f'options["reset_mask"] must be a bool array of shape ({self.num_envs},), '
                    f"got {describe_value(env_mask)}."
                )
            if not self.core.has_reset and not env_mask.all():
                raise GlimpseError('options["reset_mask"] must select every environment in the first reset.')
        if isinstance(seed, numbers.Integral):
            self._seed_envs(range(int(seed), int(seed) + self.num_envs), env_mask)
            VectorEnv.reset(self, seed=int(seed))
        elif seed is not None:
            if not isinstance(seed, Sequence | np.ndarray) or len(seed) != self.num_envs:
                raise GlimpseError(
                    f"seed must be an integer or a list of {self.num_envs} integers, got {seed!r}."
                )
            self._seed_envs(list(seed), env_mask)
        env_mask = None if env_mask is None else convert_like(env_mask, self._returns)
        fill_masked(self._returns, 0, env_mask)
        observation, info = self.core.reset_native(env_mask, scenes), self._build_info(env_mask)
        return (
            (to_torch(observation), to_torch(info)) if self.tensors else (to_numpy(observation), Info(info))
        )

    @limit_threads
    def step(self, actions: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        if self.tensors:
            observation, reward, terminated, truncated, info = map(
                to_torch, self._step_core(self.core, actions)
            )
            return (
                observation,
                reward,
                terminated,
                torch.zeros_like(terminated) if truncated is None else truncated,
                info,
            )
        with torch.inference_mode():
            observation, reward, terminated, truncated, info = self._step_core(self.core, actions)
        if not self.core.uses_numpy:
            observation, reward, terminated, truncated = map(
                to_numpy, (observation, reward, terminated, truncated)
            )
        truncated = np.zeros(self.num_envs, bool) if truncated is None else truncated
        return observation, reward.astype(np.float64), terminated, truncated, Info(info)

    def render(self) -> Any:
        self._raise_deferred_error()
        frames = self._render_frames()
        return frames and tuple(frames)

    def close_extras(self, **kwargs: Any) -> None:
        self._raise_deferred_error()

    def _step_core(
        self, core: Core[Array], actions: Any
    ) -> tuple[dict[str, Array], Array, Array, Array | None, dict[str, Any]]:
        """Return the results of `step` in the core's array type. `truncated` is None without a time limit."""
        state, mode = core.native_state, self.autoreset_mode
        needs_reset = copy_array(state.done) if core.any_done and mode != AutoresetMode.SAME_STEP else None
        if needs_reset is not None and mode == AutoresetMode.DISABLED:
            if core.sync:
                raise GlimpseError(
                    f"Environment {needs_reset.tolist().index(True)} is done. With autoreset disabled, "
                    "reset it before the next step."
                )
            state.invalid |= needs_reset
            needs_reset = None
        if needs_reset is not None and core.sync and needs_reset.all():
            # Exploration episodes all end together, so this step is usually just a reset.
            core.actions.convert_batch(actions, core.size)
            observation, reward = core.reset_native(), to_float32(~needs_reset)
            info = self._record_statistics(reward, None) | self._build_info()
            return observation, reward, ~needs_reset, None, info

        observation, reward = core.step_native(core.decode_actions(actions), needs_reset)
        terminated = state.ended
        truncated = None if self._max_episode_steps is None else core.truncate_native(self._max_episode_steps)
        done = terminated if truncated is None else terminated | truncated
        info = self._record_statistics(reward, done if core.any_done else None)
        if mode == AutoresetMode.SAME_STEP and (core.any_done or self.tensors):
            info |= self._build_final_info(observation, done)
            if core.any_done:
                if self.tensors and core.sync:  # the reset would overwrite `final_obs`
                    observation = {name: copy_array(value) for name, value in observation.items()}
                observation = core.reset_native(done, latest=observation)
        return observation, reward, terminated, truncated, info | self._build_info()

    def _record_statistics(self, reward: Array, done: Array | None) -> dict[str, Any]:
        """In tensor mode, return the entries of Gymnasium's `RecordEpisodeStatistics`, which needs NumPy."""
        if not self.tensors:
            return {}
        self._returns += reward
        if done is None:
            return self._empty_statistics.copy()
        returns = self._returns * done
        self._returns -= returns
        return {"episode": {"r": returns, "l": self.core.native_state.actions_taken * done}, "_episode": done}

    def _build_info(self, env_mask: Array | None = None) -> dict[str, Any]:
        scenes = self.core.native_state.scene
        if self.tensors:
            return {"scene": copy_array(scenes)}
        mask = np.ones(self.num_envs, bool) if env_mask is None else to_numpy(env_mask).copy()
        info = {"scene": to_numpy(scenes) * mask, "_scene": mask}
        if self._tasks is not None:
            tasks: Any = np.where(mask, self._tasks[info["scene"]], None)  # type: ignore[call-overload]
            info |= {"task": tasks, "_task": mask.copy()}
        return info

    def _build_final_info(self, observation: dict[str, Array], done: Array) -> dict[str, Any]:
        """Return the `info` entries with the last observation of the episodes that are about to be reset."""
        final_observation: Any = observation
        mask: Any = done
        final_info = self._build_info(done)
        if not self.tensors:
            final_info = Info(final_info)
            final_observation, mask = np.full(self.num_envs, None).view(ObjectArray), to_numpy(done).copy()
            columns = [list(to_numpy(value)[mask]) for value in observation.values()]
            final_observation[mask] = [
                dict(zip(observation, values, strict=True)) for values in zip(*columns, strict=True)
            ]
        return {
            "final_obs": final_observation,
            "_final_obs": mask,
            "final_info": final_info,
            "_final_info": mask,
        }

    def _raise_deferred_error(self) -> None:
        """Raise the error of a flagged action, unless a graph is being traced and has no values to read."""
        device = self.core.device
        if self.core.sync or device.type == "meta" or torch.compiler.is_compiling():
            return
        if not (device.type == "cuda" and torch.cuda.is_current_stream_capturing()):
            self.core.check()
