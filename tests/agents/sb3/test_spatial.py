"""`SpatialPolicy` with stock Stable-Baselines3."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import A2C, PPO
from support import IMAGE, SEARCH, VIEW_GRID, VQA, make_small_dataset

from glimpse_agents import GlimpseVecEnv, SpatialPolicy
from glimpse_agents.sb3.spatial import POOLING_RADII, _build_pooling_weights, _infer_grid
from glimpse_gym import GlimpseError, evaluate


class NamedCellEnv(gym.Env):
    """Three channels each mark one cell of a 6x8 map, and the question names the channel to look at."""

    observation_space = spaces.Dict(
        canvas=spaces.Box(0, 1, (3, 6, 8)),
        question=spaces.Box(0, 3, (1,), np.int64),
        time=spaces.Box(0, 1, (1,)),
    )
    action_space = spaces.Discrete(48)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        cells, channel = self.np_random.choice(48, 3, replace=False), self.np_random.integers(3)
        canvas = np.full((3, 48), 0.1, np.float32)
        canvas[range(3), cells] = 1
        self.target = cells[channel]
        self.observation = {
            "canvas": canvas.reshape(3, 6, 8),
            "question": np.array([channel + 1]),
            "time": np.zeros(1, np.float32),
        }
        return self.observation, {}

    def step(self, action):
        return self.observation, float(action == self.target), True, False, {}


def test_stock_ppo_learns_to_look_at_what_the_question_names():
    model = PPO(SpatialPolicy, NamedCellEnv(), n_steps=128, n_epochs=3, learning_rate=0.01, seed=0).learn(
        1536
    )
    env = NamedCellEnv()
    hits = [model.predict(env.reset(seed=seed)[0], deterministic=True)[0] == env.target for seed in range(50)]
    assert np.mean(hits) > 0.9  # a policy that ignores the question has 1/3


@pytest.mark.parametrize(
    ("algorithm", "env_id", "arguments"),
    [
        (PPO, SEARCH, {"reward": "evidence_seen", "view": "full"}),
        (A2C, VQA, {"reward": "answer", "sensor": "zoom", "stride": 20}),
        (PPO, IMAGE, {"stop": True}),
        (PPO, VIEW_GRID, {}),
    ],
)
def test_trains_saves_and_is_evaluated_in_each_action_space(algorithm, env_id, arguments, tmp_path):
    arguments = arguments | {"dataset": make_small_dataset(env_id, 4), "glimpses": 2}
    env = GlimpseVecEnv(env_id, 4, memory=True, **arguments)
    model = algorithm(SpatialPolicy, env, n_steps=16, policy_kwargs={"units": 2}, seed=0).learn(64)
    model.save(tmp_path / "model")
    model.policy.save(tmp_path / "policy")
    expected = evaluate(model, env_id, repeats=1, **arguments)["return"]
    for loaded in (algorithm.load(tmp_path / "model"), SpatialPolicy.load(tmp_path / "policy")):
        assert evaluate(loaded, env_id, repeats=1, batch_size=3, **arguments)["return"] == pytest.approx(
            expected
        )


@pytest.mark.parametrize(
    ("arguments", "message"), [({}, "memory=True"), ({"memory": True, "actions": "continuous"}, "discrete")]
)
def test_rejects_an_environment_without_a_canvas_or_a_grid(arguments, message):
    with pytest.raises(GlimpseError, match=message):
        PPO(SpatialPolicy, gym.make(IMAGE, **arguments))


@pytest.mark.parametrize("stride", [8, 16, 20, 80])
def test_inferred_grid_is_that_of_a_gaze_environment(stride):
    world = gym.make(SEARCH, split="validation", stride=stride).unwrapped.world
    y, x = map(torch.tensor, _infer_grid(len(world.grid) + 1, (30, 40)))
    torch.testing.assert_close(torch.cartesian_prod(y, x).flip(1), world.frame.location(world.grid.points))


def test_pooling_weights_match_average_pooling():
    values = torch.rand(1, 40, generator=torch.Generator().manual_seed(0))
    weights = _build_pooling_weights((torch.arange(40) + 0.5) / 20 - 1, 40)
    for radius, matrix in zip(POOLING_RADII, weights, strict=True):
        expected = torch.nn.functional.avg_pool1d(values, 2 * radius + 1, 1, radius)
        torch.testing.assert_close(values @ matrix.T, expected, atol=1e-5, rtol=0)
