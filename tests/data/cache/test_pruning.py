import os
import time

import numpy as np
import pytest
from data.builders import CountingBuild
from filelock import FileLock

from glimpse_gym.data.cache import compute_digest, compute_fingerprint, get_cache_directory, load_or_build
from glimpse_gym.data.cache.pruning import prune_unused_entries


def test_latest_only_deletes_only_entries_of_the_same_name():
    load_or_build("x-train", CountingBuild())
    old = load_or_build("x", CountingBuild(), settings=1, latest_only=True)
    load_or_build("x", CountingBuild(), settings=2, latest_only=True)
    assert len(list(get_cache_directory().glob("derived/*/"))) == 2
    assert old["large"].sum() == 300


def list_entry_names():
    return sorted(path.name.rsplit("-", 2)[0] for path in get_cache_directory().glob("derived/*/"))


@pytest.mark.parametrize("change", ["chmod", "add", "add a directory", "remove"])
def test_rebuild_deletes_the_outdated_entry(tmp_path, change):
    def load_directory(directory):
        files = sorted((tmp_path / directory).rglob("*.png"))
        arrays = load_or_build("x", CountingBuild(), sources=files, settings=list(map(str, files)))
        compute_fingerprint(arrays["large"])
        return arrays

    def add_files(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).touch()

    add_files("a/1.png", "a/2.png", "b/1.png")
    old, _ = load_directory("a"), load_directory("b")
    count = len(list(get_cache_directory().rglob("*")))
    time.sleep(0.02)
    {
        "chmod": lambda: (tmp_path / "a/1.png").chmod(0o400),
        "add": lambda: add_files("a/3.png"),
        "add a directory": lambda: add_files("a/more/3.png"),
        "remove": (tmp_path / "a/1.png").unlink,
    }[change]()
    load_directory("a")
    assert len(list(get_cache_directory().rglob("*"))) == count
    assert old["large"].sum() == 300
    assert compute_fingerprint(old["large"]) == compute_digest(np.ones((100, 3), np.uint8))
    assert len(list(get_cache_directory().rglob("*"))) == count


def test_entries_of_other_files_in_the_same_directory_are_kept(tmp_path):
    files = [tmp_path / "1.png", tmp_path / "2.png"]
    for file in files:
        file.touch()
    for sources in (files[:1], files[1:], files):
        load_or_build("x", CountingBuild(), sources=sources)
    assert list_entry_names() == ["x"] * 3


def test_pruning_deletes_only_expired_entries():
    derived, key = get_cache_directory() / "derived", "0" * 20
    for name in ("unused", "used", "recent"):
        load_or_build(name, CountingBuild())
    for name in (f"earlier-{key}", f"later-{key}-v99.0", f"building-{key}", "unrelated", "../MNIST"):
        (derived / name).mkdir()
    (derived / f"orphan-{key}.lock").touch()
    for path in [*derived.iterdir(), get_cache_directory() / "MNIST"]:
        days = 40 if path.name.startswith(("unused", "used", "unrelated", "MNIST")) else 2
        os.utime(path, (time.time() - days * 86400,) * 2)
    (derived / f"today-{key}").mkdir()
    load_or_build("used", CountingBuild())
    prune_unused_entries.cache_clear()
    with FileLock(derived / f"building-{key}.lock"):
        load_or_build("new", CountingBuild())
    assert {path.name.split("-")[0] for path in derived.iterdir()} == {
        *("building", "unrelated", "new", "recent", "today", "used")
    }
    assert (get_cache_directory() / "MNIST").is_dir()
