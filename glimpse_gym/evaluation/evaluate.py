"""Evaluates one policy on every scene of a split."""

from typing import Any

import torch

from glimpse_gym import distributed
from glimpse_gym.core import Core, World
from glimpse_gym.envs.entry_point import resolve_device
from glimpse_gym.envs.tool import TOOL_ARGUMENTS
from glimpse_gym.envs.world import resolve_env_id
from glimpse_gym.errors import GlimpseError, get_display_name
from glimpse_gym.evaluation.agents import adapt_world, as_agent, as_perceiver, validate_compatibility
from glimpse_gym.evaluation.composite import get_member_perceivers
from glimpse_gym.evaluation.protocols import HasMeanings, Perceiver
from glimpse_gym.evaluation.recorder import Evaluation, resolve_repeats
from glimpse_gym.evaluation.results import Result
from glimpse_gym.evaluation.rollout import require_seed
from glimpse_gym.evaluation.tool_agent import ToolAgent
from glimpse_gym.rewards import resolve_reward


def evaluate(
    agent: Any,
    env_id: str,
    *,
    seed: int = 0,
    perceiver: Perceiver | None = None,
    repeats: int | None = None,
    batch_size: int | None = None,
    device: torch.device | str = "cpu",
    **arguments: Any,
) -> Result:
    """Run episodes on every scene of a split, and return each metric with its 95% confidence interval.

    Args:
        agent: An `Agent`, an agent class, a Stable-Baselines3 model, or a function from one observation to
            one action. A list of these is one policy that was trained with several seeds.
        env_id: A built-in or registered environment id.
        seed: The seed of the episodes.
        perceiver: Scores how well each scene is understood after each glimpse.
        repeats: The number of episodes per scene. The default is 1. For data with observers it is 10, or 2
            if the split has at least 1,000 scenes.
        batch_size: The number of episodes that run in parallel. It does not affect the metrics.
        device: The device that the environments run on.
        **arguments: Keyword arguments for the environment. `split` defaults to the data set's evaluation
            split.

    Returns:
        A mapping from each metric's name to its mean. Its `episodes` has a row per episode.

    Examples:
        >>> result = evaluate(lambda observation: 220, "GlimpseImage-v0", glimpses=2)
        >>> result["length"]
        2.0
    """
    agents, seed = [as_agent(model) for model in as_model_list(agent)], require_seed(seed)
    if any(isinstance(model, ToolAgent) for model in agents):
        arguments, repeats = TOOL_ARGUMENTS | arguments, 1 if repeats is None else repeats
    world = evaluation_world(env_id, distributed.init_process_group(resolve_device(device)), arguments)
    perceiver = None if perceiver is None else as_perceiver(perceiver)
    overlaps = [validate_compatibility(component, world) for component in (*agents, perceiver)]
    views = [adapt_world(model, world).view for model in agents]
    evaluation = Evaluation(world, seed, repeats, batch_size, by_outcome=False)
    recordings = [evaluation.record_agent(model, perceiver) for model in agents]
    overlap = max((count for count in overlaps if count is not None), default=None)
    settings = describe(world, seed, perceiver, repeats) | {"view": views[0], "overlap": overlap}
    return Result.from_recordings(get_display_name(as_model_list(agent)[0]), recordings, settings)


def as_model_list(policy: Any) -> list[Any]:
    """Return the models of `policy`, one per training seed."""
    models = list(policy) if isinstance(policy, list | tuple) else [policy]
    if not models:
        raise GlimpseError(f"A policy needs at least one model, got {policy!r}.")
    return models


def evaluation_world(env_id: str, device: torch.device, arguments: dict[str, Any]) -> World:
    """Build the world of `env_id`, on the data set's evaluation split unless `arguments` has a `split`."""
    entry_point, registered_arguments = resolve_env_id(env_id)
    # An id that was registered for training is still evaluated on held-out scenes.
    if registered_arguments.get("split") == "train":
        del registered_arguments["split"]
    arguments = registered_arguments | arguments
    dataset = entry_point.world_class.DATASETS.resolve_dataset(entry_point.env_id, arguments.get("dataset"))
    split = arguments.get("split") or dataset.evaluation_split
    return entry_point.make_world(device, arguments | {"dataset": dataset, "split": split})


def describe(world: World, seed: int, perceiver: object, repeats: int | None) -> dict[str, Any]:
    """Return the JSON-serialisable `settings` that are stored with a result."""
    perceiver_name = " and ".join(type(member).__name__ for member in get_member_perceivers(perceiver))
    return {
        **world.describe(),
        **world.describe_data(),
        "repeats": resolve_repeats(world, repeats),
        "seed": seed,
        "reward": repr(Core(world, 1, resolve_reward(world)).reward),
        "perceiver": None if perceiver is None else perceiver_name,
        "meanings": dict(perceiver.meanings) if isinstance(perceiver, HasMeanings) else {},
    }
