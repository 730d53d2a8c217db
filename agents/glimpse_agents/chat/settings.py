"""The settings of the policy `chat`."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import Field

from glimpse_gym.validation import NonNegativeFloat, NonNegativeInt, PositiveInt


@dataclass(frozen=True)
class ChatSettings:
    model: Annotated[str, Field(min_length=1)]
    """The model's name on the server."""
    base_url: str
    """The endpoint, such as `http://localhost:8000/v1`."""
    coordinates: Literal["pixels", "unit", "thousand"] = "pixels"
    """The unit in which the model gives a box."""
    native_tools: bool = True
    """Whether requests declare the tools. Calls that are written in the text are always accepted."""
    system_prompt: str = ""
    """A message that precedes every conversation."""
    temperature: NonNegativeFloat | None = 0.0
    """None leaves it to the server."""
    max_tokens: PositiveInt | None = 1024
    """The maximum length of a reply. None leaves it to the server."""
    extra_body: dict[str, Any] = field(default_factory=dict)
    """Further fields of each request."""
    controls: bool = True
    """Whether `compare` adds the rows in which the model answers from other policies' crops."""
    api_key_variable: str = "OPENAI_API_KEY"
    """The environment variable that holds the key."""
    timeout: Annotated[float, Field(gt=0)] = 1800.0
    """The seconds after which a request is retried. They include the wait in the server's queue."""
    max_retries: NonNegativeInt = 8
    """How often a request is retried after a timeout, a lost connection, or a status such as 429 or 503."""


TRANSPORT_SETTINGS = ("controls", "api_key_variable", "timeout", "max_retries")
"""These do not affect an episode, so an evaluation can be resumed with other values."""
