"""Running one trainer: its device, its settings and its run directory."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, is_dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from glimpse_agents.experiments.registry import SESSION_TRAINERS, TrainerSpec
from glimpse_agents.experiments.user_modules import attribute_errors
from glimpse_agents.training import Run, read_config
from glimpse_agents.training.dependencies import compute_dependencies
from glimpse_agents.training.identity import compute_object_hash
from glimpse_agents.training.provenance import get_scene_keys
from glimpse_gym import GlimpseError, World, distributed, migrations
from glimpse_gym.data import compute_digest
from glimpse_gym.envs.entry_point import resolve_device
from glimpse_gym.errors import require_choice
from glimpse_gym.evaluation import seed_global_generators
from glimpse_gym.validation import validate_settings

PRESETS = ("quick", "full", "paper")

type Overrides = Mapping[str, Mapping[str, Any]]
"""Maps a trainer's or a policy's name to values that override its preset's settings."""


@dataclass(frozen=True)
class TrainingJob:
    """A policy or a perceiver that must be trained, with its settings in one world."""

    name: str
    spec: TrainerSpec
    is_perceiver: bool
    stages: Collection[str] | None
    """The names of the stages that the model needs, or None for all."""
    world: World
    settings: Any
    prerequisite: TrainingJob | None
    """The job whose frozen model the trainer reads."""
    variants: Sequence[World] = ()
    """For the perceiver of a whole sweep, the worlds that it is trained on equally. `world` is the first."""
    unshared_reason: str | None = None
    """For a perceiver that is trained again for each value of a sweep, why one cannot score all values."""

    @property
    def run_key(self) -> tuple[object, str]:
        """Identifies the trainer and its settings. Jobs with the same `spec.name` and key share runs."""
        source = self.spec.source
        return id(self.spec.trainer) if source == "" else source, repr(self.settings)  # "": it has no file

    @property
    def run_hash(self) -> str:
        """Like `run_key`, but the same in every process."""
        return compute_digest(self.spec.source, asdict(self.settings))


def choose_device(device: torch.device | str | None) -> torch.device:
    """Return `device`, or by default a GPU if there is one. Under torchrun, return this process's GPU."""
    return distributed.init_process_group(
        resolve_device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
    )


def create_job(
    name: str, spec: TrainerSpec, is_perceiver: bool, world: World, preset: str, overrides: Overrides
) -> TrainingJob:
    """Return the job that trains the model `name` in `world`. Its own overrides replace its trainer's."""
    require_choice("preset", preset, PRESETS)
    with spec.enter_scope():
        settings: Any = spec.trainer.settings(preset, world)
        if not is_dataclass(type(settings)):
            raise GlimpseError(f"{spec.name}.settings must return a dataclass, got {settings!r}.")
        values = {**overrides.get(spec.name, {}), **overrides.get(name, {})}
        settings = replace(settings, **validate_settings(type(settings), values, spec.name))
    prerequisite = None
    if (required := spec.resolve_prerequisite(world, settings)) is not None:
        prerequisite = create_job(required.name, required, False, world, preset, overrides)
    return TrainingJob(name, spec, is_perceiver, spec.get_stages(is_perceiver), world, settings, prerequisite)


def create_config(job: TrainingJob) -> dict[str, Any]:
    """Return the content of a run's `config.json`, except for what depends on the seed."""
    spec, world = job.spec, job.world
    data_hash = world.fingerprint
    for run in _open_initial_runs(job.settings):  # the initial weights are an input, like the data
        data_hash = compute_digest(data_hash, *(tensor.numpy() for tensor in run.weights().values()))
    return {
        "agent": spec.name,
        "trainer": spec.source,
        "environment": world.describe(),
        **({"variants": [variant.describe() for variant in job.variants]} if job.variants[1:] else {}),
        "data": data_hash,
        "answers": list(world.answers),
        "depends": compute_dependencies(world, spec.trainer, spec.independent_of),
        "settings": asdict(job.settings),
    }


def train_run(
    directory: Path,
    job: TrainingJob,
    config: dict[str, Any],
    prerequisite: Any,
    tensorboard: bool,
    is_reward_unchanged: bool,
) -> Run:
    """Train, resume or reuse the run in `directory`, and add any of `job.stages` that it lacks.

    Args:
        directory: The run directory.
        job: What to train.
        config: The result of `create_config`, with the `seed`.
        prerequisite: The model of `job.prerequisite` for that seed, or None.
        tensorboard: Whether to write TensorBoard logs.
        is_reward_unchanged: Passed to `migrations.adapt_config`.
    """
    spec = job.spec
    if prerequisite is not None:
        config = config | {"depends": config["depends"] | {"prerequisite": compute_object_hash(prerequisite)}}
    if (directory / "config.json").is_file():
        config = migrations.adapt_config(config, read_config(directory), is_reward_unchanged)
    with Run.claim(directory, config) as run:
        if distributed.all_gather(not run.finished or bool(run.list_missing_stages(job.stages)))[0]:
            inherited_keys = [initial.scene_keys() for initial in _open_initial_runs(job.settings)]
            run.keys = np.hstack(
                [get_scene_keys(job.world), *(keys for keys in inherited_keys if keys is not None)]
            )
            run.tensorboard, run.requested_stages = tensorboard, job.stages
            run.prerequisite, run.variants = prerequisite, job.variants or [job.world]
            errors = nullcontext() if spec.source is None else attribute_errors(job.name, "training")
            with seed_global_generators(run.seed, job.world.device), spec.enter_scope(), errors:
                spec.trainer.train(job.world, job.settings, run)
        distributed.barrier()
        if not run.finished:
            raise GlimpseError(f"{spec.name}.train stored no weights. It must end with fit or run.finish.")
    SESSION_TRAINERS.pop(directory.resolve(), None)
    if spec.source is not None and spec.scope is None:
        SESSION_TRAINERS[directory.resolve()] = spec
    return Run(run.folder, run.config)


def validate_stored_run(directory: Path, config: dict[str, Any], is_reward_unchanged: bool) -> None:
    """Reject a different run in `directory`, before time is spent on training its prerequisite."""
    if (directory / "config.json").is_file():
        stored = read_config(directory)
        config = config | {
            "depends": config["depends"] | {"prerequisite": stored.get("depends", {}).get("prerequisite")}
        }
        with Run.claim(directory, migrations.adapt_config(config, stored, is_reward_unchanged)):
            pass


def _open_initial_runs(settings: Any) -> list[Run]:
    """Return the finished runs that `settings` name, which are those to initialise the model from."""
    paths = [value for value in asdict(settings).values() if isinstance(value, str) and value]
    return [Run.open(path) for path in paths if Path(path, "weights.safetensors").is_file()]
