"""Adapts Stable-Baselines3 models to the agent interface.

Only `WrappedModel` imports that library, to apply a user's wrappers. Elsewhere, protocols identify its
objects, and so also accept those of compatible libraries.
"""

from collections.abc import Callable
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np
import torch
from gymnasium import ActionWrapper, ObservationWrapper, spaces

from glimpse_gym.core import Episodes, Observation, hashed_random
from glimpse_gym.duck_typing import DynamicProtocolMeta
from glimpse_gym.errors import GlimpseError
from glimpse_gym.evaluation.protocols import Origin, SupportsPredict, get_origin
from glimpse_gym.evaluation.sequential import ActionRecorder, SequentialAgent

# `PolicyAgent` applies VecNormalize itself, and the others change neither observations nor actions.
SUPPORTED_VEC_WRAPPERS = ("VecNormalize", "VecMonitor", "VecCheckNan", "VecVideoRecorder")
WRAPPER_HINT = (
    "If it was trained with wrappers, pass glimpse_gym.WrappedModel(model, wrapper=..., vec_wrapper=...)."
)


@runtime_checkable
class SB3Model(SupportsPredict, Protocol):  # an algorithm or a policy
    observation_space: spaces.Space


@runtime_checkable
class SB3Algorithm(Protocol, metaclass=DynamicProtocolMeta):
    policy: Any
    env: Any
    _vec_normalize_env: Any
    _last_obs: Any


@runtime_checkable
class VecEnvWrapper(Protocol, metaclass=DynamicProtocolMeta):
    venv: Any


@runtime_checkable
class StochasticPolicy(Protocol, metaclass=DynamicProtocolMeta):
    get_distribution: Callable


@runtime_checkable
class RecurrentPolicy(Protocol, metaclass=DynamicProtocolMeta):
    lstm_hidden_state_shape: tuple[int, int, int]


class PolicyAgent:
    """Samples actions from `policy` as in training, but with the episodes' own random numbers.

    With `greedy`, and for a policy without an action distribution, such as DQN's, it acts deterministically.
    `normalise` is applied to each dict of NumPy observations first.
    """

    def __init__(
        self,
        policy: Any,
        greedy: bool = False,
        normalise: Callable | None = None,
        trained_on: Origin | None = None,
    ) -> None:
        if not isinstance(policy.observation_space, spaces.Dict):
            raise GlimpseError(
                "The model's observation space must be a Dict, got "
                f"{_describe_space(policy.observation_space)}. {WRAPPER_HINT}"
            )
        self.policy, self._normalise, self.trained_on = policy, normalise, trained_on
        self._spaces = policy.observation_space.spaces
        self.greedy = greedy or _is_deterministic(policy)
        self.view = "full" if "image" in self._spaces else "foveated"
        self.memory = "canvas" in self._spaces

    @classmethod
    def from_model(cls, model: Any) -> Self:
        """Adapt a policy, or an algorithm together with the `VecNormalize` that it was trained with."""
        if not isinstance(model, SB3Algorithm):
            return cls(model, trained_on=get_origin(model))
        _require_supported_wrappers(model.env)
        return cls(model.policy, normalise=_get_normaliser(model), trained_on=get_origin(model))

    def reset(self, episodes: Episodes) -> None:
        for key, expected in self._spaces.items():
            actual = episodes.observation_space.spaces.get(key)
            if actual is None or actual.shape != expected.shape:
                raise GlimpseError(
                    f"The model expects observation[{key!r}] of shape {expected.shape}, got "
                    f"{_describe_space(actual)}. {WRAPPER_HINT}"
                )
        if self.policy.action_space != episodes.action_space:
            raise GlimpseError(
                f"The model expects the action space {_describe_space(self.policy.action_space)}, got "
                f"{_describe_space(episodes.action_space)}."
            )
        self.policy.set_training_mode(False)
        self._episodes, self._hidden_state = episodes, None

    def act(self, observation: Observation) -> torch.Tensor:
        episodes = self._episodes
        if self._normalise is not None:
            arrays = self._normalise({key: observation[key].cpu().numpy() for key in self._spaces})
            observation = {key: torch.from_numpy(array) for key, array in arrays.items()}
        if self.greedy:
            arrays = {key: observation[key].cpu().numpy() for key in self._spaces}
            action, self._hidden_state = self.policy.predict(arrays, self._hidden_state, deterministic=True)
            return torch.as_tensor(action)
        distribution = self.compute_distribution(observation)
        if episodes.actions.continuous:
            noise = torch.special.ndtri(episodes.uniform(observation, distribution.mean.shape[1]))
            action = distribution.mean + distribution.stddev * noise.to(self.policy.device)
            return action.clamp(0 if episodes.actions.has_rectangles else -1, 1)
        samples = []
        for stream, component in enumerate(distribution if episodes.actions.shape else [distribution]):
            gumbel = hashed_random.to_gumbel(episodes.uniform(observation, component.logits.shape[1], stream))
            samples.append((component.logits.to(episodes.device) + gumbel).argmax(1))
        return torch.stack(samples, 1).view(-1, *episodes.actions.shape)

    def compute_distribution(self, observation: Observation) -> Any:
        """Return a torch distribution, or a list with one per action component.

        This advances the hidden state of a recurrent policy.
        """
        policy, batch_size = self.policy, self._episodes.size
        inputs = {key: observation[key].to(policy.device) for key in self._spaces}
        if not isinstance(self.policy, RecurrentPolicy):
            return policy.get_distribution(inputs).distribution
        layer_count, _, hidden_size = policy.lstm_hidden_state_shape
        zeros = torch.zeros(layer_count, batch_size, hidden_size, device=policy.device)
        output, self._hidden_state = policy.get_distribution(
            inputs, self._hidden_state or (zeros, zeros), torch.zeros(batch_size, device=policy.device)
        )
        return output.distribution


class WrappedModel(SequentialAgent):
    """A Stable-Baselines3 model with the wrappers that it was trained with. It runs one episode at a time.

    Args:
        model: Its actions are sampled as in training, unless it has no action distribution, like DQN.
        wrapper: A function that wraps a Gymnasium environment, such as `FlattenObservation`.
        vec_wrapper: A function that wraps a `VecEnv`, such as `partial(VecFrameStack, n_stack=4)` or
            `partial(VecNormalize.load, path)`.
    """

    def __init__(
        self, model: Any, wrapper: Callable | None = None, vec_wrapper: Callable | None = None
    ) -> None:
        self.model, self.wrapper, self.vec_wrapper = model, wrapper, vec_wrapper

    def make_episode_runner(self, env: ActionRecorder) -> Callable[[], None]:
        from stable_baselines3.common.vec_env import DummyVecEnv, unwrap_vec_normalize

        model, venv = self.model, DummyVecEnv([lambda: self.wrapper(env) if self.wrapper else env])
        venv = self.vec_wrapper(venv) if self.vec_wrapper else venv
        if (vec_normalize := unwrap_vec_normalize(venv)) is not None:
            vec_normalize.training = False
        elif isinstance(model, SB3Algorithm) and _get_normaliser(model) is not None:
            raise GlimpseError("The model was trained with VecNormalize, but vec_wrapper does not load it.")
        for name, expected, actual in (
            ("observation_space", model.observation_space, venv.observation_space),
            ("action_space", model.action_space, venv.action_space),
        ):
            if _describe_space(expected) != _describe_space(actual):
                raise GlimpseError(
                    f"The model expects the {name} {_describe_space(expected)}, but the wrapped environment "
                    f"has {_describe_space(actual)}."
                )

        is_deterministic = _is_deterministic(model.policy if isinstance(model, SB3Algorithm) else model)

        def run_episode() -> None:
            observation, state, done = venv.reset(), None, np.zeros(1, bool)
            while not done[0]:
                action, state = model.predict(observation, state, deterministic=is_deterministic)
                observation, _, done, _ = venv.step(action)

        return run_episode


def _is_deterministic(policy: Any) -> bool:
    """Return whether `policy` has no action distribution to sample, or only a squashed one, as SAC has."""
    return policy.squash_output or not isinstance(policy, StochasticPolicy)


def _require_supported_wrappers(venv: Any) -> None:
    while isinstance(venv, VecEnvWrapper):
        if type(venv).__name__ not in SUPPORTED_VEC_WRAPPERS:
            raise GlimpseError(f"The model was trained with {type(venv).__name__}. {WRAPPER_HINT}")
        venv = venv.venv
    for wrapper_class in (ObservationWrapper, ActionWrapper):
        if venv is not None and any(venv.env_is_wrapped(wrapper_class)):
            raise GlimpseError(f"The model was trained with an {wrapper_class.__name__}. {WRAPPER_HINT}")


def _get_normaliser(model: SB3Algorithm) -> Callable | None:
    """Return the function that normalised the model's observations in training, or None if there was none.

    Raises:
        GlimpseError: If the statistics are lost. A saved model does not store them, but a last observation
            outside the observation space shows that it had some.
    """
    if (vec_normalize := model._vec_normalize_env) is not None:
        return vec_normalize.normalize_obs if vec_normalize.norm_obs else None
    if (last := model._last_obs) is not None:
        space = model.policy.observation_space
        pairs = [(last[key], space[key]) for key in last] if isinstance(last, dict) else [(last, space)]
        if any(isinstance(box, spaces.Box) and ((x < box.low) | (x > box.high)).any() for x, box in pairs):
            raise GlimpseError(
                "The model was trained on normalised observations, but was saved without their statistics. "
                "Pass glimpse_gym.WrappedModel(model, vec_wrapper=partial(VecNormalize.load, path))."
            )
    return None


def _describe_space(space: spaces.Space | None) -> str:
    """Format `space` without its bounds, which may be large arrays."""
    if isinstance(space, spaces.Dict):
        return f"Dict({', '.join(f'{key} {subspace.shape}' for key, subspace in sorted(space.items()))})"
    return f"Box{space.shape}" if isinstance(space, spaces.Box) else str(space)
