"""One episode of a question or a search as tool calls, for vision-language models."""

import json
import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image

from glimpse_gym.core import Core, Feature, World, ZeroReward
from glimpse_gym.data import compute_digest
from glimpse_gym.envs.tool_coordinates import Coordinates, InvalidCallError
from glimpse_gym.envs.world import make_world
from glimpse_gym.errors import GlimpseError, require_choice, require_count
from glimpse_gym.rewards import resolve_reward
from glimpse_gym.sensors import Box, get_box, get_source_size
from glimpse_gym.sensors.rendering import render_glimpses

TOOL_ARGUMENTS: dict[str, Any] = {
    "frame_size": "native",
    "sensor": "box",
    "actions": "continuous",
    "stop": True,
}
"""The defaults of an environment whose agent calls tools."""

type Content = list[dict[str, Any]]
"""Blocks of a chat message: `{"type": "text", "text": str}` and `{"type": "image", "image": PIL image}`."""


class ToolEnv:
    """One episode in which a model is shown an overview, zooms with a tool, and submits its answer.

    It fits TRL's `environment_factory`, which makes a tool of every public method except `reset` and
    `get_reward`. The model has `glimpses` turns, and each call of `image_zoom_in_tool` takes one.

    Args:
        env_id: An id whose scenes have questions or search targets, or a `World` that instances share.
        coordinates: The unit of `bbox_2d`: `pixels` of the image as it was sent, `unit` (0 to 1) or
            `thousand` (0 to 1000).
        reward: `answer`, `evidence_seen`, or a dict from those to their weights. The default is `answer` for
            questions and `evidence_seen` for a search.
        **arguments: The environment's arguments, such as `dataset`, `glimpses` and `glimpse_cost`. Scenes are
            native by default, and the sensor is a box.

    Attributes:
        scene: The index of the current scene.
        images: The overview, and the image of each zoom.
        boxes: For each of those, its left, top, right and bottom in pixels of the source.
        invalid_call_count: The number of turns that delivered no image.
        answer: The submitted answer, or None.
    """

    def __init__(
        self, env_id: str | World, *, coordinates: str = "pixels", reward: Any = None, **arguments: Any
    ) -> None:
        require_choice("coordinates", coordinates, list(map(str, Coordinates)))
        if isinstance(env_id, World):
            self.world = env_id.changed(**arguments) if arguments else env_id
        else:
            self.world = make_world(env_id, **TOOL_ARGUMENTS | arguments)
        require_tool_world(self.world)
        self.coordinates, self._is_search = Coordinates(coordinates), Feature.ANSWERS not in self.world.has
        reward = reward or ("evidence_seen" if self._is_search else "answer")
        weights = dict(reward) if isinstance(reward, Mapping) else {reward: 1.0}
        for name in weights:
            require_choice("reward of ToolEnv", name, ("answer", "evidence_seen"))
        if "answer" in weights:
            self.world.require("The reward `answer` needs true answers", Feature.ANSWERS)
        self._answer_weight = weights.pop("answer", 0.0)
        self._core = Core(self.world, 1, resolve_reward(self.world, weights) if weights else ZeroReward())
        self._reset_count = 0
        self.images: list[Image.Image] = []
        self.boxes: list[list[int]] = []

    def reset(self, **row: Any) -> Content:
        """Start an episode, and return the overview with the task and the instructions.

        Args:
            **row: A row of a training set. `scene` selects a scene by its index, and `seed` a random one.
                Without either, the scene follows from the row and the number of this instance's resets, so
                all rollouts of a group get the same one.
        """
        self._reset_count += 1
        if row.get("scene") is not None:
            self.scene = require_count("scene", row["scene"], self.world.size - 1, minimum=0)
        else:
            key = row["seed"] if row.get("seed") is not None else [self._reset_count, row]
            text = json.dumps(key, sort_keys=True, default=lambda value: type(value).__name__)
            self.scene = int(compute_digest(text), 16) % self.world.size
        self.images, self.boxes, self.invalid_call_count, self._return = [], [], 0, 0.0
        self.answer: str | None = None
        self._store_glimpse(self._core.reset(scenes=torch.tensor([self.scene], device=self.world.device)))
        return [{"type": "image", "image": self.images[0]}, {"type": "text", "text": self._format_prompt()}]

    def image_zoom_in_tool(self, bbox_2d: list[float], label: str = "", img_idx: int = 0) -> Content:
        """Zoom in on a region of an image, and return that region in more detail.

        Args:
            bbox_2d: The region as [left, top, right, bottom].
            label: What the region is expected to contain.
            img_idx: The number of the image that the coordinates refer to. The first image is 0.
        """
        self._require_episode()
        if self.answer is not None or not self.remaining_turns:
            self.invalid_call_count += 1
            return [{"type": "text", "text": f"No further zoom is possible. {self._format_next_step()}"}]
        try:
            box = self._resolve_box(bbox_2d, img_idx)
        except InvalidCallError as error:
            self.invalid_call_count += 1
            return [{"type": "text", "text": f"{error} {self._format_next_step()}"}]
        action = torch.zeros(1, *self._core.actions.shape)
        action[0, :4] = torch.from_numpy(box / np.tile(self._source_size, 2))
        observation, reward = self._core.step(action)
        self._return += reward.item()
        self._store_glimpse(observation)
        size = " ({}x{} pixels)".format(*self.images[-1].size) * (self.coordinates is Coordinates.PIXELS)
        text = f"This is image {self.glimpse_count}{size}. {self._format_next_step()}"
        return [{"type": "image", "image": self.images[-1]}, {"type": "text", "text": text}]

    def submit_answer(self, answer: str) -> str:
        """Submit the final answer, which ends the episode.

        Args:
            answer: A word or a short phrase, or the letter of an option.
        """
        self._require_episode()
        if self.answer is not None:
            return "An answer was already submitted, and only that one counts."
        self.answer = str(answer)
        return "The answer was submitted."

    def get_reward(self) -> float:
        """Return the weighted sum of the reward's terms so far, minus `glimpse_cost` for each zoom."""
        self._require_episode()
        if self.answer is None or not self._answer_weight:
            return self._return
        return self._return + self._answer_weight * float(
            self.world.score_answers(np.array([self.scene]), [self.answer])[0]
        )

    @property
    def glimpse_count(self) -> int:
        """The number of zooms that were delivered."""
        return len(self.images) - 1

    @property
    def pixel_count(self) -> int:
        """The number of pixels in the overview and all zooms."""
        return sum(image.width * image.height for image in self.images)

    @property
    def remaining_turns(self) -> int:
        return max(0, self.world.steps - self.glimpse_count - self.invalid_call_count)

    @property
    def _source_size(self) -> list[int]:
        return get_source_size(self._core.state.centre)[0].tolist()

    def _require_episode(self) -> None:
        if not self.images:
            raise GlimpseError("Call reset before any other method of a ToolEnv.")

    def _store_glimpse(self, observation: dict[str, torch.Tensor]) -> None:
        centre = self._core.state.centre
        self.images += render_glimpses(self.world.sensor, self.world.frame, observation["glimpse"], centre)
        self.boxes.append(get_box(centre)[0].tolist())

    def _resolve_box(self, bbox_2d: object, image_index: object) -> np.ndarray:
        """Return the (4,) box in pixels of the source that a call refers to."""
        if str(image_index) not in map(str, range(len(self.images))):
            raise InvalidCallError(
                f"img_idx must be from 0 to {self.glimpse_count}, got {reprlib.repr(image_index)}."
            )
        index = int(str(image_index))
        start, end = np.reshape(self.boxes[index], (2, 2))
        corners = np.rint(
            start + self.coordinates.parse_box(bbox_2d, self.images[index].size) * (end - start)
        )
        if (corners[1] <= corners[0]).any():
            raise InvalidCallError(
                f"The box {reprlib.repr(bbox_2d)} contains no whole pixel. Make it larger."
            )
        return corners.ravel()

    def _format_prompt(self) -> str:
        task, image_size = self.world.tasks[self.scene], self.images[0].size
        assert isinstance(self.world.sensor, Box)
        fractions = np.minimum(self.world.sensor.window / np.array(self._source_size), 1)
        width, height = np.floor(100 * fractions * self.coordinates.get_extents(image_size)) / 100
        goal = f"Find this object in the image, and zoom in on it: {task}" if self._is_search else task
        return (
            f"{goal}\n\nCall image_zoom_in_tool to see a region in more detail. "
            f"{self.coordinates.describe(image_size)} A region up to {width:g} wide and {height:g} high is "
            f"shown in enough detail. {self._format_next_step()}"
        )

    def _format_next_step(self) -> str:
        if self.answer is not None:
            return "The episode has ended."
        if self._is_search:
            ending = "call submit_answer with the word done."
        else:
            ending = f"call submit_answer with {describe_answer_format(self.world, self.scene)}."
        if not self.remaining_turns:
            return f"You have no zooms left, so {ending}"
        zooms = "1 zoom" if self.remaining_turns == 1 else f"{self.remaining_turns} zooms"
        return f"You have {zooms} left. To finish, {ending}"


def describe_answer_format(world: World, scene: int) -> str:
    return "the letter of the correct option" if world.options[scene] else "a word or a short phrase"


def require_tool_world(world: World) -> None:
    """Raise a `GlimpseError` unless the episodes of `world` can be played through tool calls."""
    world.require(
        "Tool calls need questions with answers, or search targets", Feature.ANSWERS, Feature.TARGETS
    )
    if not all(world.tasks):
        raise GlimpseError(f"Tool calls need a task in words, but a scene of {world.dataset.name} has none.")
    if not world.build_actions().has_rectangles or world.settings.first_glimpse not in (None, "widest"):
        raise GlimpseError(
            "Tool calls need sensor='box' and actions='continuous', with the whole scene as the first "
            f"glimpse, got sensor={world.sensor}, actions={world.settings.actions!r} and "
            f"first_glimpse={world.settings.first_glimpse!r}."
        )
