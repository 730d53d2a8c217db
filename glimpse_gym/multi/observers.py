"""Several agents that are rewarded for matching a group of observers."""

from typing import Any

import numpy as np
import torch
from scipy.optimize import linear_sum_assignment

from glimpse_gym.backend import limit_threads_after_fork
from glimpse_gym.core import Core, Feature, ZeroReward
from glimpse_gym.envs.adapter import limit_threads
from glimpse_gym.envs.single import NumpyObservation, select_env
from glimpse_gym.envs.world import make_world
from glimpse_gym.errors import GlimpseError, require_count
from glimpse_gym.multi.base import MAX_AGENTS, CooperativeEnv, Observations, StepResult
from glimpse_gym.rewards import resolve_reward
from glimpse_gym.rewards.scanpath import Similarity


class ObserversEnv(CooperativeEnv):
    """`agents` view one scene, and are rewarded for matching its observers one to one.

    At the end, each scanpath is assigned to a different observer so that the total score is maximal, and all
    agents receive the mean over the pairs. Identical scanpaths cannot all take their best match, which
    rewards diversity. The score of a pair is the value of `reward` if that observer were the only one.

    An agent that has stopped stays in `agents` until all have stopped, and its actions are ignored. The last
    `info` has each agent's `score`, which is None if there were too few observers to match it.
    """

    @limit_threads_after_fork()
    def __init__(
        self, env_id: str = "GlimpseVQA-v0", agents: int = 3, render_mode: str | None = None, **arguments: Any
    ) -> None:
        require_count("agents", agents, MAX_AGENTS)
        world = make_world(env_id, **arguments)
        world.require("`observers_env` matches its agents with observers", Feature.OBSERVERS)
        similarity = Core(world, agents, resolve_reward(world)).reward
        if not isinstance(similarity, Similarity) or similarity.dense:
            raise GlimpseError(
                "observers_env needs the reward scanmatch, multimatch, sed or stde with dense=False, "
                f"got {similarity}."
            )
        self._similarity = similarity
        super().__init__(
            "glimpse_observers_v0", "observer", agents, Core(world, agents, ZeroReward()), render_mode
        )
        positions = torch.zeros(agents, dtype=torch.int64)
        self._stop_action = self.core.describe_episodes().actions.encode(positions, stop=True)[0]
        # With equal seeds, all agents get the same sequence of scenes.
        self._seed_envs([int(self.core.native_state.key[0]) % 2**63] * agents)

    @limit_threads
    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, dict]:
        return self._split_observation(self._reset_core(seed, options)), self._build_infos()

    @limit_threads
    def step(self, actions: dict[str, Any]) -> StepResult:
        core, state = self.core, self.core.native_state
        defaults = {
            agent: self._stop_action for agent, done in zip(self.agents, state.done, strict=False) if done
        }
        observation, _ = core.step_native(
            core.decode_actions(np.concatenate(self._collect_actions(defaults | actions)))
        )
        reward, infos = 0.0, self._build_infos()
        if state.done.all():
            scores = self._similarity.score_per_observer(state)
            agent_indices, observer_indices = linear_sum_assignment(scores, maximize=True)
            matches = dict(
                zip(agent_indices.tolist(), scores[agent_indices, observer_indices].tolist(), strict=True)
            )
            reward = sum(matches.values()) / len(matches)
            for index, info in enumerate(infos.values()):
                info.hidden["score"] = matches.get(index)  # TorchRL accepts only the keys of the reset
        return self._finish_step(self._split_observation(observation), reward, infos)

    def _split_observation(self, observation: NumpyObservation) -> Observations:
        return {agent: select_env(observation, index) for index, agent in enumerate(self.possible_agents)}
