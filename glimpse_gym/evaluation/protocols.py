"""The interfaces of agents and perceivers, and of their optional abilities."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol, runtime_checkable

import numpy as np
from torch import Tensor

from glimpse_gym.core import Episodes, Truth, World
from glimpse_gym.duck_typing import DynamicProtocolMeta


@runtime_checkable
class Agent(Protocol, metaclass=DynamicProtocolMeta):
    """Chooses the fixations. It has no reference to the environment, so it cannot read unobserved pixels.

    Optional members:

    - `view = "full"` requests the full image in a gaze environment.
    - `memory = True` requests the observation keys `canvas` and `seen`.
    - `row_bytes` is the memory that the agent needs per episode, in bytes. It limits the default batch size.
    - `predict(observation)` returns (batch, classes) scores of `episodes.answers`, or one string per episode.
      It is called after every glimpse, including the last, and before `act`. It adds the curve
      `own_accuracy`.
    - `log_prob(observation, action)` is called instead of `act` while human scanpaths are replayed. It
      returns the (batch,) log-probabilities, in nats, of the action's cell, given that the scanpath
      continues.
    - `reveal(world, scenes)` is called before `reset` with the world and the (batch,) scene indices, so that
      the agent can read their annotations. Tables mark such an agent as privileged.
    - `extra_inputs` lists, as noun phrases, what the agent uses besides its glimpses, for the tables.
    """

    def reset(self, episodes: Episodes) -> None:
        """Start a batch of episodes."""

    def act(self, observation: dict[str, Tensor]) -> Tensor:
        """Return one action per episode. The actions of terminated episodes are ignored."""


class Shares(NamedTuple):
    """A metric that sums over scenes before it divides, such as mIoU.

    `hits` and `totals` have shape (batch, classes). The metric is the sum of `hits` divided by the sum of
    `totals`, averaged over the classes that occur.
    """

    hits: Tensor
    totals: Tensor


@runtime_checkable
class Perceiver(Protocol, metaclass=DynamicProtocolMeta):
    """Scores how well a scene is understood from the glimpses so far.

    Optional members:

    - `pictures()` returns a dict of tensors for the report, with any of the keys `imagined`, (batch, samples,
      channels, height, width) in [0, 1], or (batch, samples, height, width) class indices for streets;
      `uncertainty`, (batch, height, width); and `latents`, (batch, samples, dimensions).
    - `meanings` maps a metric's name to a short description for the title of its table.
    - `beliefs()` returns one dict per episode for the report, from the most likely answers to their
      probabilities.
    - `references(truth)` returns the (batch,) accuracy with no image, under the key `blind`, and with the
      full image, under the key `whole`.
    - `deterministic = True` declares that the scores depend only on the scene and the glimpses so far.
      Episodes of one scene whose fixations are a prefix of another's are then not scored again.
    """

    def reset(self, episodes: Episodes) -> None:
        """Start a batch of episodes."""

    def observe(self, observation: dict[str, Tensor]) -> None:
        """Process one glimpse per episode."""

    def score(self, truth: Truth) -> Mapping[str, Tensor | Shares]:
        """Return each metric by name, as a (batch,) tensor or as `Shares`."""


@runtime_checkable
class Origin(Protocol):
    """The type of `trained_on` for an agent or a perceiver that was loaded from a run."""

    def validate_compatibility(self, component: object, world: World, /) -> int | None:
        """Return the number of scenes of `world` whose image was in the training data, or None if unknown.

        Raises:
            GlimpseError: If `component` cannot be evaluated fairly in `world`.
        """


# The optional members, which `Agent` and `Perceiver` document.


@runtime_checkable
class SupportsPredict(Protocol, metaclass=DynamicProtocolMeta):
    def predict(self, observation: dict[str, Tensor]) -> Tensor | np.ndarray | Sequence[str]: ...


@runtime_checkable
class SupportsLogProb(Protocol, metaclass=DynamicProtocolMeta):
    def log_prob(self, observation: dict[str, Tensor], action: Tensor) -> Tensor: ...


@runtime_checkable
class Privileged(Protocol, metaclass=DynamicProtocolMeta):
    def reveal(self, world: World, scenes: Tensor) -> None: ...


@runtime_checkable
class HasExtraInputs(Protocol, metaclass=DynamicProtocolMeta):
    extra_inputs: Sequence[str]


@runtime_checkable
class HasView(Protocol, metaclass=DynamicProtocolMeta):
    view: str


@runtime_checkable
class HasMemory(Protocol, metaclass=DynamicProtocolMeta):
    memory: object  # only True requests the canvas; an agent may use this name for its own state


@runtime_checkable
class HasRowBytes(Protocol, metaclass=DynamicProtocolMeta):
    row_bytes: int


@runtime_checkable
class HasTrainedOn(Protocol, metaclass=DynamicProtocolMeta):
    trained_on: Origin | None


@runtime_checkable
class HasMeanings(Protocol, metaclass=DynamicProtocolMeta):
    meanings: Mapping[str, str]


@runtime_checkable
class HasDeterministic(Protocol, metaclass=DynamicProtocolMeta):
    deterministic: object  # only True declares it


@runtime_checkable
class SupportsPictures(Protocol, metaclass=DynamicProtocolMeta):
    def pictures(self) -> Mapping[str, Tensor]: ...


@runtime_checkable
class SupportsBeliefs(Protocol, metaclass=DynamicProtocolMeta):
    def beliefs(self) -> Sequence[Mapping[str, float]]: ...


@runtime_checkable
class SupportsReferences(Protocol, metaclass=DynamicProtocolMeta):
    def references(self, truth: Truth) -> Mapping[str, Tensor]: ...


def get_origin(component: object) -> Origin | None:
    """Return the `trained_on` of an agent or a perceiver, or None if it was not loaded from a run."""
    origin = component.trained_on if isinstance(component, HasTrainedOn) else None
    return origin if isinstance(origin, Origin) else None
