import pytest
from data.builders import make_random_mesh, write_off
from scipy.spatial.transform import Rotation

from glimpse_gym.data.catalog import find_dataset
from glimpse_gym.data.mesh_folder import from_folder
from glimpse_gym.data.meshes.raster import render_view_grid
from glimpse_gym.errors import GlimpseError


@pytest.mark.parametrize(
    ("up", "axis", "degrees"),
    [("x", "y", 90), ("Y", "x", -90), ("+z", "x", 0), ("-x", "y", -90), ("-y", "x", 90), ("-z", "x", 180)],
)
def test_up_option_rotates_the_mesh_upright(tmp_path, up, axis, degrees):
    vertices, faces = make_random_mesh(6)
    rotation = Rotation.from_euler(axis, degrees, degrees=True).as_matrix().round()
    assert rotation["xyz".index(up[-1].lower()), 2] == (-1 if "-" in up else 1)
    write_off(tmp_path / "a.off", vertices @ rotation.T, faces)
    scenes = find_dataset("GlimpseViewGrid-v0", f"{tmp_path}:up={up}").load("all")
    assert (scenes.images[0] == render_view_grid(vertices, faces)).all()


def test_unknown_up_axis_is_rejected(tmp_path):
    with pytest.raises(GlimpseError, match=r"up .* cannot be 'w'.* '-z'"):
        from_folder(tmp_path, up="w")
