"""Under a real memory limit: what a stock session survives, ours survives."""

import os
import tempfile

import pytest

from harness.onnx_chain import write_model
from servepin._system.machine.cgroup import Cgroups
from servepin._system.machine.sysroot import Sysroot
from tests.plugin_onnxruntime.support.steering import until

MIB = 1 << 20
REFUSED = "no-memory-to-rebuild"


@pytest.fixture(scope="module")
def large_model(tmp_path_factory):
    """Of 64 MiB, which stock serves in about 135."""
    return write_model(tmp_path_factory.mktemp("large") / "large.onnx", side=2048)


@pytest.fixture
def cache_in_memory():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield folder


@pytest.fixture
def limited(cgroup, start, two_cpus, cache_in_memory, large_model):
    def begin(mib, **env):
        group = cgroup(memory=mib * MIB)
        program = start([*group.prefix, *two_cpus], SERVEPIN_CACHE_DIR=cache_in_memory, **env)
        program.load(large_model, rows=1)
        return program

    return begin


@pytest.mark.slow
@pytest.mark.parametrize("mib", [200, 360])
def test_a_copy_that_does_not_fit_is_not_written(limited, neighbour, cache_in_memory, mib):
    neighbour()
    ours = limited(mib)
    until(lambda: ours.requests() and REFUSED in ours.findings())
    ours.end()
    assert os.listdir(f"{cache_in_memory}/onnxruntime-1") == []


@pytest.mark.slow
def test_memory_is_left_for_workers_that_have_yet_to_load(limited, neighbour, cache_in_memory):
    neighbour()
    crowded = limited(1000, SERVEPIN_WORKERS="8")
    until(lambda: crowded.requests() and REFUSED in crowded.findings())
    crowded.end()
    ours = limited(1000)
    until(lambda: ours.requests() and cache_in_memory in ours.maps())


@pytest.mark.parametrize(
    ("high", "stat", "free"),
    [
        ("max", "shmem 300\nactive_file 200\ninactive_file 0", 100),
        ("max", "inactive_file 500\nfile_dirty 300\nfile_writeback 50", 250),
        ("max", "inactive_file 9\ndirty 1\ntotal_inactive_file 500\ntotal_dirty 300", 300),
        ("920", "inactive_file 0", 20),
    ],
    ids=["tmpfs and active pages", "dirty pages", "the names of v1", "memory.high"],
)
def test_only_clean_idle_page_cache_counts_as_free(tmp_path, high, stat, free):
    files = {
        "proc/self/cgroup": "0::/",
        "proc/mounts": "none /cg cgroup2 rw 0 0",
        "cg/memory.max": "1000",
        "cg/memory.high": high,
        "cg/memory.current": "900",
        "cg/memory.stat": stat,
    }
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert Cgroups(Sysroot(str(tmp_path))).memory_room() == free
