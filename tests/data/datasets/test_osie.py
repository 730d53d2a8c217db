"""OSIE, on files generated in its layout."""

import hashlib
import shutil
from collections import Counter

import pytest
from data.gaze_layouts import (
    run_score,
    write_osie,
)

from glimpse_gym.data.datasets import osie
from glimpse_gym.errors import GlimpseError


def test_keeps_single_fixations_and_reads_sizes_from_the_images(tmp_path):
    write_osie(tmp_path, ["1001.jpg", "1009.jpg", "1011.jpg"])
    data = osie.OSIE.load("test", tmp_path)
    (item,) = data.items
    assert (item.name, item.size, data.empty_trials) == ("1009.jpg", (64, 48), 1)
    assert [path.tolist() for path in item.scanpaths()] == [[[10.5, 30, 100], [20, 40, 200]], [[5, 6, 70]]]
    assert Counter(osie.PUBLISHED_SPLITS.values()) == {"train": 560, "validation": 70, "test": 70}


def test_other_dataset_in_osie_layout_is_split_by_image(tmp_path):
    write_osie(tmp_path, [f"room{n}.jpg" for n in range(10)])
    assert [len(osie.OSIE.load(split, tmp_path)) for split in osie.OSIE.splits] == [7, 1, 2, 10]


def test_other_dataset_in_osie_layout_is_renamed_and_keeps_duplicates_in_one_split(tmp_path, capsys):
    root = tmp_path / "rooms"
    write_osie(root, [f"room{n}.jpg" for n in range(10)])
    before = {split: {item.name for item in osie.OSIE.load(split, root).items} for split in ("train", "test")}
    copy = min(before["train"])
    shutil.copyfile(root / "stimuli" / min(before["test"]), root / "stimuli" / copy)
    after = {split: {item.name for item in osie.OSIE.load(split, root).items} for split in before}
    assert after == {"train": before["train"] - {copy}, "test": before["test"] | {copy}}
    assert run_score(capsys, "osie", root)["settings"]["dataset"] == "rooms (laid out as osie)"
    with pytest.raises(SystemExit):
        run_score(capsys, "osie", root, "--protocol", "paper")
    assert "no rules for rooms" in capsys.readouterr().err


@pytest.mark.parametrize("corrupt_file", [None, "stimuli/1001.jpg", "eye/fixations.mat"])
def test_download_is_loaded_only_if_its_checksums_match(tmp_path, server, monkeypatch, corrupt_file):
    site_directory, names = tmp_path / "site", ("1001.jpg", "1009.jpg")
    write_osie(site_directory, names)
    server.files = {
        file.relative_to(site_directory).as_posix(): file.read_bytes() for file in site_directory.glob("*/*")
    }
    image_bytes = b"".join((site_directory / "stimuli" / name).read_bytes() for name in names)
    monkeypatch.setattr(osie, "URL", server.url.removesuffix("/"))
    monkeypatch.setattr(osie, "IMAGE_NAMES", names)
    monkeypatch.setattr(osie, "STIMULI_SHA256", hashlib.sha256(image_bytes).hexdigest())
    monkeypatch.setattr(
        osie,
        "FIXATIONS_SHA256",
        hashlib.sha256((site_directory / "eye/fixations.mat").read_bytes()).hexdigest(),
    )
    server.missing_byte_count = 10  # a truncated response is not an OSError in urllib
    with pytest.raises(GlimpseError, match=r"download failed \(IncompleteRead\)"):
        osie.OSIE.load("test")
    server.missing_byte_count = 0
    if corrupt_file:
        server.files[corrupt_file] = server.files[corrupt_file][:-9]
        for _ in range(2):
            with pytest.raises(GlimpseError, match="download failed"):
                osie.OSIE.load("test")
        server.files[corrupt_file] = (site_directory / corrupt_file).read_bytes()
    assert osie.OSIE.load("test").items[0].picture.read_bytes() == server.files["stimuli/1009.jpg"]
