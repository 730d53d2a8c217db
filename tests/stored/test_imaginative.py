"""Runs of format 1 must load and reproduce their stored scores."""

import json

import numpy as np
import pytest
from support import EXPLORATION_IDS, FORMAT_1_DIRECTORY, make_small_dataset

import glimpse_agents
import glimpse_gym

RUNS_DIRECTORY = FORMAT_1_DIRECTORY / "imaginative"


@pytest.mark.parametrize("env_id", EXPLORATION_IDS)
def test_stored_run_reproduces_scores(env_id):
    agent = glimpse_agents.load_agent(RUNS_DIRECTORY / env_id)
    perceiver = glimpse_agents.load_perceiver(RUNS_DIRECTORY / env_id)
    result = glimpse_gym.evaluate(
        agent, env_id, perceiver=perceiver, dataset=make_small_dataset(env_id, 2), glimpses=2
    )
    for name, expected in json.loads((RUNS_DIRECTORY / "scores.json").read_text())[env_id].items():
        np.testing.assert_allclose(result.metrics[name], expected, rtol=1e-2, err_msg=name)
