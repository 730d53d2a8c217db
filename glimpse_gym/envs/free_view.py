"""`GlimpseFreeView-v0`."""

from glimpse_gym.data.catalog import CATALOG
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.gaze import GazeWorld


class FreeViewWorld(GazeWorld):
    """View an image as its observers did when they had no task.

    The built-in `shapes-free` has simulated observers.

    ## Actions
    `MultiDiscrete([1201, 40])`: a cell of the 30x40 grid in row-major order, or 1200 to stop; and a duration
    k, which is 50 (k + 1) ms. With `actions="continuous"`, a `Box` of x, y, duration and stop (above 0).

    ## Observation
    A foveated `glimpse`, its `location` and the `time`. `guidance`, `outcome` and `task` are zero by default,
    so that one agent fits all gaze environments. The reset shows the centre, which is not part of the
    scanpath.

    ## Reward
    `scanmatch`: the harmonic mean of ScanMatch with and without duration, each averaged over the observers.
    The alternatives are `multimatch`, `sed` and `stde`.

    ## Ending
    The episode terminates on stop, or after `glimpses` fixations.
    """

    DATASETS = CATALOG["GlimpseFreeView-v0"]


entry_point = EntryPoint(FreeViewWorld, "GlimpseFreeView-v0")
