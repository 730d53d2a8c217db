"""`GlimpseSearch-v0`."""

import numpy as np
import torch

from glimpse_gym.core import Feature
from glimpse_gym.data import FRAME
from glimpse_gym.data.catalog import CATALOG
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.gaze import GazeSettings, GazeWorld


class SearchWorld(GazeWorld):
    """Search an image for a target as its observers did.

    The built-in `shapes-search` has simulated observers.

    ## Actions
    `MultiDiscrete([1201, 40])`: a cell of the 30x40 grid in row-major order, or 1200 to stop; and a duration
    k, which is 50 (k + 1) ms. With `actions="continuous"`, a `Box` of x, y, duration and stop (above 0).
    With `sensor="box"`, as on detection sets, it is [a rectangle](../full-resolution.md#the-box-sensor).

    ## Observation
    A foveated `glimpse`, its `location`, the `time`, a `guidance` map, the requested `outcome` and the
    `task`, a hash of the target's name, which is `info["task"]`. `question` holds the name's token ids. Where
    the target is an image, `target` holds it.

    ## Reward
    `scanmatch` against the observers of the `outcome`. The alternatives are `multimatch`, `sed`, `stde`,
    `roi`, which rewards fixating the target, and `evidence_seen`, which is 1 once it has been seen sharply.
    That is the default on `visdrone` and other detection sets.

    ## Ending
    The episode terminates on stop, or after `glimpses` fixations.
    """

    DATASETS = CATALOG["GlimpseSearch-v0"]

    def __init__(self, env_id: str, settings: GazeSettings, device: torch.device) -> None:
        super().__init__(env_id, settings, device)
        if all(item.needed.any() for item in self.data.items):
            self.has |= {Feature.TARGETS}
            boxes = np.stack([item.frame_boxes[item.needed][0] for item in self.data.items])
            self.target_boxes = self.tensor((boxes * (self.frame.width / FRAME[0])).astype(np.float32))


entry_point = EntryPoint(SearchWorld, "GlimpseSearch-v0")
