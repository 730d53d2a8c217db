import os
import time
from pathlib import Path

import numpy as np
import pytest
from data.builders import CountingBuild

from glimpse_gym.data.cache import (
    bypass_cache,
    compute_digest,
    compute_fingerprint,
    get_cache_directory,
    load_or_build,
)
from glimpse_gym.errors import GlimpseError


def test_arrays_are_reused_and_read_only():
    build = CountingBuild()
    load_or_build("x", build)
    arrays = load_or_build("x", build)
    assert build.call_count == 1
    assert arrays["small"].tolist() == [0, 1, 2, 3]
    assert arrays["empty"].shape == (0, 2)
    assert not arrays["large"].flags.writeable


def test_bypass_builds_in_memory_until_the_block_ends():
    build = CountingBuild()
    with bypass_cache():
        assert load_or_build("x", build)["large"].sum() == 300
    assert not list(get_cache_directory().glob("derived/*"))
    assert [load_or_build("x", build)["large"][0, 0] for _ in range(2)] == [2, 2]


def test_cache_directory_expands_the_home_directory(monkeypatch):
    monkeypatch.setenv("GLIMPSE_GYM_CACHE", "~/cache")
    assert get_cache_directory() == Path.home() / "cache"


def test_changed_setting_or_source_triggers_a_rebuild(tmp_path):
    build, source = CountingBuild(), tmp_path / "source"
    source.write_text("one")
    load_or_build("x", build, sources=[source], settings=1)
    assert load_or_build("x", build, sources=[source], settings=2)["large"][0, 0] == 2
    before = source.stat()
    time.sleep(0.02)
    source.write_text("two")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert load_or_build("x", build, sources=[source], settings=2)["large"][0, 0] == 3


def test_missing_source_error_names_the_file(tmp_path):
    with pytest.raises(GlimpseError, match=r"gone\.png"):
        load_or_build("x", CountingBuild(), sources=[tmp_path / "gone.png"])


def test_digest_depends_on_shape_and_dtype():
    zeros = np.zeros(4, np.uint8)
    assert len(set(map(compute_digest, [zeros, zeros.reshape(2, 2), zeros.view(np.int8), None]))) == 4


def test_fingerprint_of_a_mapped_array_equals_its_digest_and_is_memoised(monkeypatch):
    values = np.arange(600).reshape(20, 30)
    mapped = load_or_build("numbers", lambda _: {"values": values})["values"]
    slices = [slice(None), slice(5), slice(5, 10), slice(0, 10, 2)]
    expected = [compute_digest(values[index], "label") for index in slices]
    assert [compute_fingerprint(mapped[index], "label") for index in slices] == expected
    monkeypatch.setattr(np, "ascontiguousarray", None)
    assert [compute_fingerprint(mapped[index], "label") for index in slices] == expected
