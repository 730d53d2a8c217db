"""Sharing work between episodes, and the CPU's kernel, change no score."""

import numpy as np
import pytest
from support import make_small_dataset

from glimpse_agents.baselines.random import Random
from glimpse_agents.imaginative import perceiver
from glimpse_agents.imaginative.perceiver import ImaginativePerceiver
from glimpse_agents.imaginative.policies import Uncertainty
from glimpse_gym import evaluate

VQA_ID = "GlimpseVQA-v0"
CURVES = ("error", "mean_error", "calibration.sum", "calibration.count", "uncertainty")


def assert_curves_close(actual, expected):
    for name in CURVES:
        np.testing.assert_allclose(np.stack(actual[name]), np.stack(expected[name]), rtol=1e-4, err_msg=name)


def test_shared_histories_score_as_separate_episodes(build_components):
    model = build_components(VQA_ID).model.eval()
    # Questions about one image are consecutive, and the episodes stop at different steps.
    arguments = {"scenes": 9, "glimpses": 5, "repeats": 1}
    shared, separate = (
        evaluate(
            Uncertainty(model), VQA_ID, perceiver=ImaginativePerceiver(model), batch_size=size, **arguments
        ).episodes
        for size in (9, 1)
    )
    assert shared["group"].nunique() == 2 and shared["length"].nunique() > 1
    assert shared["fixations"].tolist() == separate["fixations"].tolist()
    assert_curves_close(shared, separate)


def test_equal_glimpses_of_different_scenes_get_their_own_errors(build_components):
    model = build_components("GlimpseImage-v0").model.eval()
    images = np.zeros((3, 1, 28, 28), np.uint8)
    images[1, :, -2:] = 200
    arguments = {"dataset": {"train": images + 1, "test": images}, "first_glimpse": "center"}
    result = evaluate(
        lambda _: 0, "GlimpseImage-v0", perceiver=ImaginativePerceiver(model), glimpses=2, **arguments
    )
    first, second, third = result.episodes["error"].list[1]
    assert first == pytest.approx(third) and first != pytest.approx(second)


@pytest.mark.parametrize(
    ("env_id", "keep_seen"), [(VQA_ID, True), (VQA_ID, False), ("GlimpseViewGrid-v0", True)]
)
def test_kernel_equals_the_error_maps(build_components, monkeypatch, env_id, keep_seen):
    model = build_components(
        env_id, overrides={} if keep_seen else {"keep_seen": False, "detail_steps": 0}
    ).model.eval()
    arguments = {"dataset": make_small_dataset(env_id, 3), "glimpses": 3, "repeats": 1}
    actual = evaluate(Random, env_id, perceiver=ImaginativePerceiver(model), **arguments).episodes
    monkeypatch.setattr(perceiver, "is_numpy_compatible", lambda tensor: False)
    assert_curves_close(
        actual, evaluate(Random, env_id, perceiver=ImaginativePerceiver(model), **arguments).episodes
    )
