import pytest
import torch
from support import make_small_dataset

from glimpse_agents import GlimpseVecEnv
from glimpse_agents.sb3.features import GlimpseFeatures, TrainingVecEnv


@pytest.mark.parametrize("env_id", ["GlimpseImage-v0", "GlimpseStreet-v0", "GlimpseSearch-v0"])
def test_features_are_equal_for_pooled_and_full_size_observations(env_id):
    full_size_env = GlimpseVecEnv(env_id, 3, memory=True, dataset=make_small_dataset(env_id, 4))
    pooled_env = TrainingVecEnv(full_size_env, list(full_size_env.observation_space))
    networks = [GlimpseFeatures(env.observation_space, 8) for env in (full_size_env, pooled_env)]
    networks[0].load_state_dict(networks[1].state_dict())
    features = []
    for env, network in zip((full_size_env, pooled_env), networks, strict=True):
        env.seed(0)
        features.append(network({key: torch.tensor(value).float() for key, value in env.reset().items()}))
    assert pooled_env.observation_space["canvas"].shape < full_size_env.observation_space["canvas"].shape
    torch.testing.assert_close(*features)
