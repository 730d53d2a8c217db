"""The batched implementation behind every environment. It depends on no id and on no particular reward."""

from glimpse_gym.core.actions import DURATION_COUNT, DURATION_STEP_MS, NO_ANSWER, OTHER_ANSWER, Actions, Move
from glimpse_gym.core.core import MAX_BATCH_SIZE, Core
from glimpse_gym.core.episodes import Episodes, Observation, Truth
from glimpse_gym.core.features import Feature
from glimpse_gym.core.grid import Grid, build_cell_grid
from glimpse_gym.core.hashed_random import generate_bits
from glimpse_gym.core.pixels import ArrayPixels
from glimpse_gym.core.reward import BatchContext, FunctionReward, Reward, Sum, ZeroReward
from glimpse_gym.core.sensor_factory import create_sensor
from glimpse_gym.core.settings import EnvSettings
from glimpse_gym.core.split import Split
from glimpse_gym.core.state import UNSET_COORDINATE, State
from glimpse_gym.core.timing import TimingPrior
from glimpse_gym.core.world import World

__all__ = [
    "DURATION_COUNT",
    "DURATION_STEP_MS",
    "MAX_BATCH_SIZE",
    "NO_ANSWER",
    "OTHER_ANSWER",
    "UNSET_COORDINATE",
    "Actions",
    "ArrayPixels",
    "BatchContext",
    "Core",
    "EnvSettings",
    "Episodes",
    "Feature",
    "FunctionReward",
    "Grid",
    "Move",
    "Observation",
    "Reward",
    "Split",
    "State",
    "Sum",
    "TimingPrior",
    "Truth",
    "World",
    "ZeroReward",
    "build_cell_grid",
    "create_sensor",
    "generate_bits",
]
