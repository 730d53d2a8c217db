import pytest
from data.gaze_study import IMAGE_FILES


@pytest.fixture
def directory(tmp_path):
    """A gaze directory with cat.png and dog.png, of 800x600 pixels, and no recordings."""
    (tmp_path / "images").mkdir()
    for name, content in IMAGE_FILES.items():
        (tmp_path / "images" / name).write_bytes(content)
    return tmp_path
