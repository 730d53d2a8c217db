"""`GlimpseStreet-v0`."""

from functools import cached_property

import torch
from torch import Tensor

from glimpse_gym.core import EnvSettings, Feature
from glimpse_gym.data.catalog import CATALOG
from glimpse_gym.data.statistics import compute_class_prior
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.image import ImageWorld
from glimpse_gym.errors import GlimpseError


class StreetWorld(ImageWorld):
    """Explore a street in RGB glimpses. The ground truth is its class map, which is never observed.

    ## Actions
    `Discrete(positions)`: the position of the next glimpse, in row-major order. With `actions="continuous"`,
    a `Box` of x and y in [-1, 1].

    ## Observation
    `glimpse`, its `location` (x, y in [-1, 1]) and the `time`. The reset shows a random position.

    ## Reward
    `surprise`: the cross-entropy of the newly seen pixels under the training split's per-pixel class prior.
    Void pixels contribute nothing. With a perceiver, the reward is the decrease in its `error`.

    ## Ending
    The episode terminates with the last glimpse, after `glimpses - 1` steps.
    """

    DATASETS = CATALOG["GlimpseStreet-v0"]

    def __init__(self, env_id: str, settings: EnvSettings, device: torch.device) -> None:
        super().__init__(env_id, settings, device)
        if self.has_boxed_centres:
            raise GlimpseError(
                f"The class maps of {env_id} have one size, so it supports neither frame_size='native' nor "
                "sensor='box'. Pass a larger frame_size, or sensor='zoom'."
            )
        if self.class_maps is not None:
            self.has |= {Feature.CLASS_MAPS}
        self.require(f"{env_id} needs class maps", Feature.CLASS_MAPS)

    @cached_property
    def class_prior(self) -> Tensor:
        data = self.on_cpu().training.data
        assert data.class_maps is not None
        return self.tensor(compute_class_prior(data.class_maps, len(data.classes), data.fingerprint))


entry_point = EntryPoint(StreetWorld, "GlimpseStreet-v0")
