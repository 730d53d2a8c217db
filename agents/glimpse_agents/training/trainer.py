"""The interface of a trainable agent."""

from enum import StrEnum
from typing import Any, Protocol

import torch

from glimpse_agents.training.runs import Run
from glimpse_gym import World


class Dependency(StrEnum):
    """An input that a run may depend on. A trainer lists those that it never reads in `independent_of`."""

    REWARD = "reward"
    VIEW = "view"
    OUTCOME = "outcome"
    DENSE = "dense"
    MEMORY = "memory"
    STOP = "stop"
    SENSOR = "sensor"
    GUIDANCE = "guidance"
    WORLD = "world"
    TRAINER = "trainer"
    TARGETS_OR_BOXES = "targets or boxes"
    VALIDATION_SPLIT = "validation split"


class Trainer(Protocol):
    """Trains an agent in a run directory, and loads it from there. The built-in agents are trainers too.

    A trainer, or its class, is accepted wherever a policy's name is. It then gets presets, overridden
    settings, several seeds, run directories, resuming and torchrun. Optional members:

    - `name` is the name of its run directory and its key in `settings`. The default is the object's name.
    - `load_perceiver(run, device)` lets it be passed as `perceiver`.
    - `independent_of` lists the inputs that its runs do not depend on, as `Dependency` members or their
      values, such as `reward` or `validation split`. An unknown value is an error.
    - `policy_stages` and `perceiver_stages` name the stages that `load` and `load_perceiver` need. `fit`
      then trains only those that a comparison uses, and adds the others when a later one needs them.
    - `prerequisite(world, settings)` returns another trainer or None. That one is trained first, and the
      result of its `load` is `run.prerequisite`.
    - `trains_on_variants = True` declares that the perceiver is trained equally on all `run.variants`, so
      that one run evaluates all values of a sweep.
    """

    def settings(self, preset: str, world: World) -> Any:
        """Return the settings of a preset. Raise `GlimpseError` if the scenes lack a required feature.

        Args:
            preset: `quick`, `full` or `paper`.
            world: The training split.

        Returns:
            A dataclass of numbers, strings, bools and tuples of those. Its annotations validate the
            user's overrides.
        """

    def train(self, world: World, settings: Any, run: Run) -> None:
        """Train, and store the weights with `fit` or `run.finish`. The random generators are already seeded.

        Args:
            world: The training split, on the device to train on.
            settings: The preset's settings, with the user's overrides.
            run: The run directory. It has a checkpoint if an earlier attempt was interrupted.
        """

    def load(self, run: Run, device: torch.device) -> Any:
        """Return the agent of a finished run, in any form that `glimpse_gym.evaluate` accepts."""
