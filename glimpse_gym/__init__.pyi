from . import metrics as metrics
from . import multi as multi
from . import rewards as rewards
from . import sensors as sensors
from .core.episodes import Episodes as Episodes
from .core.episodes import Observation as Observation
from .core.episodes import Truth as Truth
from .core.features import Feature as Feature
from .core.reward import Reward as Reward
from .core.state import State as State
from .core.world import World as World
from .data.catalog import Catalog as Catalog
from .data.dataset import Dataset as Dataset
from .envs.entry_point import register as register
from .envs.tool import ToolEnv as ToolEnv
from .errors import GlimpseError as GlimpseError
from .evaluation.agents import check_agent as check_agent
from .evaluation.classifier import CanvasClassifier as CanvasClassifier
from .evaluation.evaluate import evaluate as evaluate
from .evaluation.protocols import Agent as Agent
from .evaluation.protocols import Perceiver as Perceiver
from .evaluation.protocols import Shares as Shares
from .evaluation.results import Comparison as Comparison
from .evaluation.results import Result as Result
from .evaluation.sb3 import WrappedModel as WrappedModel
from .sensors import Sensor as Sensor

__version__: str
