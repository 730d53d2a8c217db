"""Reading of mesh files, and their rendering to view-grids."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from glimpse_gym.data.meshes.off import parse_off
from glimpse_gym.data.meshes.polygons import check_triangle_count
from glimpse_gym.data.meshes.raster import render_view_grid
from glimpse_gym.data.readers import run_in_threads
from glimpse_gym.errors import GlimpseError

SUFFIXES = (".off", ".obj", ".ply", ".stl", ".glb", ".gltf")
TRIANGLE_STRIPS_PATTERN = re.compile(rb"element\s+tristrips\s+[1-9]")
MAX_BYTES = 400_000_000
# For each up axis, the permutation and the signs of the coordinates that rotate it to +Z.
UP_AXIS_ROTATIONS = {
    "x": ([2, 1, 0], [-1, 1, 1]),
    "y": ([0, 2, 1], [1, -1, 1]),
    "z": ([0, 1, 2], [1, 1, 1]),
    "-x": ([2, 1, 0], [1, 1, -1]),
    "-y": ([0, 2, 1], [1, 1, -1]),
    "-z": ([0, 1, 2], [1, -1, -1]),
}

MeshFile = Path | zipfile.Path


def render_files(
    files: Sequence[MeshFile], grids: np.ndarray, description: str, up: str | None = None
) -> np.ndarray:
    """Render one view-grid per file into `grids` and return it. `description` labels the progress bar."""

    def render_file(index: int) -> None:
        grids[index] = render_view_grid(*read_mesh(files[index], up))
        if not grids[index].any():
            raise GlimpseError(f"{files[index]} is invisible in every view: its faces have no area.")

    run_in_threads(render_file, len(files), description)
    return grids


def read_mesh(file: MeshFile, up: str | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return (n, 3) finite vertices with +Z up, and (m, 3) triangles. `up` is the file's up axis."""
    try:
        size = file.stat().st_size if isinstance(file, Path) else file.root.getinfo(file.at).file_size
        if size > MAX_BYTES:
            raise GlimpseError(f"{file} is larger than {MAX_BYTES // 10**6} MB. Simplify the mesh.")
        data = file.read_bytes()
    except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        cause = error.strerror if isinstance(error, OSError) else None
        raise GlimpseError(f"Cannot read {file}: {cause or error}.") from None
    suffix = file.suffix.lower()
    vertices, faces = (
        parse_off(data, str(file)) if suffix == ".off" else _parse_with_trimesh(data, Path(str(file)))
    )
    if not len(faces):
        raise GlimpseError(f"{file} has no faces.")
    # Only glTF specifies an up axis.
    permutation, signs = UP_AXIS_ROTATIONS[up or ("y" if suffix in (".glb", ".gltf") else "z")]
    return vertices[:, permutation] * signs, faces


def _parse_with_trimesh(data: bytes, path: Path) -> tuple[np.ndarray, np.ndarray]:
    file_type = path.suffix.lower()[1:]
    try:
        import trimesh
    except ImportError:
        raise GlimpseError(f"Reading {path} needs trimesh: pip install trimesh.") from None
    has_strips = file_type == "ply" and TRIANGLE_STRIPS_PATTERN.search(data, 0, data.find(b"end_header"))
    try:
        if has_strips:
            vertices, faces = _triangulate_strips(
                trimesh.exchange.ply.load_ply(BytesIO(data), skip_materials=True)
            )
        else:
            resolver = trimesh.resolvers.FilePathResolver(str(path))
            mesh = trimesh.load(
                BytesIO(data), file_type, resolver, force="mesh", process=False, skip_materials=True
            )
            vertices, faces = np.asarray(mesh.vertices), np.asarray(mesh.faces).reshape(-1, 3)
    except Exception as error:  # trimesh raises arbitrary exception types for a corrupt file
        expected = "mesh of triangle strips" if has_strips else "mesh"
        raise GlimpseError(f"{path} is not a readable {file_type.upper()} {expected}: {error}.") from None
    check_triangle_count(len(faces), path)
    if not np.isfinite(vertices).all():
        raise GlimpseError(f"{path} has a coordinate that is not a finite number.")
    if ((faces < 0) | (faces >= len(vertices))).any():
        raise GlimpseError(f"{path} has a face with a vertex index outside 0 to {len(vertices) - 1}.")
    return vertices, faces


def _triangulate_strips(ply: dict[str, Any]) -> tuple[np.ndarray, np.ndarray]:
    """Return the vertices and triangles of a PLY file's strips, which trimesh parses but ignores."""
    element = ply["metadata"]["_ply_raw"]["tristrips"]
    strips = element["data"]["vertex_index" if "vertex_index" in element["properties"] else "vertex_indices"]
    strips = strips["f1"] if strips.dtype.names else strips  # a binary list is a (length, items) record
    strips = [strips] if np.ndim(strips[0]) == 0 else strips
    indices = np.concatenate([np.append(strip, -1) for strip in strips]).astype(np.int64)  # -1 ends a strip
    triangles = sliding_window_view(indices, 3)  # winding is irrelevant, because surfaces are two-sided
    return ply["vertices"], triangles[(triangles != -1).all(1)]
