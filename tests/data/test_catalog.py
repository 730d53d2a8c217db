import pytest
from data.builders import write_images

from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize(
    ("suffix", "message"),
    [
        (":fit=corp", "fit .* cannot be 'corp'.* 'crop'"),
        (":up=y", "takes fit=, size="),
        (":size=8", "width, height"),
        (":size=20000x20000", "150,000,000 pixels"),
        ("/gone:fit=crop", "no directory .*gone"),
        ("/gone.npz", "no file .*gone"),
        ("/a.png", "is a file"),
    ],
)
def test_invalid_path_or_option_is_reported(tmp_path, suffix, message):
    write_images(tmp_path, ["a.png"])
    with pytest.raises(GlimpseError, match=message):
        find_dataset("GlimpseImage-v0", f"{tmp_path}{suffix}")
