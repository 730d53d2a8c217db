import re

import numpy as np
import pytest
from data.builders import DETERMINISTIC, SIMPLE_OFF
from hypothesis import example, given, settings
from hypothesis import strategies as st

from glimpse_gym.data.meshes.off import parse_off
from glimpse_gym.data.meshes.raster import render_view_grid
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize(
    "text",
    [
        SIMPLE_OFF.replace("OFF\n", "OFF"),
        SIMPLE_OFF.replace("OFF\n", "OFF "),
        SIMPLE_OFF.replace("OFF\n", ""),
        SIMPLE_OFF.replace("4 2 0", "4 2").strip(),
        "\ufeff# OFF 9 9, café\n\n" + SIMPLE_OFF.replace("\n", " # note 1 2\n\n"),
        SIMPLE_OFF.replace("\n", "\r\n").replace(" ", "\t "),
        SIMPLE_OFF.replace("\n", "\r"),
        SIMPLE_OFF.replace("\n", " "),
        SIMPLE_OFF.replace("3 0 1 ", "\n3 0 \n1 \n"),
        SIMPLE_OFF.replace("1.5 0", "1.5\n0").replace("3 0 1 2", "3\n0 1 2 .5 .5 .5"),
        SIMPLE_OFF.replace("1.5", "+15E-1").replace("0.25", ".25").replace("-2", "-2.e+00"),
        "COFF\n4 2 0\n0 0 0 9 9 9\n1.5 0 0 9 9 9\n0 -2 0 9 9 9\n0 0 .25 9 9 9\n3 0 1 2 .5 .5 .5\n3 0 1 3 7",
    ],
)
def test_equivalent_off_files_parse_to_the_same_mesh(text):
    vertices, faces = parse_off(text.encode(), "a.off")
    assert vertices.tolist() == [[0, 0, 0], [1.5, 0, 0], [0, -2, 0], [0, 0, 0.25]]
    assert faces.tolist() == [[0, 1, 2], [0, 1, 3]]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (SIMPLE_OFF, "", "not a text OFF"),
        ("OFF", "OFF BINARY", "not a text OFF"),
        ("4 2 0", "4 -2 0", "not a text OFF"),
        ("4 2 0", "4 99999999999 0", "truncated"),
        ("4 2 0", "4 1 0", "line 8: .*more lines"),
        ("1.5 0 0", "1.5 0", "line 4: a vertex needs"),
        *(("1.5", token, "line 4: a coordinate") for token in ("1,5", "nan", "1e999", "1.5.", "-", "1e")),
        ("3 0 1 3", "4 0 1 3", "line 8: a face must be a count"),
        *(("3 0 1 2", f"3 0 1 {token}", "line 7: .* 0 to 3") for token in ("4", "-1", "1.5", "x")),
    ],
)
def test_invalid_off_error_names_the_line(old, new, message):
    with pytest.raises(GlimpseError, match=rf"a\.off.*{message}"):
        parse_off(SIMPLE_OFF.replace(old, new).encode(), "a.off")


@DETERMINISTIC
@given(st.floats(-1e250, 1e250), st.sampled_from(["r", "e", "f", "g"]))
def test_numbers_match_python_floats(value, style):
    token = repr(value) if style == "r" else format(value, style)
    assert parse_off(f"1 0\n{token} 0 0".encode(), "")[0][0, 0] == pytest.approx(float(token), 1e-13, 1e-300)


@pytest.mark.parametrize(
    "token",
    ["0e999", "-0.0E+400", "1e-999", "1000e-310", "0.001e310", f"1.{'5' * 400}", f"0.{'0' * 400}7e400"],
    ids=range(7),
)
def test_extreme_exponents_and_digit_counts_match_python_floats(token):
    assert parse_off(f"1 0\n{token} 0 0".encode(), "")[0][0, 0] == pytest.approx(float(token), 1e-13, 0)


def parse_strict_off(text):
    """Return the vertices and faces of an OFF file with exactly one record per line, or else None."""
    lines = [line.partition("#")[0].split() for line in re.split(r"[\r\n]", text)]
    keyword, *records = [line for line in lines if line] or [None]
    is_number = re.compile(r"-?(\d+\.?\d*|\.\d+)(e-?\d\d?)?").fullmatch
    if keyword != ["OFF"] or not records or len(records[0]) != 3 or not all(map(str.isdigit, records[0])):
        return None
    vertex_count, face_count, _ = map(int, records[0])
    vertices, faces = records[1 : 1 + vertex_count], records[1 + vertex_count :]
    is_well_formed = (
        len(records) == 1 + vertex_count + face_count
        and all(len(vertex) == 3 and all(map(is_number, vertex)) for vertex in vertices)
        and all(token.isdigit() for face in faces for token in face)
        and all(3 <= int(count) == len(face) and max(map(int, face)) < vertex_count for count, *face in faces)
    )
    if not is_well_formed:
        return None
    return np.array(vertices, float).reshape(-1, 3), [list(map(int, face)) for _, *face in faces]


@pytest.mark.filterwarnings("error")
@example([])
@example([(16, 3, "-9e2"), (9, 0, "#x")])  # another coordinate, and a comment after the header
@settings(DETERMINISTIC, max_examples=400)
@given(st.lists(st.tuples(st.integers(0, 70), st.integers(0, 3), st.text("0123459 .-e#\n\r\0x", max_size=4))))
def test_mutated_off_is_accepted_if_well_formed_and_never_gives_an_invalid_mesh(edits):
    text = SIMPLE_OFF.replace("3 0 1 3", "4 0 1 3 2")
    for offset, length, new in edits[:3]:
        text = text[:offset] + new + text[offset + length :]
    expected = parse_strict_off(text)
    assert edits or expected
    try:
        vertices, faces = parse_off(text.encode(), "")
    except GlimpseError:
        assert expected is None
        return
    assert np.isfinite(vertices).all()
    assert ((faces >= 0) & (faces < len(vertices))).all()
    assert not len(faces) or render_view_grid(vertices, faces).shape == (1, 224, 384)
    if expected:
        expected_vertices, expected_faces = expected
        np.testing.assert_allclose(vertices, expected_vertices, rtol=1e-13)
        assert len(faces) == sum(len(face) - 2 for face in expected_faces)
        assert set(faces.ravel().tolist()) == set().union(*expected_faces)
