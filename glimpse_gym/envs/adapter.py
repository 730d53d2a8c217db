"""The base class of the Gymnasium and PettingZoo adapters."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import wraps
from typing import Any, cast

import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from torch import Tensor

from glimpse_gym.backend import call_on_one_thread, is_forked, limit_threads_after_fork, to_numpy
from glimpse_gym.core import Core
from glimpse_gym.errors import GlimpseError, describe_value, require_choice, require_count
from glimpse_gym.viz.frames import render_frame

RENDER_METADATA: dict[str, Any] = {"render_modes": ["rgb_array"], "render_fps": 3}


def limit_threads[Method: Callable[..., Any]](method: Method) -> Method:
    """Run an adapter's method on one thread, unless its reward may run a network."""

    @wraps(method)
    def limited_method(self: Adapter, *arguments: Any, **keywords: Any) -> Any:
        if torch.compiler.is_compiling():
            # A step that reads its own results cannot be traced, so a compiled caller runs it eagerly.
            callee: Callable[..., Any] = torch.compiler.disable(method) if self.core.sync else method
            return callee(self, *arguments, **keywords)
        if torch.get_num_threads() > 1:
            if is_forked():
                with limit_threads_after_fork():
                    return method(self, *arguments, **keywords)
            if not self.core.reward.threaded:
                return call_on_one_thread(method, self, *arguments, **keywords)
        return method(self, *arguments, **keywords)

    return cast(Method, limited_method)


class Adapter:
    """Converts Gymnasium's seeds and reset options for a `Core`, and renders its state."""

    _spec: EnvSpec | None = None

    def __init__(self, core: Core[Any], render_mode: str | None) -> None:
        if render_mode is not None:
            require_choice("render_mode", render_mode, ["rgb_array"])
        self.core, self.world, self.render_mode = core, core.world, render_mode
        self._seed_envs([secrets.randbits(63) for _ in range(core.size)])

    @property
    def spec(self) -> EnvSpec | None:
        return self._spec

    @spec.setter
    def spec(self, spec: EnvSpec | None) -> None:
        # Wrappers deep-copy the spec. That would copy in-memory images, but does not copy a `Dataset`.
        if spec is not None and not isinstance(spec.kwargs.get("dataset"), str | None):
            spec = replace(spec, kwargs=spec.kwargs | {"dataset": self.world.dataset})
        self._spec = spec

    def _seed_envs(self, seeds: Sequence[int | None], env_mask: Tensor | None = None) -> None:
        """Seed the selected environments, or all. One whose seed is None continues its random stream."""
        for seed in seeds:
            if seed is not None and (type(seed) is not int or seed < 0):
                require_count("seed", seed, 2**64 - 1, 0)
        values = np.array([int(seed or 0) % 2**64 for seed in seeds], np.uint64).view(np.int64)
        has_seed = torch.tensor([seed is not None for seed in seeds], device=self.core.device)
        self.core.seed(
            torch.from_numpy(values).to(self.core.device),
            has_seed if env_mask is None else has_seed & env_mask,
        )

    def _parse_scenes(
        self, options: dict[str, Any] | None, option_names: tuple[str, ...] = ("scene",)
    ) -> Tensor | None:
        """Validate the names of the reset `options`, and return the scene indices that they select."""
        for name in options or ():
            require_choice("reset option", name, option_names)
        if (raw_scenes := (options or {}).get("scene")) is None:
            return None
        scenes = np.asarray(to_numpy(raw_scenes))
        if scenes.dtype.kind not in "iu" or scenes.shape not in ((), (self.core.size,)):
            raise GlimpseError(
                f'options["scene"] must be an integer or an integer array of shape ({self.core.size},), '
                f"got {describe_value(scenes)}."
            )
        for scene in (scenes.min(), scenes.max()):
            require_count('options["scene"]', int(scene), self.world.size - 1, 0)
        return torch.from_numpy(scenes.astype(np.int64)).to(self.core.device)

    @limit_threads_after_fork()
    def _render_frames(self) -> list[np.ndarray] | None:
        if self.render_mode is None:
            return None
        return [render_frame(self.core, env_index) for env_index in range(self.core.size)]
