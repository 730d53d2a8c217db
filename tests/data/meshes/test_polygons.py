import numpy as np
import pytest
from data.builders import DETERMINISTIC
from hypothesis import given, settings
from hypothesis import strategies as st

from glimpse_gym.data.meshes import polygons
from glimpse_gym.data.meshes.off import parse_off
from glimpse_gym.errors import GlimpseError


@settings(DETERMINISTIC, max_examples=100)
@given(st.integers(4, 8) | st.integers(9, 40), st.integers(0, 1000))
def test_triangulation_preserves_the_area_of_a_concave_polygon(count, seed):
    rng = np.random.default_rng(seed)
    outline = rng.uniform(0.2, 1, count) * np.exp(2j * np.pi * np.arange(count) / count)
    vertices = np.stack([outline.real, outline.imag], 1) @ np.linalg.qr(rng.normal(size=(3, 3)))[0][:2]
    a, b, c = vertices[polygons.triangulate_polygons(vertices, np.arange(count), np.array([count])).T]
    shoelace = (outline.conj() * np.roll(outline, -1)).imag.sum()
    assert np.linalg.norm(np.cross(b - a, c - a), axis=1).sum() == pytest.approx(shoelace)


def test_concave_face_above_the_corner_limit_is_rejected(monkeypatch):
    monkeypatch.setattr(polygons, "MAX_CONCAVE_CORNERS", 5)
    with pytest.raises(GlimpseError, match=r"a\.off has a concave face of more than 5"):
        parse_off(b"6 1\n0 0 0\n2 1 0\n4 0 0\n4 4 0\n2 3 0\n0 4 0\n6 0 1 2 3 4 5", "a.off")
