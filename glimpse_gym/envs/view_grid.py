"""`GlimpseViewGrid-v0`: an object's views are tiled into one image, and a glimpse is one tile."""

from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from glimpse_gym.core import Actions, EnvSettings, Feature, Grid, State, Truth
from glimpse_gym.data import AZIMUTHS, ELEVATIONS, VIEW_SIZE
from glimpse_gym.data.catalog import CATALOG
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.image import ImageWorld
from glimpse_gym.errors import GlimpseError
from glimpse_gym.sensors import Box


@dataclass(frozen=True)
class ViewGridSettings(EnvSettings):
    moves: Literal["any", "neighbours"] = "any"
    """Whether an action can select `any` view, or only the eight `neighbours` of the current one."""
    azimuth: Literal["absolute", "hidden"] = "absolute"
    """`absolute`, or `hidden`, which makes azimuths relative to the first view."""


class ViewGridWorld(ImageWorld):
    """Explore a 3D object one 32x32 view at a time, on a grid of 7 elevations by 12 azimuths.

    ## Actions
    `Discrete(84)`: the next view, as 12 x elevation + azimuth, from the top view down. With
    `moves="neighbours"`, `Discrete(8)`: the adjacent views in row-major order. Azimuth wraps around, and
    elevation stops at the poles. The `label` reward adds one component, the class.

    ## Observation
    `glimpse` (one greyscale view), its `location` (azimuth, elevation in [-1, 1]) and the `time`. The reset
    shows a random view. With `azimuth="hidden"`, the azimuths of actions and locations are relative to it.

    ## Reward
    `surprise`: the decrease in squared error when a new view replaces that of the training split's mean
    view-grid. `label` and a perceiver work as they do for images.

    ## Ending
    The episode terminates with the last view, after `glimpses - 1` steps. The `label` reward adds one step
    for the class.
    """

    DATASETS = CATALOG["GlimpseViewGrid-v0"]
    SETTINGS = ViewGridSettings
    settings: ViewGridSettings

    def __init__(self, env_id: str, settings: ViewGridSettings, device: torch.device) -> None:
        super().__init__(env_id, settings, device)
        if self.settings.moves == "neighbours" and self.settings.actions == "continuous":
            raise GlimpseError("moves='neighbours' needs actions='discrete', got 'continuous'.")
        self.has |= {Feature.VIEWS}
        self.hidden_azimuth = self.settings.azimuth == "hidden"

    def _get_default_glimpse_size(self) -> int:
        if (self.frame.height, self.frame.width) != (ELEVATIONS * VIEW_SIZE, AZIMUTHS * VIEW_SIZE):
            raise GlimpseError(
                f"A view-grid must be one image of {ELEVATIONS} by {AZIMUTHS} views of {VIEW_SIZE} pixels, "
                f"got a {self.frame.width}x{self.frame.height} image."
            )
        return VIEW_SIZE

    def _build_grid(self) -> Grid:
        if isinstance(self.sensor, Box):
            raise GlimpseError("A glimpse of a view-grid is one view, so it cannot use sensor='box'.")
        if len(self.sensor.acuity) != VIEW_SIZE or self.settings.stride not in (None, VIEW_SIZE):
            raise GlimpseError(
                f"A glimpse of a view-grid is one view, so it needs one scale with size and stride "
                f"{VIEW_SIZE}, got a window of {len(self.sensor.acuity)} pixels and "
                f"stride={self.settings.stride}."
            )
        x, y = (range(VIEW_SIZE // 2, extent, VIEW_SIZE) for extent in (self.frame.width, self.frame.height))
        return Grid(
            self.frame, x, y, (x[0], y[0]), (x[-1], y[-1]), midpoint=(x[AZIMUTHS // 2], y[ELEVATIONS // 2])
        )

    def build_actions(self, answers: int = 0) -> Actions:
        return Actions(
            self.grid,
            continuous=self.settings.actions == "continuous",
            stops=bool(self.settings.stop),
            answers=answers,
            neighbours=self.settings.moves == "neighbours",
            snap=True,
        )

    def get_truth(self, state: State[Tensor]) -> Truth:
        """Return the truth in the agent's frame. With a hidden azimuth, the first view is in column 0."""
        truth = super().get_truth(state)
        if not self.hidden_azimuth:
            return truth
        columns = (torch.arange(self.frame.width, device=self.device) + state.turn[:, :1]) % self.frame.width
        return truth._replace(image=truth.image.take_along_dim(columns[:, None, None], 3))

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"moves": self.settings.moves, "azimuth": self.settings.azimuth}


entry_point = EntryPoint(ViewGridWorld, "GlimpseViewGrid-v0")
