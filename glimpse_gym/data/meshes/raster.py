"""A z-buffer rasteriser that renders triangles to a view-grid, without a graphics library.

Views are orthographic, of the mesh scaled to the unit sphere, on black. Surfaces are two-sided and lit from
the camera as 0.2 + 0.8 |n . l|, and a pixel is the mean of 2x2 samples. +Z is up. Row 0 looks down and the
last row up; column 0 looks along +Y, and the camera then circles anticlockwise as seen from above.
"""

import numpy as np

from glimpse_gym.data import AZIMUTHS, ELEVATIONS, GRID_SHAPE, VIEW_SIZE
from glimpse_gym.jit import njit

SAMPLE_COUNT = 2 * VIEW_SIZE
AMBIENT, DIFFUSE = 0.2, 0.8


def _compute_cameras() -> np.ndarray:
    """Return (elevations, azimuths, 3, 3): unit vectors to the right, downwards and towards the camera."""
    polar, azimuth = np.meshgrid(
        np.linspace(0, np.pi, ELEVATIONS), np.linspace(0, 2 * np.pi, AZIMUTHS, endpoint=False), indexing="ij"
    )
    towards = np.stack([np.sin(polar) * np.sin(azimuth), -np.sin(polar) * np.cos(azimuth), np.cos(polar)], -1)
    right = np.stack([np.cos(azimuth), np.sin(azimuth), np.zeros_like(azimuth)], -1)
    return np.stack([right, np.cross(right, towards), towards], -2)


CAMERAS = _compute_cameras()


def render_view_grid(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Render finite (n, 3) vertices and (m, 3) triangles to a uint8 view-grid of `GRID_SHAPE`."""
    vertices, faces, normals = _normalise_mesh(vertices, faces)
    # One pass gives a view and its opposite, and the views from a pole are quarter turns of the first three.
    equator, half, quarter = ELEVATIONS // 2, AZIMUTHS // 2, AZIMUTHS // 4
    views = np.empty((ELEVATIONS, AZIMUTHS, VIEW_SIZE, VIEW_SIZE), np.uint8)
    for row in range(equator + 1):
        columns = np.arange({0: quarter, equator: half}.get(row, AZIMUTHS))
        front, back = _render_views(vertices, faces, normals, CAMERAS[row, : len(columns)])
        views[row, columns] = front
        views[-1 - row, (columns + half) % AZIMUTHS] = back[:, :, ::-1]
    for quarter_turns in (1, 2, 3):
        columns = np.arange(quarter) + quarter_turns * quarter
        views[0, columns] = np.rot90(views[0, :quarter], -quarter_turns, (1, 2))
        views[-1, (columns + half) % AZIMUTHS] = np.rot90(
            views[-1, half : half + quarter], quarter_turns, (1, 2)
        )
    return views.transpose(0, 2, 1, 3).reshape(GRID_SHAPE)


def _normalise_mesh(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the used vertices scaled to the unit sphere, the non-degenerate faces and their unit normals."""
    is_used = np.zeros(len(vertices), bool)
    is_used[faces] = True
    vertices, faces = vertices[is_used].astype(np.float64), (is_used.cumsum() - 1)[faces]
    vertices -= vertices.min(0) / 2 + vertices.max(0) / 2
    vertices /= np.abs(vertices).max() or 1  # so that the squares in the norm cannot overflow
    vertices /= np.linalg.norm(vertices, axis=1).max() or 1

    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    areas = np.linalg.norm(normals, axis=1)
    has_area = areas > 1e-15
    return vertices, faces[has_area], normals[has_area] / areas[has_area, None]


@njit(nogil=True, error_model="numpy")
def _render_views(
    vertices: np.ndarray, faces: np.ndarray, normals: np.ndarray, cameras: np.ndarray
) -> np.ndarray:
    """Return (2, cameras, VIEW_SIZE, VIEW_SIZE) uint8: the nearest and the farthest surface per camera."""
    views = np.empty((2, len(cameras), VIEW_SIZE, VIEW_SIZE), np.uint8)
    points = np.empty((len(vertices), 3))
    for view in range(len(cameras)):
        camera = cameras[view]
        for vertex in range(len(vertices)):
            for axis in range(3):  # in sample coordinates, with centres at integers
                points[vertex, axis] = (
                    _project_on_axis(camera, axis, vertices, vertex) + 1
                ) * SAMPLE_COUNT / 2 - 0.5
        depths = np.full((2, SAMPLE_COUNT, SAMPLE_COUNT), -np.inf)
        shades = np.zeros((2, SAMPLE_COUNT, SAMPLE_COUNT))
        for face in range(len(faces)):
            cosine = _project_on_axis(camera, 2, normals, face)
            if abs(cosine) < 1e-9:
                continue
            slopes = (
                -_project_on_axis(camera, 0, normals, face) / cosine,
                -_project_on_axis(camera, 1, normals, face) / cosine,
            )
            corners = faces[face, 0], faces[face, 1], faces[face, 2]
            _rasterise_triangle(points, corners, slopes, AMBIENT + DIFFUSE * abs(cosine), depths, shades)
        for layer, y, x in np.ndindex(2, VIEW_SIZE, VIEW_SIZE):
            upper = shades[layer, 2 * y, 2 * x] + shades[layer, 2 * y, 2 * x + 1]
            lower = shades[layer, 2 * y + 1, 2 * x] + shades[layer, 2 * y + 1, 2 * x + 1]
            views[layer, view, y, x] = int((upper + lower) * 255 / 4 + 0.501)  # flat faces often tie at .5
    return views


@njit(inline="always")
def _project_on_axis(camera: np.ndarray, axis: int, vectors: np.ndarray, index: int) -> float:
    x, y, z = vectors[index, 0], vectors[index, 1], vectors[index, 2]
    return camera[axis, 0] * x + camera[axis, 1] * y + camera[axis, 2] * z


@njit(inline="always")
def _rasterise_triangle(
    points: np.ndarray,
    corners: tuple[int, int, int],
    slopes: tuple[float, float],
    shade: float,
    depths: np.ndarray,
    shades: np.ndarray,
) -> None:
    """Scan-convert one triangle into the near and far buffers. `slopes` is the depth gradient along x, y."""
    a, b, c = corners
    if points[a, 1] > points[b, 1]:
        a, b = b, a
    if points[b, 1] > points[c, 1]:
        b, c = c, b
    if points[a, 1] > points[b, 1]:
        a, b = b, a
    ax, ay, bx, by, cx, cy = (
        points[a, 0],
        points[a, 1],
        points[b, 0],
        points[b, 1],
        points[c, 0],
        points[c, 1],
    )
    for y in range(max(int(np.ceil(ay)), 0), min(int(np.ceil(cy)), SAMPLE_COUNT)):
        # Each edge is interpolated from its upper end, so two faces that share it leave no gap.
        long_edge_x = ax + (y - ay) * (cx - ax) / (cy - ay)
        short_edge_x = (
            ax + (y - ay) * (bx - ax) / (by - ay) if y < by else bx + (y - by) * (cx - bx) / (cy - by)
        )
        row_depth = points[a, 2] + (y - ay) * slopes[1]
        for x in range(
            max(int(np.ceil(min(long_edge_x, short_edge_x))), 0),
            min(int(np.ceil(max(long_edge_x, short_edge_x))), SAMPLE_COUNT),
        ):
            depth = row_depth + (x - ax) * slopes[0]
            if depth > depths[0, y, x]:
                depths[0, y, x], shades[0, y, x] = depth, shade
            if -depth > depths[1, y, x]:
                depths[1, y, x], shades[1, y, x] = -depth, shade
