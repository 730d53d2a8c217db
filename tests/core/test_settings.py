"""Validation of an environment's arguments."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from support import FREE_VIEW, IMAGE, STREET, VIEW_GRID, VQA

from glimpse_gym import GlimpseError
from glimpse_gym.core.settings import EnvSettings


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        (IMAGE, {"dataset": "mnsit"}, "Did you mean 'mnist'.*digits"),
        (IMAGE, {"dataset": "osie"}, "belongs to GlimpseFreeView-v0"),
        (IMAGE, {"dataset": "mnist", "root": "no/such/path"}, "not in no/such/path.*idx3"),
        (IMAGE, {"root": 5}, "root .* cannot be 5"),
        (IMAGE, {"split": "val"}, "Choices: train, validation, test"),
        (IMAGE, {"glimpse": 3}, "Did you mean 'glimpses'"),
        (IMAGE, {"outcome": "correct"}, "GlimpseImage-v0 got an unexpected keyword argument 'outcome'"),
        (IMAGE, {"glimpse_size": 29}, "larger than the 28x28 scene"),
        (IMAGE, {"glimpses": 2.5}, "glimpses .* cannot be 2.5.*integer"),
        (IMAGE, {"glimpses": True}, "glimpses .* cannot be True.*integer"),
        (IMAGE, {"glimpses": "3"}, "glimpses .* cannot be '3'.*integer"),
        (IMAGE, {"glimpses": 10**9}, "less than or equal to 4096"),
        (IMAGE, {"memory": "no"}, "memory .* cannot be 'no'.*boolean"),
        (IMAGE, {"stop": "yes"}, "stop .* cannot be 'yes'.*boolean"),
        (IMAGE, {"sensor": "crop", "scales": 2}, "one scale"),
        (IMAGE, {"reward": "scanmatch"}, "compares with observers"),
        (IMAGE, {"first_glimpse": "middle"}, "first_glimpse .*'random', 'center' or 'widest'"),
        (IMAGE, {"actions": "continous"}, "Did you mean 'continuous'"),
        (IMAGE, {"glimpse_cost": -1}, "greater than or equal to 0"),
        (IMAGE, {"glimpse_cost": float("nan")}, "finite number"),
        (IMAGE, {"frame_size": 64}, "a width and a height"),
        (IMAGE, {"frame_size": (64, 64)}, "have one size"),
        (VIEW_GRID, {"glimpse_size": 8}, "one view"),
        (VIEW_GRID, {"sensor": "zoom"}, "one view"),
        (STREET, {"reward": "label"}, "needs classes"),
        (VQA, {"stop": False}, "can always stop"),
        (VQA, {"frame_size": (1024, 768)}, "integer multiple"),
        (FREE_VIEW, {"reward": "answer"}, "needs true answers"),
        (FREE_VIEW, {"outcome": "correct"}, "No observer"),
    ],
)
def test_invalid_argument_raises_a_specific_error(env_id, arguments, message):
    with pytest.raises(GlimpseError, match=message):
        gym.make(env_id, **arguments)


def test_numpy_scalars_and_text_sizes_are_converted_to_built_in_types():
    arguments = {
        "glimpses": np.int64(3),
        "memory": np.True_,
        "glimpse_cost": 1,
        "frame_size": "64x48",
        "root": Path("a"),
    }
    settings = EnvSettings.from_arguments(IMAGE, arguments)
    values = [getattr(settings, name) for name in arguments]
    assert values == [3, True, 1.0, (64, 48), Path("a")]
    assert [type(value) for value in values[:3]] == [int, bool, float]
    assert type(EnvSettings.from_arguments(IMAGE, {"glimpse_cost": np.float64(0.5)}).glimpse_cost) is float


def test_custom_settings_can_hold_arbitrary_objects():
    @dataclass(frozen=True)
    class CustomSettings(EnvSettings):
        transform: Callable | None = None
        mask: np.ndarray | None = None

    mask = np.ones(3)
    settings = CustomSettings.from_arguments(IMAGE, {"transform": abs, "mask": mask})
    assert settings.transform is abs and settings.mask is mask
