import sys

import numpy as np
import pytest
from data.builders import SIMPLE_OFF, make_random_mesh

from glimpse_gym.data.mesh_folder import from_folder
from glimpse_gym.data.meshes import files, polygons
from glimpse_gym.data.meshes.files import read_mesh
from glimpse_gym.data.meshes.raster import render_view_grid
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize("suffix", [".obj", ".STL", ".ply", ".glb", ".gltf"])
def test_trimesh_formats_are_read_and_truncated_files_rejected(tmp_path, suffix):
    trimesh = pytest.importorskip("trimesh")
    vertices, faces = make_random_mesh(4)
    stored = vertices[:, [0, 2, 1]] * [1, 1, -1] if "gl" in suffix else vertices
    trimesh.Trimesh(stored, faces).export(path := tmp_path / f"café{suffix}")
    assert np.mean(render_view_grid(*read_mesh(path)) != render_view_grid(vertices, faces)) < 1e-3
    path.write_bytes(path.read_bytes()[:90])
    with pytest.raises(GlimpseError, match="café"):
        read_mesh(path)


@pytest.mark.parametrize(
    "encoding", ["ascii", "ascii, one row per strip", "binary_little_endian", "binary_big_endian"]
)
def test_ply_triangle_strips_are_triangulated(tmp_path, encoding):
    pytest.importorskip("trimesh")
    vertices = make_random_mesh(5, 3)[0].astype(np.float32)
    rows = [[0, 1, 2, 3, 4], [5, 6, 7, 8]] if "row" in encoding else [[0, 1, 2, 3, 4, -1, 5, 6, 7, 8, -1]]
    header = f"ply\nformat {encoding.split(',')[0]} 1.0\nelement vertex 9\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz")
    header += f"element tristrips {len(rows)}\nproperty list int int vertex_indices\nend_header\n"
    prefixed_rows, order = [[len(row), *row] for row in rows], ">" if "big" in encoding else "<"
    if "ascii" in encoding:
        body = "".join(
            " ".join(map(str, row)) + "\n" for row in [*vertices.tolist(), *prefixed_rows]
        ).encode()
    else:
        body = vertices.astype(f"{order}f4").tobytes() + np.array(prefixed_rows, f"{order}i4").tobytes()
    (tmp_path / "a.ply").write_bytes(header.encode() + body)
    parsed_vertices, faces = read_mesh(tmp_path / "a.ply")
    assert (parsed_vertices == vertices).all()
    assert faces.tolist() == [[0, 1, 2], [1, 2, 3], [2, 3, 4], [5, 6, 7], [6, 7, 8]]


def test_invalid_and_oversized_meshes_are_rejected(tmp_path, monkeypatch):
    (path := tmp_path / "a.off").write_text("OFF\n3 1 0\n0 0 0\n1 1 1\n2 2 2\n3 0 1 2")
    with pytest.raises(GlimpseError, match=r"a\.off is invisible in every view"):
        from_folder(tmp_path).load("all")
    path.write_text("OFF\n1 0 0\n0 0 0")
    with pytest.raises(GlimpseError, match="no faces"):
        read_mesh(path)
    path.write_text(SIMPLE_OFF)
    monkeypatch.setattr(polygons, "MAX_TRIANGLES", 1)
    with pytest.raises(GlimpseError, match="more than 1 triangles"):
        read_mesh(path)
    with path.open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(GlimpseError, match="larger than 400 MB"):
        read_mesh(path)
    (tmp_path / "a.stl").touch()
    monkeypatch.setitem(sys.modules, "trimesh", None)
    with pytest.raises(GlimpseError, match="pip install trimesh"):
        read_mesh(tmp_path / "a.stl")
