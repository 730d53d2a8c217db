"""The base class of the PettingZoo environments."""

import copy
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from glimpse_gym.core import Core
from glimpse_gym.envs.adapter import RENDER_METADATA, Adapter
from glimpse_gym.envs.info import Info
from glimpse_gym.envs.single import NumpyObservation
from glimpse_gym.errors import GlimpseError

MAX_AGENTS = 256

type Observations = dict[str, NumpyObservation]
type StepResult = tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], dict[str, Info]]


class CooperativeEnv(Adapter, ParallelEnv):
    """Agents that start together, terminate together and share one reward."""

    core: Core[np.ndarray]

    def __init__(
        self, name: str, role: str, agent_count: int, core: Core[np.ndarray], render_mode: str | None
    ) -> None:
        super().__init__(core, render_mode)
        self.metadata = RENDER_METADATA | {"name": name}
        self.possible_agents = [f"{role}_{index}" for index in range(agent_count)]
        self.agents: list[str] = []
        self.observation_spaces = dict.fromkeys(self.possible_agents, core.observation_space)
        # Separate action spaces, so that seeding one does not affect the samples of another.
        self.action_spaces = {agent: copy.deepcopy(core.actions.space) for agent in self.possible_agents}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def render(self) -> np.ndarray | None:
        frames = self._render_frames()
        return None if frames is None else np.hstack(frames)

    def _reset_core(self, seed: int | None, options: dict[str, Any] | None) -> NumpyObservation:
        """Reset all environments to one scene. PettingZoo requires that unknown options are ignored."""
        scenes = self._parse_scenes({"scene": (options or {}).get("scene")})
        if seed is not None:
            self._seed_envs([seed] * self.core.size)
        self.agents = self.possible_agents.copy()
        return self.core.reset_native(scenes=scenes)

    def _collect_actions(self, actions: dict[str, Any]) -> list[np.ndarray]:
        """Return the action of each agent, as a batch of one."""
        if not self.agents:
            raise GlimpseError("No episode is in progress. Call reset before the next step.")
        if missing := [agent for agent in self.agents if agent not in actions]:
            raise GlimpseError(f"step needs an action for every agent, got no action for {missing[0]}.")
        return [self.core.actions.convert_single(actions[agent]) for agent in self.agents]

    def _build_infos(self) -> dict[str, Info]:
        info = self.world.info(int(self.core.native_state.scene[0]))
        return {agent: Info(info) for agent in self.possible_agents}

    def _finish_step(self, observations: Observations, reward: float, infos: dict[str, Info]) -> StepResult:
        agents, done = self.agents, bool(self.core.native_state.done.all())
        if done:
            self.agents = []
        return (
            observations,
            dict.fromkeys(agents, reward),
            dict.fromkeys(agents, done),
            dict.fromkeys(agents, False),
            infos,
        )
