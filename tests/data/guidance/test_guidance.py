from dataclasses import replace

import numpy as np
import pytest
import torch
from data.builders import load_gaze_set

from glimpse_gym.data.guidance import load_guidance_maps, owlvit
from glimpse_gym.errors import GlimpseError


@pytest.mark.usefixtures("shared_cache")
def test_custom_function_computes_the_maps():
    def select_left_half(image, task):
        assert image.size == (320, 240) and task.endswith("?")
        return torch.tensor([[3.0] * 200 + [0.0] * 200] * 7)

    maps, source = load_guidance_maps(load_gaze_set("shapes-vqa", item_count=2), select_left_half)
    assert (source, maps.shape, maps.dtype) == ("function select_left_half", (2, 30, 40), np.float32)
    assert (maps[:, :, :19].min(), maps[:, :, 21:].max()) == (1, 0)


@pytest.mark.usefixtures("shared_cache")
@pytest.mark.parametrize(
    ("name", "guidance", "message"),
    [
        ("shapes-vqa", "box", "Did you mean 'boxes'"),
        ("shapes-vqa", "template", "needs a target image"),
        ("shapes-vqa", lambda image, task: np.ones(5), r"shape \(5,\)"),
        ("shapes-vqa", lambda image, task: np.full((2, 2), np.nan), "finite .* got nan"),
        ("shapes-vqa", lambda image, task: -np.ones((2, 2)), "non-negative, got -1"),
        ("shapes-free", "boxes", "no boxes"),
        ("shapes-free", "dataset", "no guidance map for validation-000"),
        ("shapes-free", "owlvit", "needs a question or a target"),
    ],
)
def test_unavailable_or_invalid_guidance_is_rejected(name, guidance, message):
    with pytest.raises(GlimpseError, match=message):
        load_guidance_maps(load_gaze_set(name, item_count=2), guidance)


def test_detector_maps_are_cached_until_a_task_changes(monkeypatch):
    # Not on the shared cache, which must not hold the stub's maps.
    calls = []
    data = load_gaze_set("shapes-search", item_count=3)

    def detect_objects(image, task, device=None):
        calls.append(task)
        return np.eye(4)

    monkeypatch.setattr(owlvit, "detect_objects", detect_objects)
    np.testing.assert_array_equal(
        load_guidance_maps(data, "owlvit")[0], load_guidance_maps(data, "owlvit")[0]
    )
    assert len(calls) == 3
    load_guidance_maps(replace(data, items=(replace(data.items[0], task="cup"), *data.items[1:])), "owlvit")
    assert "cup" in calls
