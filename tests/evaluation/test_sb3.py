"""An adapted model or function gets the same return as in its own environment loop, or is rejected."""

from functools import partial

import gymnasium as gym
import pytest
from evaluation_support import IMAGE_COUNT, IMAGE_ID, SMALL_IMAGES
from gymnasium.wrappers import FlattenObservation, TransformAction
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack, VecNormalize

from glimpse_gym import GlimpseError, WrappedModel, evaluate
from glimpse_gym.envs.image import ImageWorld


@pytest.fixture
def fixed_first_glimpse(monkeypatch):
    """Make `compute_reference_return` and `evaluate` run identical episodes."""
    monkeypatch.setattr(ImageWorld, "first_look", lambda self, bits: self.positions[200].expand(len(bits), 2))


def make_vec_env(wrapper=lambda env: env, vec_wrapper=lambda venv: venv, **arguments):
    return vec_wrapper(DummyVecEnv([lambda: wrapper(gym.make(IMAGE_ID, dataset=SMALL_IMAGES, **arguments))]))


def compute_reference_return(act, **wrappers):
    """Return the mean return of `act` on the test scenes, in a Stable-Baselines3 vector environment."""
    venv, total = make_vec_env(split="test", **wrappers), 0.0
    for scene in range(IMAGE_COUNT):
        venv.set_options({"scene": scene})
        observation, done = venv.reset(), [False]
        while not done[0]:
            observation, reward, done, _ = venv.step(act(observation))
            total += reward[0]
    return total / IMAGE_COUNT


def evaluate_return(agent):
    return evaluate(agent, IMAGE_ID, dataset=SMALL_IMAGES)["return"]


def train_deterministic_model(venv):
    """Return a PPO model whose sampled actions equal its greedy ones."""
    policy = "MultiInputPolicy" if isinstance(venv.observation_space, gym.spaces.Dict) else "MlpPolicy"
    model = PPO(policy, venv, n_steps=64, n_epochs=1, seed=0)
    model.learn(64).policy.action_net.weight.data *= 1e9
    return model


def test_stateful_function_runs_one_episode_at_a_time(fixed_first_glimpse):
    visited = set()

    def act(observation):
        if observation["time"].item() == 0:
            visited.clear()
        action = next(position for position in (220, 60, 380, 212, 228, 100, 340) if position not in visited)
        visited.add(action)
        return action

    expected = compute_reference_return(lambda observation: [act(observation)])
    assert evaluate_return(act) == pytest.approx(expected, rel=1e-5)


def test_model_uses_its_training_normalisation(fixed_first_glimpse, tmp_path):
    normaliser = VecNormalize(make_vec_env(), norm_reward=False)
    model = train_deterministic_model(normaliser)
    expected = compute_reference_return(lambda raw: model.predict(normaliser.normalize_obs(raw))[0])
    assert expected != pytest.approx(compute_reference_return(lambda raw: model.predict(raw)[0]), rel=0.01)
    assert evaluate_return(model) == pytest.approx(expected, rel=1e-4)

    model.save(tmp_path / "model")
    normaliser.save(tmp_path / "statistics")
    loaded = PPO.load(tmp_path / "model")
    with pytest.raises(GlimpseError, match="saved without their statistics"):
        evaluate_return(loaded)
    wrapped = WrappedModel(loaded, vec_wrapper=partial(VecNormalize.load, tmp_path / "statistics"))
    assert evaluate_return(wrapped) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize(
    "wrappers",
    [
        {"wrapper": FlattenObservation},
        {"vec_wrapper": partial(VecFrameStack, n_stack=3)},
        {"wrapper": lambda env: TransformAction(env, lambda action: 440 - action, env.action_space)},
    ],
)
def test_model_trained_with_wrappers_requires_wrapped_model(fixed_first_glimpse, wrappers):
    model = train_deterministic_model(make_vec_env(**wrappers))
    with pytest.raises(GlimpseError, match="WrappedModel") as error:
        evaluate_return(model)
    assert len(str(error.value)) < 250
    expected = compute_reference_return(lambda observation: model.predict(observation)[0], **wrappers)
    assert evaluate_return(WrappedModel(model, **wrappers)) == pytest.approx(expected, rel=1e-4)
