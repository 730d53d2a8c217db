"""What a run depends on besides its training scenes and settings. Reuse requires all of it to be equal."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import torch

from glimpse_agents.baselines.random import Random
from glimpse_agents.experiments.user_modules import is_built_in
from glimpse_agents.training.identity import compute_object_hash
from glimpse_agents.training.trainer import Dependency
from glimpse_gym import GlimpseError, World, migrations
from glimpse_gym.data import compute_digest
from glimpse_gym.evaluation import Rollout, seed_global_generators

_ORIGINAL_HASHES: dict[int | str, str] = {}
"""The hash that a component had before it was used, by its id during the use and by its new hash afterwards.

A component may mutate itself, for example by filling a cache. It must still match its run in a later call of
`train` or `evaluate`, and those calls share nothing but the process.
"""


def get_custom_components(world: World, trainer: object = None) -> dict[str, Any]:
    """Return the sensor, guidance, reward, world class and trainer, except those that a name identifies."""
    reward = world.settings.reward
    components: dict[str, Any] = {
        Dependency.SENSOR: world.arguments.get("sensor"),
        Dependency.GUIDANCE: world.arguments.get("guidance"),
        Dependency.REWARD: None if is_named_reward(reward) else reward,
        Dependency.WORLD: None if is_built_in(type(world).__module__) else type(world),
        Dependency.TRAINER: None if is_built_in(type(trainer).__module__) else trainer,
    }
    return {
        name: component for name, component in components.items() if not isinstance(component, str | None)
    }


def is_named_reward(reward: object) -> bool:
    """Return whether `reward` is a name or a weighted sum of names."""
    return all(isinstance(term, str) for term in (reward if isinstance(reward, Mapping) else [reward]))


def get_component_hash(component: object) -> str:
    """Return the hash of `component`, ignoring the mutations that happened under `freeze_hashes`."""
    if id(component) in _ORIGINAL_HASHES:
        return _ORIGINAL_HASHES[id(component)]
    current_hash = compute_object_hash(component)
    return _ORIGINAL_HASHES.get(current_hash, current_hash)


def get_frozen_hashes() -> dict[int, str]:
    """Return the hashes of the objects that are under `freeze_hashes`, by their ids."""
    return {key: value for key, value in _ORIGINAL_HASHES.items() if isinstance(key, int)}


@contextmanager
def freeze_hashes(components: Iterable[object]) -> Iterator[None]:
    """Freeze the hashes of `components`, so that mutations inside the block do not invalidate run reuse."""
    frozen = {id(component): component for component in components if id(component) not in _ORIGINAL_HASHES}
    _ORIGINAL_HASHES.update({key: get_component_hash(component) for key, component in frozen.items()})
    try:
        yield
    finally:
        for key, component in frozen.items():
            _ORIGINAL_HASHES[compute_object_hash(component)] = _ORIGINAL_HASHES.pop(key)


def compute_dependencies(world: World, trainer: object, ignored: Collection[str]) -> dict[str, Any]:
    """Return the `depends` entry of `config.json`: a JSON value per `Dependency` that is not in `ignored`."""
    settings = world.settings
    values: dict[str, Any] = {
        **{
            name: world.arguments.get(name)
            for name in (Dependency.VIEW, Dependency.OUTCOME, Dependency.DENSE, Dependency.MEMORY)
        },
        Dependency.REWARD: str(settings.reward or world.default_reward),
        Dependency.TARGETS_OR_BOXES: world.details,
    }
    if settings.glimpse_cost:
        values[Dependency.REWARD] += f" - {settings.glimpse_cost}"
    if settings.stop != world.TIMED:
        values[Dependency.STOP] = settings.stop
    components = get_custom_components(world, trainer)
    values |= {name: get_component_hash(components[name]) for name in components if name not in ignored}
    if migrations.is_hash(values[Dependency.REWARD]):  # a custom reward whose source is available
        values[Dependency.REWARD] = compute_digest(values[Dependency.REWARD], _sample_returns(world))
    if Dependency.VALIDATION_SPLIT not in ignored:
        values[Dependency.VALIDATION_SPLIT] = None
        with suppress(GlimpseError):  # the data set may have no validation split
            validation = world.changed(split=world.dataset.tuning_split)
            values[Dependency.VALIDATION_SPLIT] = compute_digest(validation.fingerprint, validation.details)
    return {name: value for name, value in values.items() if name not in ignored}


def _sample_returns(world: World) -> list[float]:
    """Return the returns of 16 random episodes, which reveal changes in files that the reward reads."""
    with seed_global_generators(0, world.device):
        scenes = torch.arange(16, device=world.device) % len(world)
        return Rollout.from_world(world, Random(), scenes).run_to_end().returns.half().tolist()
