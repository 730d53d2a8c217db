"""`GlimpseVQA-v0`."""

from glimpse_gym.data.catalog import CATALOG
from glimpse_gym.envs.entry_point import EntryPoint
from glimpse_gym.envs.gaze import GazeWorld


class VQAWorld(GazeWorld):
    """Explore an image to answer a question about it, or imitate the observers who answered it.

    The built-in `shapes-vqa` has simulated observers. [Answering questions](../questions.md) compares
    policies on it, and [Question files](../question-data.md) describes your own questions.

    ## Actions
    `MultiDiscrete([1201, 40])`: a cell of the 30x40 grid in row-major order, or 1200 to stop; and a duration
    k, which is 50 (k + 1) ms. With `actions="continuous"`, a `Box` of x, y, duration and stop (above 0).
    The `answer` reward adds one component, the answer. With `sensor="box"`, as on `docvqa`, the action is
    [a rectangle](../full-resolution.md#the-box-sensor).

    ## Observation
    A foveated `glimpse`, its `location`, the `time`, a `guidance` map, the requested `outcome` (1 correct, -1
    incorrect, 0 any), the `question` as ids of the words in `world.vocabulary`, and the `task`, a hash of
    those words. The question's text, with a line for each option if it has any, is `info["task"]`. The reset
    shows the centre, which is not part of the scanpath.

    ## Reward
    `scanmatch`: the harmonic mean of ScanMatch with and without duration, each averaged over the observers of
    the `outcome`. The alternatives are `multimatch`, `sed`, `stde`, `roi`, `evidence_seen`, which is 1 once
    every needed box has been seen sharply, and `answer`, which is the answer's score from 0 to 1. Without
    observers, the default is `surprise`, or on `docvqa` `evidence_seen`.

    ## Ending
    The episode terminates on stop, or after `glimpses` fixations. With the `answer` reward, the answer that
    is scored comes with the stop, or else with one more step after the last fixation.
    """

    DATASETS = CATALOG["GlimpseVQA-v0"]


entry_point = EntryPoint(VQAWorld, "GlimpseVQA-v0")
