"""PinnedHandler in real TorchServe, started without `servepin run`. Masks are read from /proc."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from harness.processes import thread_masks, wait_for
from harness.torchserve import TorchServe
from servepin_torchserve.worker.allocator import find_library
from tests.plugin_torchserve import archives

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def running(store, two_cpus, tmp_path_factory):
    properties = {"metrics_mode": "prometheus", "model_metrics_auto_detect": "true"}
    env = {"SERVEPIN_DIR": str(tmp_path_factory.mktemp("ledger")), "SERVEPIN_LEND": "0"}
    with TorchServe(store, properties=properties, env=env, prefix=two_cpus) as server:
        yield server


@pytest.fixture
def server(running):
    yield running
    for model in running.manage("GET", "models")["models"]:
        running.unregister(model["modelName"])


def settle(pids, *masks):
    wait_for(lambda: sorted(map(sorted, map(thread_masks, pids))) == [[m] for m in masks])


def test_workers_follow_scaling_and_death_without_restarting(server):
    [first] = server.register("pinned")
    settle([first], "0-1")
    assert server.predict("pinned")["torch"] == 2

    pids = server.scale("pinned", 2)
    assert first in pids
    settle(pids, "0", "1")
    answers = [server.predict("pinned") for _ in range(4)]
    assert {answer["pid"] for answer in answers} == set(pids)
    assert all(answer["torch"] == 1 and answer["pools"] == [1] for answer in answers)
    [newer] = {a["pid"]: a for a in answers if a["pid"] != first}.values()
    assert newer["at_load"]["mask"] == newer["mask"]
    assert newer["at_load"]["torch"] == 1
    assert Path(newer["module"]).is_relative_to(server.folder)  # the archive's own copy

    os.kill(newer["pid"], signal.SIGKILL)
    settle([first], "0-1")
    wait_for(lambda: newer["pid"] not in server.workers("pinned", 2), 60)
    settle(server.workers("pinned", 2), "0", "1")

    assert server.scale("pinned", 1) == [first]
    settle([first], "0-1")
    assert server.predict("pinned")["torch"] == 2


def test_two_models_divide_the_cores_until_one_is_unregistered(server, store):
    archives.add_packed(store, "async", "pinned_async.py", "asyncCommunication: true\n")
    pids = server.register("pinned") + server.register("async")
    settle(pids, "0", "1")
    assert server.predict("async")["at_load"]["torch"] == 1
    server.unregister("pinned")
    settle(pids[1:], "0-1")
    assert server.predict("async")["torch"] == 2


def test_a_released_archive_serves_with_its_own_copy_beside_a_new_one(server, store, released):
    archives.add_packed(store, "old", env={"PYTHONPATH": released})
    settle(server.register("old") + server.register("pinned"), "0", "1")
    package = Path(server.predict("old")["module"]).parent
    assert package.is_relative_to(server.folder)
    assert (package / "_cli").exists()  # only the release packed that


def test_batching_streaming_log_metrics_and_describe(server):
    [pid] = server.register("pinned", name="shown", query="&batch_size=2&max_batch_delay=500")
    with ThreadPoolExecutor(2) as pool:
        assert [a["batch"] for a in pool.map(server.predict, ["shown"] * 2)] == [2, 2]
    assert server.call(server.port, "POST", "predictions/shown", b"stream") == b"one two three"

    described = server.manage("GET", "models/shown?customized=true")[0]["customizedMetadata"]
    assert described["owner"] == "us"
    assert (described["servepin"]["pid"], described["servepin"]["cpus"]) == (pid, [0, 1])
    assert server.log().count(f"model='shown' pid={pid} cpus=0-1 nodes=0 threads=2 pinned") == 1
    lines = server.call(server.metrics_port, "GET", "metrics").decode().splitlines()
    [line] = [line for line in lines if line.startswith("ServepinThreads{") and '"shown"' in line]
    assert line.endswith(" 2.0")


@pytest.mark.parametrize("allocator", ["jemalloc", "tcmalloc"])
def test_the_block_sets_options_and_preloads_the_allocator(server, store, allocator):
    if find_library(allocator) is None:
        pytest.skip(f"{allocator} is not installed")
    archives.add_packed(
        store, allocator, "pinned.py", f"servepin:\n  cpus: 1\n  allocator: {allocator}\n"
    )
    [pid] = server.register(allocator)
    assert thread_masks(pid) == {"1"}
    assert f"/lib{allocator}" in Path(f"/proc/{pid}/maps").read_text()
    assert server.predict(allocator)["pid"] == pid


def test_under_taskset_more_workers_than_cores_all_start(store, two_cpus):
    with TorchServe(store, prefix=["taskset", "-c", "1"]) as server:
        pids = server.register("pinned", 2)
        assert [thread_masks(pid) for pid in pids] == [{"1"}, {"1"}]
        assert server.predict("pinned")["torch"] == 1
        wait_for(lambda: "[cores-shared]" in server.log())


def test_in_a_cpuset_without_cpu_0_that_then_grows(store, cgroup, two_cpus):
    group = cgroup(cpus="1")
    with TorchServe(store, prefix=group.prefix) as server:
        pids = server.register("pinned")
        assert thread_masks(pids[0]) == {"1"}
        assert server.predict("pinned")["pools"] == [1]
        group.set_cpus("0-1")
        settle(pids, "0-1")
        wait_for(lambda: server.predict("pinned")["torch"] == 2)


def test_under_a_quota_pools_are_sized_and_nothing_is_pinned(store, cgroup, two_cpus):
    with TorchServe(store, prefix=[*cgroup(quota=1.4).prefix, *two_cpus]) as server:
        [pid] = server.register("pinned")
        assert thread_masks(pid) == {"0-1"}
        answer = server.predict("pinned")
        assert (answer["torch"], answer["pools"]) == (1, [1])
