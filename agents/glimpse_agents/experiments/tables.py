"""The plans of all tables of a comparison: a single one, or one for each value of a sweep."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from glimpse_agents.experiments.jobs import Overrides
from glimpse_agents.experiments.plan import Plan, create_plan
from glimpse_agents.experiments.rows import read_rows
from glimpse_agents.experiments.store import RECORDS_NAME, identify_episodes
from glimpse_agents.experiments.sweep import Sweep
from glimpse_gym import World
from glimpse_gym.data import compute_digest
from glimpse_gym.errors import get_display_name
from glimpse_gym.evaluation import describe


@dataclass(frozen=True)
class Options:
    """The arguments of `compare` that all steps share. `seeds` begins with the seed of the episodes."""

    preset: str
    seeds: range
    repeats: int | None
    batch_size: int | None
    out: Path | None
    sweep: Sweep | None
    arguments: dict[str, Any]

    def list_arguments(self) -> list[dict[str, Any]]:
        """Return the environment's arguments for each table."""
        if self.sweep is None:
            return [self.arguments]
        return [self.arguments | {self.sweep.key: value} for value in self.sweep.values]


def create_plans(
    environments: Sequence[tuple[World, Any]],
    policies: Mapping[str, Any] | None,
    perceiver: Any,
    overrides: Overrides,
    options: Options,
) -> list[Plan]:
    """Return a plan for each of `environments`, which are results of `create_world`."""
    sweep_worlds = [world for world, _ in environments] if options.sweep else []
    plans = []
    loaded_models: dict[str, Any] = {}
    for world, reward in environments:
        describe(world, options.seeds[0], None, options.repeats)  # validates the reward and `repeats`
        rows_path = _get_rows_path(world, reward, options)
        stored_rows = read_rows(rows_path) if rows_path else {}
        plan = create_plan(
            world,
            reward,
            policies,
            perceiver,
            options.preset,
            overrides,
            stored_rows,
            sweep_worlds,
            loaded_models,
        )
        plans.append(replace(plan, rows_path=rows_path))
    return plans


def _get_rows_path(world: World, reward: Any, options: Options) -> Path | None:
    """Return the file of the table's rows. Commands that get the same path have paired episodes."""
    if options.out is None:
        return None
    episodes = identify_episodes(world, options.seeds[0], options.repeats)
    terms = (
        [(get_display_name(term), weight) for term, weight in reward.items()]
        if isinstance(reward, Mapping)
        else reward
    )
    return options.out / RECORDS_NAME / f"table-{compute_digest(episodes.key, terms, options.preset)}.json"
