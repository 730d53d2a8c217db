"""The built-in rewards, and the resolution of the argument `reward=`."""

import copy
import math
import numbers
import pkgutil
from collections.abc import Mapping
from typing import Any

from glimpse_gym.core import FunctionReward, Reward, Sum, World
from glimpse_gym.errors import GlimpseError, require_choice
from glimpse_gym.rewards.perceiver import PerceiverReward, SupportsAsReward, SupportsScore

__all__ = ["PerceiverReward", "Reward", "Sum", "resolve_reward"]

REWARDS = {
    "surprise": "surprise:Surprise",
    "label": "answers:Label",
    "answer": "answers:Answer",
    "scanmatch": "scanpath:ScanMatch",
    "multimatch": "scanpath:MultiMatch",
    "sed": "scanpath:SED",
    "stde": "scanpath:STDE",
    "roi": "scanpath:ROI",
    "evidence_seen": "evidence:EvidenceSeen",
}


def resolve_reward(world: World, reward: Any = None) -> Reward:
    """Return a new `Reward` for a value of the argument `reward=`, by default the one of `world`."""
    if reward is None:
        reward = world.default_reward if world.settings.reward is None else world.settings.reward
    if isinstance(reward, Reward):
        return copy.copy(reward)
    if isinstance(reward, Mapping):
        if not reward or not all(isinstance(w, numbers.Real) and math.isfinite(w) for w in reward.values()):
            raise GlimpseError(
                f"A weighted sum must map one or more rewards to finite numbers, got {reward!r}."
            )
        return Sum([(weight, resolve_reward(world, term)) for term, weight in reward.items()])
    if isinstance(reward, SupportsScore):
        return reward.as_reward() if isinstance(reward, SupportsAsReward) else PerceiverReward(reward)
    if callable(reward):
        return FunctionReward(reward)
    if reward == "answerer":
        raise GlimpseError(
            'reward="answerer" needs a model that must be trained first, which only compare does. Elsewhere, '
            "pass reward=glimpse_agents.load_perceiver(run_directory)."
        )
    require_choice("reward", reward, REWARDS)
    return pkgutil.resolve_name(f"glimpse_gym.rewards.{REWARDS[reward]}").named(world)
