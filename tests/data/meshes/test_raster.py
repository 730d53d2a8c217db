import numpy as np
import pytest
from data.builders import make_random_mesh

from glimpse_gym.data.builtin import solids
from glimpse_gym.data.meshes.raster import render_view_grid


def cast_rays(vertices, faces):
    """Render the view-grid by intersecting every ray with every triangle (Moller and Trumbore)."""
    vertices = vertices - (vertices.min(0) + vertices.max(0)) / 2
    vertices /= np.linalg.norm(vertices, axis=1).max()
    a, b, c = vertices[faces.T]
    normals = np.cross(b - a, c - a)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True)
    steps = (np.arange(64) + 0.5) / 32 - 1
    grid = np.zeros((7, 32, 12, 32))
    for row, column in np.ndindex(7, 12):
        s, t = np.radians([30 * row, 30 * column])
        tilt = np.array([[1, 0, 0], [0, np.cos(s), -np.sin(s)], [0, np.sin(s), np.cos(s)]])
        rotation = np.array([[np.cos(t), -np.sin(t), 0], [np.sin(t), np.cos(t), 0], [0, 0, 1]])
        right, up, back = (rotation @ tilt).T
        origins = steps[None, :, None] * right - steps[:, None, None] * up
        inverse = np.linalg.pinv(np.stack([b - a, c - a, -np.broadcast_to(back, a.shape)], -1))
        u, v, depth = np.moveaxis((origins.reshape(1, -1, 3) - a[:, None]) @ inverse.swapaxes(1, 2), -1, 0)
        hit = (u >= 0) & (v >= 0) & (u + v <= 1) & (np.abs(normals @ back) > 1e-9)[:, None]
        shades = (0.2 + 0.8 * np.abs(normals @ back))[np.where(hit, depth, -9).argmax(0)] * hit.any(0)
        grid[row, :, column] = shades.reshape(32, 2, 32, 2).mean((1, 3))
    return 255 * grid.reshape(1, 224, 384)


@pytest.mark.parametrize(
    "mesh",
    [
        make_random_mesh(0),
        make_random_mesh(1, 40),
        solids.build_mesh(solids.generate_sofa(np.random.default_rng(3))),
    ],
)
def test_rasteriser_matches_ray_casting(mesh):
    assert np.abs(render_view_grid(*mesh) - cast_rays(*mesh)).max() <= 0.51


@pytest.mark.parametrize("scale", [1e-200, 1e-3, 229429, 1e200])
def test_rendering_ignores_scale_offset_winding_and_degenerate_faces(scale):
    vertices, faces = make_random_mesh(2)
    transformed = np.vstack([vertices + 5, vertices + 5, [[1e9, 0, 0]]]) * scale
    noisy_faces = np.vstack([faces[::-1, ::-1], faces + len(vertices), [[0, 0, 1], [2, 2, 2]]])
    assert (render_view_grid(transformed, noisy_faces) == render_view_grid(vertices, faces)).all()


@pytest.mark.parametrize(("mirror", "roll"), [((-1, 1, 1), 32), ((1, -1, 1), 224)])
def test_mirroring_the_mesh_flips_and_rolls_the_grid(mirror, roll):
    vertices, faces = make_random_mesh(3)
    assert (
        render_view_grid(vertices * mirror, faces)
        == np.roll(render_view_grid(vertices, faces)[..., ::-1], roll, -1)
    ).all()
