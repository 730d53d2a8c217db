"""Adapters for agents that run one episode at a time, exactly as in a `gym.make` loop."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
import torch

from glimpse_gym.core import Episodes, Observation, World, ZeroReward
from glimpse_gym.envs.single import GlimpseEnv
from glimpse_gym.errors import GlimpseError, get_display_name
from glimpse_gym.evaluation.access_tracking import AccessTrackingDict
from glimpse_gym.evaluation.protocols import HasMemory, HasView, get_origin


class ActionRecorder(gymnasium.Wrapper):
    """Starts the episode chosen with `select_episode` at every reset, and appends its steps to `actions`."""

    env: GlimpseEnv

    def select_episode(self, scene: int, seed: torch.Tensor, accessed_keys: set[str]) -> None:
        self._scene, self._seed, self._accessed_keys = scene, seed, accessed_keys
        self.actions: list[torch.Tensor] = []
        self.terminated = False

    def reset(self, **ignored: Any) -> tuple[Any, dict[str, Any]]:
        self.env.core.seed(self._seed)
        observation, info = self.env.reset(options={"scene": self._scene})
        return AccessTrackingDict(observation, self._accessed_keys), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, self.terminated, truncated, info = self.env.step(action)
        self.actions.append(torch.from_numpy(self.env.core.actions.convert_single(action))[0])
        return AccessTrackingDict(observation, self._accessed_keys), reward, self.terminated, truncated, info


class SequentialAgent(ABC):
    """An agent that may keep state between steps, so its episodes must not be interleaved.

    `record_actions` runs the episodes of a batch one after another. `act` then replays their actions, so that
    the reward and the perceiver still process the full batch.
    """

    _world: World | None = None

    @abstractmethod
    def make_episode_runner(self, env: ActionRecorder) -> Callable[[], None]:
        """Return a function that runs one episode in `env`."""

    def prepare_env(self, world: World) -> None:
        """Create the environment of `world` and its runner, unless they exist."""
        if world is not self._world:
            self._env = ActionRecorder(GlimpseEnv(world.on_cpu()))
            self._run_episode, self._world = self.make_episode_runner(self._env), world

    def record_actions(
        self, world: World, scenes: torch.Tensor, seeds: torch.Tensor, accessed_keys: set[str]
    ) -> torch.Tensor:
        """Run an episode on each of `scenes`, and return their (steps, batch, ...) padded actions."""
        self.prepare_env(world)
        episode_actions = []
        for scene, seed in zip(scenes.tolist(), seeds.cpu().split(1), strict=True):
            self._env.select_episode(scene, seed, accessed_keys)
            self._run_episode()
            if not self._env.terminated:
                raise GlimpseError(
                    f"A wrapper ended an episode after {len(self._env.actions)} of {world.steps} steps. "
                    "To shorten episodes, set the environment argument glimpses instead."
                )
            episode_actions.append(torch.stack(self._env.actions))
        self._actions = torch.nn.utils.rnn.pad_sequence(episode_actions)
        return self._actions

    def reset(self, episodes: Episodes) -> None:
        self._pending_actions = iter(self._actions)

    def act(self, observation: Observation) -> torch.Tensor:
        return next(self._pending_actions)


class FunctionAgent(SequentialAgent):
    """Adapts a function from one NumPy observation to one action."""

    def __init__(self, function: Callable[[dict[str, np.ndarray]], Any]) -> None:
        self.function, self.trained_on = function, get_origin(function)
        self.view = function.view if isinstance(function, HasView) else "foveated"
        self.memory = isinstance(function, HasMemory) and function.memory is True

    def make_episode_runner(self, env: ActionRecorder) -> Callable[[], None]:
        # The function never receives a reward, so a trivial one replaces the world's.
        env.env.core.reward = ZeroReward()

        def run_episode() -> None:
            observation, _ = env.reset()
            while not env.terminated:
                action = self.function(observation)
                try:
                    observation, *_ = env.step(action)
                except GlimpseError as error:
                    raise GlimpseError(
                        f"{get_display_name(self.function)} returned an invalid action. {error}"
                    ) from None

        return run_episode
