"""Interiors, on files generated in its layout."""

import pytest
from data.gaze_layouts import write_interiors

from glimpse_gym.data.datasets.interiors import INTERIORS
from glimpse_gym.errors import GlimpseError


def test_image_size_is_width_then_height(tmp_path):
    data = INTERIORS.load("all", write_interiors(tmp_path))
    (item,) = data.items
    assert (item.size, item.target, data.empty_trials) == ((1024, 768), tmp_path / "templates/mug.jpg", 1)
    assert [(trial.scanpath.tolist(), trial.correct) for trial in item.trials] == [
        ([[5, 6, 700], [1024, 768, 200]], True),
        ([[7, 8, 90]], False),
    ]


def test_truncated_matlab_file_raises_with_its_name(tmp_path):
    file = write_interiors(tmp_path) / "info_all_subj.mat"
    file.write_bytes(file.read_bytes()[:400])
    with pytest.raises(GlimpseError, match=r"info_all_subj\.mat is not a readable MATLAB file"):
        INTERIORS.load("all", tmp_path)
