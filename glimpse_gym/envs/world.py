"""Creating the world of a built-in or custom id in Gymnasium's registry."""

import importlib
from dataclasses import replace
from typing import Any

import gymnasium
import torch
from gymnasium.envs.registration import load_env_creator
from gymnasium.wrappers import OrderEnforcing, PassiveEnvChecker

from glimpse_gym.core import World
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.single import GlimpseEnv
from glimpse_gym.errors import GlimpseError, make_choice_error


def make_world(env_id: str, device: torch.device | str = "cpu", **arguments: Any) -> World:
    """Return the world of `gym.make(env_id, **arguments)`, on `device`."""
    entry_point, registered_arguments = resolve_env_id(env_id)
    return entry_point.make_world(device, registered_arguments | arguments)


def resolve_env_id(env_id: str) -> tuple[EntryPoint, dict[str, Any]]:
    """Return the entry point of an id, and the arguments that it was registered with."""
    module, _, env_id = str(env_id).rpartition(":")
    try:
        if module:
            importlib.import_module(module)
        spec = gymnasium.registry[env_id]
    except ModuleNotFoundError as error:
        raise GlimpseError(
            f"The id {module}:{env_id} needs the module {error.name}, which is missing."
        ) from None
    except KeyError:
        ids = [name for name, spec in gymnasium.registry.items() if "glimpse_gym." in str(spec.entry_point)]
        raise make_choice_error("environment id", env_id, ids) from None
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    if isinstance(creator, EntryPoint) and not spec.max_episode_steps and not spec.additional_wrappers:
        arguments = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
        return replace(creator, env_id=env_id), arguments
    world = _make_unwrapped_env(env_id).world
    return EntryPoint(type(world), env_id), {
        name: value for name, value in world.arguments.items() if value is not None
    }


def _make_unwrapped_env(env_id: str) -> GlimpseEnv:
    """Call a custom entry point. Batches use only its world, so any further wrapper is an error."""
    env = gymnasium.make(env_id)
    if not isinstance(env.unwrapped, GlimpseEnv):
        raise GlimpseError(
            f"{env_id} is not a Glimpse Gym environment, but a {type(env.unwrapped).__name__}."
        )
    while isinstance(env, OrderEnforcing | PassiveEnvChecker):
        env = env.env
    if type(env) is not GlimpseEnv:
        raise GlimpseError(
            f"{env_id} adds {type(env).__name__}, which batched episodes would bypass. Make the change with "
            "arguments such as glimpses= and reward=, or in a World subclass."
        )
    return env
