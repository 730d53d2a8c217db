"""Validation of `gaze.toml`."""

import pytest

from glimpse_gym.data.readers.gaze.config import GazeConfig, read_gaze_config
from glimpse_gym.errors import GlimpseError


def test_values_are_converted_to_their_field_types(tmp_path):
    (path := tmp_path / "gaze.toml").write_text(
        'screen = [1920.0, "1080"]\nfit = "true"\nlost = [0]\nwhere = { eye = "R", valid = 1.0 }'
    )
    config = read_gaze_config(path)
    assert config == GazeConfig(screen=(1920, 1080), fit=True, lost=(0.0,), where={"eye": "R", "valid": 1})
    assert str(config.where["valid"]) == "1"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("screen = [0, 600]", "screen.*greater than or equal to 1"),
        ("screen = [800.5, 600]", "screen.*valid integer"),
        ("fit = true", "fit = true requires screen"),
        ('files = "a.csv"', "files.*valid array"),
        ('columns = { pupil = "size" }', "columns.*'image', 'subject'"),
        ("screen [800, 600]", "is not valid TOML"),
    ],
)
def test_invalid_value_raises_with_the_file_and_key(tmp_path, content, message):
    (path := tmp_path / "gaze.toml").write_text(content)
    with pytest.raises(GlimpseError, match=rf"(?=.*gaze\.toml).*{message}"):
        read_gaze_config(path)
