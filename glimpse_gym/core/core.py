"""The transition function of all environments, for a batch on any device."""

import copy
import math
from functools import cache, partial
from typing import Any, Generic

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from glimpse_gym.backend import (
    CPU,
    Array,
    DeviceBuffer,
    assign_at,
    assign_masked,
    buffers,
    call_with_tensors,
    convert_like,
    get_namespace,
    require_memory,
    to_float32,
    to_numpy,
    to_torch,
)
from glimpse_gym.core.actions import Move
from glimpse_gym.core.episodes import Episodes, Observation, Truth
from glimpse_gym.core.hashed_random import generate_bits
from glimpse_gym.core.reward import Reward
from glimpse_gym.core.state import UNSET_COORDINATE, NumpyState, State, create_state
from glimpse_gym.core.world import World
from glimpse_gym.data import compute_digest
from glimpse_gym.data.readers.images.decoding import MAX_PIXELS
from glimpse_gym.errors import GlimpseError, describe_value, get_display_name, require_count
from glimpse_gym.sensors import MAX_SPAN, Canvas, Projection

MAX_BATCH_SIZE = 2**24
MAX_CANVAS_SIZE = 40
"""The largest width or height of the `canvas` observation, in pixels."""
SIGNED_OBSERVATIONS = ("location", "outcome", "task")


class Core(Generic[Array]):
    """A batch of `size` environments in one world.

    A terminated environment ignores actions and returns reward 0 until it is reset. If the reward needs an
    answer, an episode takes one more action after its last glimpse, of which only the answer is used.

    With `sync`, the default on the CPU, the core reads its state to skip unnecessary work and to reject an
    invalid action immediately. Without it, no call synchronises with the device: an invalid action is clamped
    and flagged for `check`, and a rollout can be compiled or captured in a CUDA graph.

    With `sync` on the CPU the core computes in NumPy, and otherwise in torch. All methods accept either array
    type. Those named `*_native` return the one that the core computes in, and the others return tensors.
    """

    world: World
    device: torch.device
    size: int
    sync: bool

    def __init__(self: Core[Any], world: World, size: int, reward: Reward, sync: bool | None = None) -> None:
        self.world, self.device = world, world.device
        self.size = size = require_count("num_envs", size, MAX_BATCH_SIZE)
        self.sync = self.device.type == "cpu" if sync is None else sync
        self._projection: Projection | None = world.grid.projection
        self.uses_numpy = self.sync and self.device == CPU
        canvas_stride = math.ceil(max(world.frame.shape[1:]) / MAX_CANVAS_SIZE)
        require_memory(size, _estimate_env_bytes(world, canvas_stride), self.device)
        state: Any = create_state(size, world.steps, _get_any_centre(world).shape[1], self.device)
        self.native_state: State[Array] = NumpyState(**to_numpy(vars(state))) if self.uses_numpy else state
        self.state: State[Tensor] = to_torch(self.native_state)
        self.any_done = not self.sync
        """False only if no environment is done."""
        self.has_reset = False
        self._env_indices: Array = convert_like(
            torch.arange(size, device=self.device), self.native_state.step
        )
        self._all_true: Array = self._env_indices >= 0
        self._times = DeviceBuffer((torch.arange(world.steps + 1, device=self.device) / world.steps)[:, None])
        self._buffer_pool = buffers.get_pool()  # this reference keeps the pool alive
        self._canvas = (
            Canvas(world.sensor, world.frame, size, canvas_stride) if world.settings.memory else None
        )
        self.observation_space = self._infer_observation_space()
        self.reward = reward
        self.actions = world.build_actions(reward.answers(world))
        reward.prepare(self)

    def _to_backend(self, array: np.ndarray | Tensor | None) -> Array | None:
        return None if array is None else convert_like(array, self._env_indices)

    def seed(self, seeds: Tensor, env_mask: Tensor | None = None) -> None:
        """Assign (batch,) int64 `seeds` to the environments that `env_mask` selects, or to all."""
        assign_masked(self.state.key, generate_bits(seeds, 1), env_mask)
        assign_masked(self.state.episode, 0, env_mask)

    def reset(self, env_mask: Tensor | None = None, scenes: Tensor | None = None) -> Observation:
        """Start an episode in the selected environments, or in all, on `scenes` or on random scenes."""
        return to_torch(self.reset_native(self._to_backend(env_mask), scenes))

    def reset_native(
        self,
        env_mask: Array | None = None,
        scenes: Tensor | None = None,
        latest: dict[str, Array] | None = None,
    ) -> dict[str, Array]:
        """Like `reset`. Given the `latest` observation, it may update that instead of sensing all."""
        state = self.native_state
        self._start_episodes(env_mask, self._to_backend(scenes))
        self.has_reset = True
        self.any_done = not self.sync or bool(state.done.any())
        if env_mask is None or latest is None or not self.sync:
            observation = self._build_observation()
        else:
            indices, observation = self._env_indices[env_mask], latest.copy()
            inputs = (state.scene, state.centre, self._get_egocentric_centre(), state.step)
            for name, value in self._sense_scenes(*(array[indices] for array in inputs)).items():
                observation[name][indices] = value
            observation |= self._update_canvas(observation["glimpse"])
        call_with_tensors(self.reward.begin, state, observation, env_mask)
        return observation

    def _start_episodes(self, env_mask: Array | None, scenes: Array | None = None) -> None:
        state, world = self.native_state, self.world
        state.episode += 1 if env_mask is None else env_mask
        bits = generate_bits(state.key, state.episode)
        assign_masked(state.scene, bits % world.size if scenes is None else scenes, env_mask)
        centre = world.locate(state.scene, call_with_tensors(world.first_look, bits >> 32))
        assign_masked(state.centre, centre, env_mask)
        if world.hidden_azimuth:
            assign_masked(state.turn[:, 0], state.centre[:, 0] - world.grid.x.start, env_mask)
        assign_masked(state.step, 0, env_mask)
        assign_masked(state.done, False, env_mask)
        if env_mask is not None and self.sync:  # avoids rewriting the other paths, which may be long
            state.path[:, env_mask] = UNSET_COORDINATE
        else:
            assign_masked(state.path, UNSET_COORDINATE, env_mask)
        assign_at(state.path, state.step, self._env_indices, state.centre)
        if self._canvas is not None:
            self._canvas.clear(env_mask)

    def step(self, action: object) -> tuple[Observation, Tensor]:
        """Return the observation and the (batch,) reward. `state.done` then marks the finished episodes."""
        return self.apply_move(self.decode_actions(action))

    def decode_actions(
        self, action: object, current_centre: np.ndarray | Tensor | None = None
    ) -> Move[Array]:
        """Validate and decode a batch of actions. Those of finished environments are not validated.

        `current_centre` replaces the state's centre as the origin of moves to a neighbour.
        """
        if not self.has_reset:
            raise GlimpseError("Call reset before step.")
        state = self.native_state
        raw_action = convert_like(self.actions.convert_batch(action, self.size), self._env_indices)
        clamped_action = self.actions.clamp_actions(raw_action)
        out_of_range = raw_action != clamped_action
        if not self.sync or out_of_range.any():
            invalid = out_of_range.reshape(self.size, -1).any(1) & ~state.done
            if not self.sync:
                state.invalid |= invalid
            elif indices := self._env_indices[invalid].tolist():
                source = f" of environment {indices[0]}" if self.size > 1 else ""
                raise GlimpseError(
                    f"The action {raw_action[indices[0]].tolist()}{source} is outside {self.actions.space}."
                )
        centre = (
            self._get_egocentric_centre()
            if current_centre is None
            else convert_like(current_centre, raw_action)
        )
        return self.actions.decode(clamped_action, centre)

    def apply_move(self, move: Move[Any]) -> tuple[Observation, Tensor]:
        """Like `step`, for actions that are already decoded."""
        observation, reward = self.step_native(
            Move(convert_like(move.centre, self._env_indices), *map(self._to_backend, move[1:]))
        )
        return to_torch(observation), to_torch(reward)

    def step_native(
        self, move: Move[Array], reset_mask: Array | None = None
    ) -> tuple[dict[str, Array], Array]:
        """Like `apply_move`. The done environments in `reset_mask` start a new episode instead."""
        state = self.native_state
        active = ~state.done if self.any_done else None
        self._update_state(move, active)
        if reset_mask is not None:
            self._start_episodes(reset_mask)
        self.any_done = not self.sync or bool(state.done.any())

        observation = self._build_observation()
        reward = call_with_tensors(self.reward.__call__, state, observation)
        if reset_mask is not None:
            call_with_tensors(self.reward.begin, state, observation, reset_mask)
        if cost := self.world.settings.glimpse_cost:
            reward = reward - cost * to_float32(state.moved)
        if active is not None:
            reward = get_namespace(reward).where(active, reward, 0.0)
        return observation, reward

    def _update_state(self, move: Move[Array], active: Array | None) -> None:
        """Apply `move` in the `active` environments. A mask of None stands for all, and saves operations."""
        state, world = self.native_state, self.world
        centre, fixation, stop, answer = move
        if answer is not None:
            assign_masked(state.answer, answer, active)
            stop = state.step == world.steps if stop is None else stop | (state.step == world.steps)
        moved = active
        if stop is not None:
            moved = ~stop if active is None else active & ~stop
        if world.hidden_azimuth:
            centre = (centre + state.turn) % world.frame.width
        if self._projection is not None:
            centre = world.locate(state.scene, centre)
        assign_masked(state.centre, centre, moved)
        if fixation is not None:
            # An environment that does not move writes past the end of its scanpath, which is never read.
            assign_at(state.scanpaths, self._env_indices, state.step, fixation)
        state.step += 1 if moved is None else moved
        assign_at(state.path, state.step, self._env_indices, state.centre)

        if stop is None:
            terminated = state.step == world.steps
        else:
            terminated = stop | (state.step == world.steps) if answer is None else stop
        state.moved, state.all_moved = self._all_true if moved is None else moved, moved is None
        state.ended = terminated if active is None else terminated & active
        state.done |= terminated

    def truncate_native(self, max_actions: int) -> Array:
        """Truncate the episodes that have just reached `max_actions`, and return their mask."""
        state = self.native_state
        truncated = (state.moved | state.ended) & (state.actions_taken >= max_actions)
        state.done |= truncated
        self.any_done = not self.sync or bool(state.done.any())
        return truncated

    def _build_observation(self) -> dict[str, Array]:
        """Return the current observation in newly allocated arrays."""
        state = self.native_state
        observation = self._sense_scenes(state.scene, state.centre, self._get_egocentric_centre(), state.step)
        return observation | self._update_canvas(observation["glimpse"])

    def _sense_scenes(
        self, scene: Array, centre: Array, egocentric_centre: Array, step: Array
    ) -> dict[str, Array]:
        world = self.world
        observation = {
            "glimpse": call_with_tensors(world.look, scene, centre),
            "location": world.frame.location(egocentric_centre),
            "time": self._times[step],
            **call_with_tensors(world.context, scene),
        }
        if world.sensor.levels > 1:
            observation["zoom"] = to_float32(centre[:, 2:3]) / (world.sensor.levels - 1)
        if self._projection is not None:
            observation |= self._projection.describe_centres(centre)
        return observation

    def _update_canvas(self, glimpse: Array) -> dict[str, Array]:
        """Paste `glimpse`, which is idempotent, and return the observation's entries for the canvas."""
        if self._canvas is None:
            return {}
        canvas, seen = self._canvas.paste_and_copy(glimpse, self._get_egocentric_centre())
        return {"canvas": canvas, "seen": seen}

    def _get_egocentric_centre(self) -> Array:
        """Return the centre in the agent's frame, which differs from the scene's if the azimuth is hidden."""
        state, world = self.native_state, self.world
        return (state.centre - state.turn) % world.frame.width if world.hidden_azimuth else state.centre

    def check(self) -> None:
        """Raise the deferred error of an invalid action, if there is one. It synchronises with the device."""
        if len(indices := self.state.invalid.nonzero()):
            self.state.invalid.zero_()
            raise GlimpseError(
                f"Environment {int(indices[0])} received an action outside {self.actions.space}, or an "
                "action after its episode ended."
            )

    def get_truth(self) -> Truth:
        truth, scenes = self.world.get_truth(self.state), self.state.scene.clone()
        truth.open_image = lambda index: self.world.source_picture(int(scenes[index]))
        if truth.label is not None:
            truth.score_answers = partial(self.world.score_answers, scenes)
        return truth

    def describe_episodes(self, seed: int = 0) -> Episodes:
        """Describe the current episodes to an agent or a perceiver, in copies that it may modify."""
        world, scenes = self.world, self.state.scene.tolist()
        actions = copy.deepcopy(self.actions)
        if self._projection is not None:
            actions.source_sizes = world.source_sizes[self.state.scene]
        return Episodes(
            size=self.size,
            observation_space=copy.deepcopy(self.observation_space),
            actions=actions,
            sensor=copy.deepcopy(world.sensor),
            steps=world.steps,
            glimpse_cost=world.settings.glimpse_cost,
            tasks=tuple(world.tasks[scene] for scene in scenes),
            options=tuple(world.options[scene] for scene in scenes),
            answers=world.answers,
            keys=tuple(compute_digest(world.fingerprint, scene) for scene in scenes),
            seed=seed,
            seeds=generate_bits(~self.state.key, self.state.episode),
            timing=cache(lambda: copy.deepcopy(world.timing)),
            pictures=(lambda index: world.source_picture(scenes[index])) if world.view == "full" else None,
        )

    def _infer_observation_space(self) -> spaces.Dict:
        """Sense once, since a custom sensor or world does not declare the shapes that it returns."""
        self.state.centre.copy_(_get_any_centre(self.world))
        glimpse = self.world.look(self.state.scene, self.state.centre)
        if not isinstance(glimpse, Tensor) or glimpse.dtype != torch.float32 or len(glimpse) != self.size:
            raise GlimpseError(
                f"The sensor {get_display_name(self.world.sensor)} must return a float32 tensor of shape "
                f"({self.size}, ...), got {describe_value(glimpse)}."
            )
        boxes: dict[str, Any] = {
            name: spaces.Box(-1 if name in SIGNED_OBSERVATIONS else 0, 1, tuple(value.shape[1:]), np.float32)
            for name, value in self._build_observation().items()
        }
        if "question" in boxes:
            boxes["question"] = spaces.Box(
                0, len(self.world.vocabulary) - 1, boxes["question"].shape, np.int64
            )
        if self._projection is not None:
            # A fovea may overhang the scene by half its side, which is many times a tiny scene.
            overhang = 0 if self._projection.is_resized else MAX_SPAN
            boxes["box"] = spaces.Box(-overhang, 1 + overhang, (4,), np.float32)
            boxes["size"] = spaces.Box(1, MAX_PIXELS, (2,), np.float32)
        return spaces.Dict(boxes)


def _get_any_centre(world: World) -> Tensor:
    """Return a batch of one valid centre on the first scene."""
    return world.locate(torch.zeros(1, dtype=torch.int64, device=world.device), world.positions[:1])


def _estimate_env_bytes(world: World, canvas_stride: int) -> int:
    """Return the memory of one environment's state and of two observations, since a caller holds the last."""
    state = create_state(1, world.steps, _get_any_centre(world).shape[1], world.device)
    observation = [world.look(state.scene, world.positions[:1]), *world.context(state.scene).values()]
    tensors = [
        value for value in (*vars(state).values(), *observation, *observation) if isinstance(value, Tensor)
    ]
    canvas_values = (world.frame.channels + 1) * world.frame.height * world.frame.width // canvas_stride**2
    return sum(tensor.nbytes for tensor in tensors) + (12 * canvas_values if world.settings.memory else 0)
