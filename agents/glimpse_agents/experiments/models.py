"""Step 2 of a comparison: train, resume or reuse the runs of a plan, and load their models."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from glimpse_agents.experiments.jobs import (
    TrainingJob,
    create_config,
    create_job,
    train_run,
    validate_stored_run,
)
from glimpse_agents.experiments.plan import ANSWERER, Entry, Plan, load_run_model
from glimpse_agents.training import Run
from glimpse_agents.training.dependencies import is_named_reward
from glimpse_agents.training.provenance import RunOrigin
from glimpse_gym import World, WrappedModel, distributed, migrations
from glimpse_gym.data import compute_digest
from glimpse_gym.evaluation import (
    CompositePerceiver,
    HasExtraInputs,
    PolicyAgent,
    Privileged,
    Provenance,
    get_origin,
    validate_compatibility,
)


@dataclass(frozen=True)
class Models:
    """The models of a comparison. Each policy and perceiver has one per training seed, or a single one."""

    world: World
    """The evaluation split, with its complete reward."""
    policies: Mapping[str, Sequence[Any]]
    perceivers: Mapping[str, Sequence[Any]]

    @cached_property
    def evaluators(self) -> list[Any]:
        """For each training seed, all perceivers combined into one. It is `[None]` if there are none."""
        by_seed = [list(perceivers) for perceivers in zip(*self.perceivers.values(), strict=True)]
        return [CompositePerceiver(group) if len(group) > 1 else group[0] for group in by_seed] or [None]


def train_models(plan: Plan, directory: Path, seeds: range, tensorboard: bool = False) -> Models:
    """Return the models of `plan`. The first seed's runs are in `directory`, and others in `seed-N/`."""
    runner = JobRunner(plan, directory, seeds, tensorboard)
    runner.train_reward_model()
    return Models(
        runner.world,
        policies={name: runner.load_models(entry) for name, entry in plan.policies.items()},
        perceivers={name: runner.load_models(entry) for name, entry in plan.perceivers.items()},
    )


@dataclass
class JobRunner:
    """Runs the jobs of a plan. Each perceiver is loaded once."""

    plan: Plan
    directory: Path
    seeds: range
    tensorboard: bool
    paths: dict[tuple[int, str], Path] = field(default_factory=dict)
    """The run directories that are not in their default location, by seed and directory name."""

    def __post_init__(self) -> None:
        self.world = self.plan.world
        self._reward: Any = None
        # Whether the reward is known to be that of the runs which an earlier version left in `directory`.
        self._is_reward_unchanged = False
        self._configs: dict[object, dict[str, Any]] = {}
        self._perceivers: dict[Path, Any] = {}

    def train_reward_model(self) -> None:
        """If the reward names the answerer, train that with the first seed, and add its term to `world`."""
        if (job := self.plan.reward_job) is None:
            return
        run = self._train_run(job, self.seeds[0])
        reward = self._load_model(job, run).as_reward()
        if isinstance(weights := self.plan.reward, Mapping):
            reward = {reward if term == ANSWERER else term: weight for term, weight in weights.items()}
        self._reward, self.world = reward, self.world.changed(reward=reward)
        self._is_reward_unchanged = is_named_reward(weights) and migrations.is_original_reward(
            run.folder, self.world.settings.glimpse_cost
        )

    def load_models(self, entry: Entry) -> Sequence[Any]:
        """Return the models of `entry`, after training them if it is a job."""
        if not isinstance(entry, TrainingJob):
            return entry
        return [self._load_model(entry, run) for run in self.train_runs(entry)]

    def train_runs(self, job: TrainingJob) -> list[Run]:
        """Return the finished run of `job` for each seed."""
        name = self.plan.get_directory_name(job)
        # A preset may depend on the reward, which the plan lacks. A sweep's shared perceiver keeps its own.
        if self._reward is not None and not job.variants:
            world = job.world.changed(reward=self._reward)
            updated = create_job(
                job.name, job.spec, job.is_perceiver, world, self.plan.preset, self.plan.overrides
            )
            job = replace(updated, stages=job.stages)
        return [self._train_run(job, seed, name) for seed in self.seeds]

    def _train_run(self, job: TrainingJob, seed: int, name: str | None = None) -> Run:
        name = name or self.plan.get_directory_name(job)
        config = self._get_config(job, name) | {"seed": seed}
        if self.plan.is_sweep:  # values whose configs are equal then share the run
            required_settings = job.prerequisite and job.prerequisite.run_hash
            config_hash = compute_digest(config | {"trainer": None, "seed": None}, required_settings)
            name += f"-{distributed.all_gather(config_hash)[0][:8]}"
        default_path = self.directory / ("" if seed == self.seeds[0] else f"seed-{seed}") / name
        path, prerequisite = self.paths.get((seed, name), default_path), None
        if job.prerequisite is not None:
            validate_stored_run(path, config, self._is_reward_unchanged)
            required_run = self._train_run(job.prerequisite, seed)
            prerequisite = job.prerequisite.spec.load_model(
                required_run, job.world.device, is_perceiver=False
            )
        return train_run(path, job, config, prerequisite, self.tensorboard, self._is_reward_unchanged)

    def _get_config(self, job: TrainingJob, name: str) -> dict[str, Any]:
        key = name, job.run_key, bool(job.variants)
        if key not in self._configs:  # hashing the dependencies is slow, and jobs may share a run
            self._configs[key] = create_config(job)
        return self._configs[key]

    def _load_model(self, job: TrainingJob, run: Run) -> Any:
        if not job.is_perceiver:
            return load_run_model(job.spec, run, self.world, is_perceiver=False)
        if run.folder not in self._perceivers:  # the answerer may be both the reward and a perceiver
            self._perceivers[run.folder] = load_run_model(job.spec, run, self.world, is_perceiver=True)
        return self._perceivers[run.folder]


def list_runs(models: Sequence[Any]) -> list[Run]:
    """Return the runs that `models` were loaded from."""
    return [origin.run for origin in map(get_origin, models) if isinstance(origin, RunOrigin)]


def create_provenance(models: Sequence[Any], world: World, is_guided: bool, has_paths: bool) -> Provenance:
    """Describe a policy or a perceiver. `has_paths` is False if the directories of its runs are temporary."""
    runs = list_runs(models)
    is_trained = bool(runs) or isinstance(models[0], PolicyAgent | WrappedModel)
    overlaps = [count for model in models if (count := validate_compatibility(model, world)) is not None]
    paths = [str(run.folder) for run in runs if has_paths]
    return Provenance(
        seeds=len(models) if len(models) > 1 or is_trained else 0,
        run=paths[0] if paths else None,
        runs=paths,
        trained_on=runs[0].config["environment"] | {"data": runs[0].config["data"]} if runs else None,
        guidance=is_guided,
        overlap=max(overlaps, default=None if is_trained else 0),
        privileged=any(isinstance(model, Privileged) for model in models),
        extra_inputs=list(models[0].extra_inputs) if isinstance(models[0], HasExtraInputs) else [],
    )
