import unicodedata

import pytest
from data.builders import load_grey_levels, write_images

from glimpse_gym.data.image_folder import from_folder
from glimpse_gym.data.readers.images.decoding import list_images
from glimpse_gym.errors import GlimpseError


def test_dangling_symlink_is_rejected_unless_it_has_another_file_suffix(tmp_path):
    write_images(tmp_path, ["cat/1.png", "dog/2.png"], start=5)
    (tmp_path / "notes.txt").symlink_to(tmp_path / "gone")
    assert load_grey_levels(from_folder(tmp_path), "all") == [5, 6]
    (tmp_path / "003.bird").symlink_to(tmp_path / "gone")
    with pytest.raises(GlimpseError, match=r"003\.bird is a link to .*gone"):
        from_folder(tmp_path)


def test_listing_skips_hidden_files_and_symlink_cycles(tmp_path):
    expected = ["a b/1.JPG", "a b/2.png", "f.Tiff", unicodedata.normalize("NFD", "é.png")]
    for name in [*expected, ".DS_Store", "._f.png", "Thumbs.db", "__MACOSX/a.png", ".git/a.png", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a b" / "up").symlink_to(tmp_path)
    assert list_images(tmp_path) == [tmp_path / name for name in expected]
