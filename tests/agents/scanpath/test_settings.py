import pytest

from glimpse_agents.trainers import train
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize(
    ("env_id", "arguments", "message"),
    [
        ("GlimpseImage-v0", {}, "`digits` has none"),
        ("GlimpseVQA-v0", {"stride": 16}, "30x40 grid"),
        ("GlimpseVQA-v0", {"settings": {"encoder": "resnet"}}, "or 'resnet50'"),
        ("GlimpseVQA-v0", {"settings": {"samples": 1}}, "equal to 3"),
        ("GlimpseVQA-v0", {"settings": {"coarsen": 3}}, "1, 2, 5 or 10"),
        ("GlimpseVQA-v0", {"settings": {"sibling_weight": -1}}, "greater than or equal to 0"),
    ],
)
def test_invalid_settings_are_rejected_before_the_run_directory_is_created(
    small_dataset, tmp_path, env_id, arguments, message
):
    dataset = small_dataset if env_id == "GlimpseVQA-v0" else "digits"
    with pytest.raises(GlimpseError, match=message):
        train("scanpath", env_id, tmp_path / "run", dataset=dataset, **arguments)
    assert not (tmp_path / "run").exists()
