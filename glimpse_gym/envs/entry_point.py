"""The entry points through which Gymnasium's registry creates environments."""

from dataclasses import dataclass
from typing import Any, ClassVar

import gymnasium
import torch

from glimpse_gym.backend import limit_threads_after_fork
from glimpse_gym.core import World
from glimpse_gym.envs.adapter import RENDER_METADATA
from glimpse_gym.envs.single import GlimpseEnv
from glimpse_gym.envs.vector import GlimpseVectorEnv
from glimpse_gym.errors import GlimpseError

VECTOR_OPTIONS = ("autoreset_mode", "sync", "max_episode_steps")


@dataclass(frozen=True)
class EntryPoint:
    """The entry point of an id for `gym.make`, and for `gym.make_vec`, which passes `num_envs`."""

    world_class: type[World]
    env_id: str
    metadata: ClassVar = RENDER_METADATA

    @limit_threads_after_fork()
    def __call__(
        self,
        num_envs: int | None = None,
        device: torch.device | str | None = None,
        render_mode: str | None = None,
        **arguments: Any,
    ) -> Any:
        if num_envs is None:
            if device is not None:
                raise GlimpseError(
                    f"gym.make runs on the CPU and takes no device, got {device!r}. Use gym.make_vec."
                )
            return GlimpseEnv(self.make_world("cpu", arguments), render_mode)
        options = {name: arguments.pop(name) for name in VECTOR_OPTIONS if name in arguments}
        world = self.make_world("cpu" if device is None else device, arguments)
        return GlimpseVectorEnv(world, num_envs, device is not None, render_mode=render_mode, **options)

    def make_world(self, device: torch.device | str, arguments: dict[str, Any]) -> World:
        return self.world_class(
            self.env_id,
            self.world_class.SETTINGS.from_arguments(self.env_id, arguments),
            resolve_device(device),
        )


def register(env_id: str, world: type[World], **arguments: Any) -> None:
    """Register a `World` subclass under an id, which then works wherever a built-in id does.

    Args:
        env_id: A Gymnasium id, such as `MyImages-v0`.
        world: The subclass.
        **arguments: The id's default arguments.
    """
    entry_point = EntryPoint(world, env_id)
    gymnasium.register(
        env_id, entry_point, vector_entry_point=entry_point, order_enforce=False, kwargs=arguments
    )


def resolve_device(device: torch.device | str) -> torch.device:
    """Return `device` as tensors report it, such as `cuda:0` for `cuda`."""
    try:
        return torch.empty(0, device=device).device
    except RuntimeError, AssertionError:
        raise GlimpseError(
            f"There is no device {str(device)!r} on this machine. Choices: cpu, or cuda with a GPU."
        ) from None
