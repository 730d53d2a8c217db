import hashlib
import shutil
import zipfile

import numpy as np
import pytest
from data.builders import SIMPLE_OFF, make_random_mesh, write_off

from glimpse_gym.data.datasets import modelnet
from glimpse_gym.data.datasets.modelnet import MODELNET10, MODELNET40
from glimpse_gym.data.mesh_folder import from_folder
from glimpse_gym.data.meshes.files import read_mesh
from glimpse_gym.data.meshes.raster import render_view_grid
from glimpse_gym.errors import GlimpseError


@pytest.fixture
def extracted_directory(tmp_path):
    directory = tmp_path / "extracted" / "ModelNet10"
    for label, name in enumerate(["bed", "night_stand"]):
        for number in range(23):
            seed = 100 * label + max(number, 1)  # the first two are the same object
            write_off(
                directory / name / ("train" if number < 20 else "test") / f"{number:04}.off",
                *make_random_mesh(seed, 3),
            )
        (directory / name / "train" / "._0001.off").write_text("junk")
    (directory / "README.txt").touch()
    return directory


def test_modelnet_is_equal_when_zipped_extracted_or_downloaded(
    tmp_path, extracted_directory, server, monkeypatch
):
    splits = [MODELNET10.load(split, extracted_directory) for split in MODELNET10.splits]
    assert [np.bincount(scenes.labels).tolist() for scenes in splits] == [[18, 18], [2, 2], [3, 3]]
    assert splits[2].classes == ("bed", "night_stand")
    assert (splits[2].images[3] == render_view_grid(*make_random_mesh(120, 3))).all()
    assert not {grid.tobytes() for grid in splits[0].images} & {grid.tobytes() for grid in splits[1].images}

    shutil.make_archive(tmp_path / "ModelNet10", "zip", extracted_directory.parent)
    data = server.files["a.zip"] = (tmp_path / "ModelNet10.zip").read_bytes()
    download = (f"{server.url}a.zip", f"md5:{hashlib.md5(data).hexdigest()}")
    monkeypatch.setitem(modelnet.DOWNLOADS, "ModelNet10", download)
    for root in (extracted_directory.parent, tmp_path, tmp_path / "ModelNet10.zip", None):
        assert MODELNET10.load("validation", root).fingerprint == splits[1].fingerprint
    assert from_folder(extracted_directory).load("test").fingerprint == splits[2].fingerprint


def test_corrupt_archive_error_names_the_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "ModelNet10.zip", "w") as archive:
        archive.writestr("ModelNet10/bed/test/a.off", SIMPLE_OFF)
    path.write_bytes(path.read_bytes().replace(b"1.5", b"1.6"))
    with pytest.raises(GlimpseError, match=r"a\.off.*CRC"):
        MODELNET10.load("test", tmp_path)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(GlimpseError, match="not a valid zip"):
        MODELNET10.load("test", tmp_path)


def test_real_modelnet10(get_real_directory):
    test = MODELNET10.load("test", get_real_directory("ModelNet10"))
    assert test.classes[6] == "night_stand"
    assert len(test) in (449, 908)  # a subset of the smaller meshes, or the full split
    assert test.images.reshape(-1, 7, 32, 12, 32).any((2, 4)).mean() > 0.999


def test_real_modelnet40_headers_without_a_separator(get_real_directory):
    directory = get_real_directory("ModelNet40")
    if not (directory / "bathtub").is_dir():
        pytest.skip("ModelNet40 is not extracted")
    vertices, faces = read_mesh(directory / "bathtub/train/bathtub_0002.off")
    assert (len(vertices), len(faces)) == (700, 664)
    assert MODELNET40.load("train", directory).classes[:3] == ("airplane", "bathtub", "bed")
