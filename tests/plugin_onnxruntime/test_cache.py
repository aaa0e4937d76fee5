import fcntl
import os
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import TensorProto

from servepin._runtimes.models.onnxruntime import cache as cache_module
from servepin._runtimes.models.onnxruntime.cache import Cache
from servepin._runtimes.models.onnxruntime.source import external_files

MIB = 1 << 20


def write(model, weights):
    model.write_text("graph")
    model.with_name(weights).write_bytes(bytes(MIB))


@pytest.fixture
def cache(monkeypatch):
    """With room for two entries."""
    monkeypatch.setenv("SERVEPIN_CACHE_MIB", "3")
    return Cache()


def test_the_idle_entry_that_was_used_longest_ago_goes_first(cache, weights_cache):
    for age, key in enumerate("ab"):
        os.utime(cache.add(key, MIB, write).folder, (age, age))
    assert cache.find("a")
    cache.add("c", MIB, write)
    assert sorted(os.listdir(weights_cache)) == ["a", "c"]


@pytest.mark.parametrize("announced", [MIB, 0])
def test_entries_in_use_stay_and_the_bound_holds(cache, weights_cache, announced):
    held = [cache.add(key, MIB, write) for key in "ab"]
    with pytest.raises(OSError, match="no room within 3 MiB"):
        cache.add("c", announced, write)
    assert sorted(weights_cache.iterdir()) == [entry.folder for entry in held]


@pytest.mark.parametrize("file", ["model.onnx", "weights", "digest"])
def test_a_damaged_entry_is_dropped(cache, file):
    folder = cache.add("a", MIB, write).folder
    os.truncate(folder / file, 2)
    assert cache.find("a") is None
    assert not folder.exists()


def test_the_draft_of_a_killed_writer_is_removed(cache, weights_cache):
    (weights_cache / "draft-x").mkdir()
    cache.add("a", MIB, write)
    assert os.listdir(weights_cache) == ["a"]


def test_a_lock_that_is_never_given_back_is_passed(cache, weights_cache, monkeypatch):
    monkeypatch.setattr(cache_module, "LOCK_WAIT_SECONDS", 0.02)
    holder = os.open(weights_cache, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    assert cache.add("a", MIB, write).folder == weights_cache / "a"
    os.close(holder)


def test_an_entry_that_is_being_removed_is_not_waited_for(cache):
    holder = os.open(cache.add("a", MIB, write).folder, os.O_RDONLY)
    fcntl.flock(holder, fcntl.LOCK_EX)
    with pytest.raises(BlockingIOError):
        cache.find("a")
    os.close(holder)


def test_an_entry_leaves_alone_a_descriptor_that_the_program_took_over(cache, tmp_path):
    entry = cache.add("a", MIB, write)
    (number,) = (
        int(link.name)
        for link in Path("/proc/self/fd").iterdir()
        if link.exists() and link.samefile(entry.folder)
    )
    with open(tmp_path / "mine", "w") as mine:
        os.dup2(mine.fileno(), number)
    del entry
    os.write(number, b"still open")
    os.close(number)


def test_a_folder_that_others_may_write_is_refused(cache, weights_cache):
    weights_cache.chmod(0o777)
    with pytest.raises(OSError, match="this user's alone"):
        Cache()


def test_a_bad_size_is_named(monkeypatch):
    monkeypatch.setenv("SERVEPIN_CACHE_MIB", "2G")
    with pytest.raises(OSError, match="SERVEPIN_CACHE_MIB is '2G'"):
        Cache()


@given(st.text(st.characters(codec="utf-8", min_codepoint=32), max_size=200), st.binary())
def test_an_external_file_is_found_whatever_its_name(name, noise):
    tensor = TensorProto()
    tensor.external_data.add(key="location", value=name)
    assert name in external_files(tensor.SerializeToString() + noise)
