"""Scores recorded episodes again by replaying their actions: with a perceiver, or with another reward."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from glimpse_gym.evaluation.columns import Columns, get_lengths, to_array, to_column
from glimpse_gym.evaluation.composite import get_member_perceivers
from glimpse_gym.evaluation.measurement import perceive_rollouts
from glimpse_gym.evaluation.protocols import HasDeterministic, Perceiver
from glimpse_gym.evaluation.replay import ActionReplay, AnswerReplay
from glimpse_gym.evaluation.rollout import RolloutFactory


def is_deterministic(perceiver: Perceiver | None) -> bool:
    members = get_member_perceivers(perceiver)
    return all(isinstance(member, HasDeterministic) and member.deterministic is True for member in members)


def perceive_episodes(
    factory: RolloutFactory, columns: Mapping[str, Any], perceiver: Perceiver, batch_size: int
) -> Columns:
    """Return the columns of `perceiver` for the episodes in `columns`.

    The repeats of a deterministic policy differ only in where they stop. A deterministic perceiver is shown
    only the longest of them, and the others' curves are prefixes of its curve.
    """
    scenes, repeats, actions = (to_array(columns[name]) for name in ("scene", "repeat", "recorded_actions"))
    world, sources = factory.world, np.arange(len(scenes))
    if is_deterministic(perceiver):
        sources = _find_longest_extensions(columns)
    replayed_rows, source_indices = np.unique(sources, return_inverse=True)
    rollouts = (
        factory.create_rollout(ActionReplay(actions[rows]), scenes[rows], repeats[rows])
        for rows in np.split(replayed_rows, range(batch_size, len(replayed_rows), batch_size))
    )
    step_counts = get_lengths(columns["fixations"]) + world.steps - world.glimpses
    perception = perceive_rollouts(rollouts, perceiver).select_prefixes(source_indices, step_counts)
    return perception.to_columns(len(scenes))


def compute_returns(factory: RolloutFactory, columns: Mapping[str, Any], are_observers: bool) -> Columns:
    """Return the `return` of the episodes in `columns`, with the reward of the world of `factory`."""
    scenes, repeats, actions = (to_array(columns[name]) for name in ("scene", "repeat", "recorded_actions"))
    answers: list[Any] = columns["answer"].to_pylist() if "answer" in columns else [None]
    agent = ActionReplay(actions) if None in answers else AnswerReplay(actions, answers)
    rollout = factory.create_rollout(agent, scenes, repeats)
    rollout.core.state.observer = rollout.repeats if are_observers else None
    return {"return": to_column(rollout.run_to_end().returns.numpy())}


def _find_longest_extensions(columns: Mapping[str, Any]) -> np.ndarray:
    """Return for each row the index of one on its scene whose fixations start with its own, maybe itself."""
    paths = columns.get("boxes", columns["fixations"])  # boxes of different sizes may share a centre
    fixations, lengths = to_array(paths), get_lengths(paths)
    starts = np.column_stack([to_array(columns["scene"]), to_array(columns["reset_centre"])])
    keys = np.hstack([starts, fixations.reshape(len(starts), -1)])
    key_lengths = starts.shape[1] + lengths * fixations.shape[2]
    # In lexicographic order, a path directly precedes the paths that extend it.
    order = np.lexsort([lengths, *keys.T[::-1]])
    keys, key_lengths = keys[order], key_lengths[order]
    is_padding = np.arange(keys.shape[1]) >= key_lengths[:-1, None]
    is_prefix = ((keys[:-1] == keys[1:]) | is_padding).all(1) & (key_lengths[:-1] <= key_lengths[1:])
    longest_positions = np.flatnonzero(np.append(~is_prefix, True))
    return order[longest_positions[np.searchsorted(longest_positions, order.argsort())]]
