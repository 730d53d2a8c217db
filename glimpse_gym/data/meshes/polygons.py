"""Triangulation of polygonal faces."""

import numpy as np

from glimpse_gym.errors import GlimpseError

MAX_TRIANGLES = 5_000_000
MAX_CONCAVE_CORNERS = 2000
CORNERS_PER_CHUNK = 2**18


def check_triangle_count(triangle_count: int, source: object) -> None:
    if triangle_count > MAX_TRIANGLES:
        raise GlimpseError(f"{source} has more than {MAX_TRIANGLES:,} triangles. Simplify the mesh.")


def triangulate_polygons(
    vertices: np.ndarray, corners: np.ndarray, corner_counts: np.ndarray, source: str = "The mesh"
) -> np.ndarray:
    """Return (m, 3) triangles for polygons whose vertex indices are concatenated in `corners`."""
    first_corners = corner_counts.cumsum() - corner_counts
    triangles = [np.zeros((0, 3), np.int64)]
    for corner_count in np.unique(corner_counts[corner_counts >= 3]):
        starts = first_corners[corner_counts == corner_count]
        chunk_size = CORNERS_PER_CHUNK // corner_count + 1
        for index in range(0, len(starts), chunk_size):
            polygons = corners[starts[index : index + chunk_size, None] + np.arange(corner_count)]
            triangles += [polygons] if corner_count == 3 else _triangulate_chunk(vertices, polygons, source)
    return np.concatenate(triangles)


def _triangulate_chunk(vertices: np.ndarray, polygons: np.ndarray, source: str) -> list[np.ndarray]:
    """Use a fan from the reflex corner for polygons with at most one, and ear clipping for the others."""
    corner_count = polygons.shape[1]
    outlines = _project_to_plane(vertices[polygons])
    orientations = _compute_orientation(np.roll(outlines, 1, 1), outlines, np.roll(outlines, -1, 1))
    reflex_counts = (orientations < -1e-9).sum(1)
    needs_clipping = (reflex_counts > 1) & (corner_count > 4)
    if corner_count > MAX_CONCAVE_CORNERS and needs_clipping.any():
        raise GlimpseError(
            f"{source} has a concave face of more than {MAX_CONCAVE_CORNERS:,} corners. Save it as triangles."
        )
    apexes = np.where(reflex_counts, orientations.argmin(1), 0)
    rotated = np.take_along_axis(polygons, (apexes[:, None] + np.arange(corner_count)) % corner_count, 1)
    fan = [(0, index, index + 1) for index in range(1, corner_count - 1)]
    return [
        rotated[~needs_clipping][:, fan].reshape(-1, 3),
        *(polygons[index][_clip_ears(outlines[index])] for index in np.flatnonzero(needs_clipping)),
    ]


def _project_to_plane(polygons: np.ndarray) -> np.ndarray:
    """Project (polygons, corners, 3) to anticlockwise (polygons, corners, 2) outlines of about unit size."""
    polygons = polygons / 2 - polygons[:, :1] / 2
    polygons /= np.maximum(np.abs(polygons).max((1, 2), keepdims=True), 1e-300)
    normals = np.cross(polygons, np.roll(polygons, -1, 1)).sum(1)
    normal_axes = np.abs(normals).argmax(1)[:, None]
    axes = (normal_axes + np.where(np.take_along_axis(normals, normal_axes, 1) > 0, [1, 2], [2, 1])) % 3
    return np.take_along_axis(polygons, axes[:, None], 2)


def _compute_orientation(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> np.ndarray:
    """Return twice the signed area of the triangle (a, b, c), which is positive if it is anticlockwise."""
    ab, ac = b - a, c - a
    return ab[..., 0] * ac[..., 1] - ab[..., 1] * ac[..., 0]


def _clip_ears(outline: np.ndarray) -> np.ndarray:
    """Triangulate by repeatedly removing a convex corner whose triangle contains no other corner."""
    remaining, triangles, failure_count = list(range(len(outline))), [], 0
    while len(remaining) > 2:
        a, b, c = outline[remaining[:3]]
        others = outline[remaining[3:]]
        is_inside = (
            (_compute_orientation(a, b, others) > 0)
            & (_compute_orientation(b, c, others) > 0)
            & (_compute_orientation(c, a, others) >= -1e-12)
        )
        is_ear = _compute_orientation(a, b, c) >= 0 and not is_inside.any()
        failure_count = 0 if is_ear else failure_count + 1
        if is_ear or failure_count > len(remaining):  # a self-intersecting outline may have no ear
            triangles.append(remaining[:3])
            del remaining[1]
        remaining.append(remaining.pop(0))
    return np.array(triangles)
