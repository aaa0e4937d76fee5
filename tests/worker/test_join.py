"""`servepin.join` in real processes. Masks are read from /proc."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest

import servepin
from harness.processes import settle, thread_masks, wait_for
from tests.support.steps import Kept, codes, leave, placement, ready, serve, skip

HERE = Path(__file__).parent


def test_every_thread_is_pinned_and_the_share_follows_the_members(python):
    first = python()
    first(lambda: threading.Thread(target=time.sleep, args=(99,), daemon=True).start())
    first.join(lend=False)
    settle((first, "0-1"))
    second = python().join()
    assert thread_masks(second.pid) == {"1"}
    assert first(serve) == (1, [0])
    settle((first, "0"))
    second(leave)
    assert first(serve) == (2, [0, 1])
    assert thread_masks(second.pid) == {"0-1"}
    second.join()
    settle((first, "0"), (second, "1"))
    os.kill(first.pid, signal.SIGKILL)
    settle((second, "0-1"))


def test_these_workers_are_not_root(python):
    assert python().join()(os.geteuid) != 0


def test_a_process_is_one_worker(python, ledger):
    remote = python().join("a")
    assert remote(lambda: servepin.join("b", cores=1) is Kept.worker and Kept.worker.name) == "a"
    assert thread_masks(remote.pid) == {"0"}
    assert len(list(ledger.glob("*.worker"))) == 1


def test_announced_workers_are_left_room(python):
    assert thread_masks(python().join(workers=2).pid) == {"0"}


def test_the_frameworks_count_holds_until_all_have_joined(python):
    first = python().join(framework=servepin.Framework(workers=2))
    assert first(serve) == (1, [0])
    second = python().join(framework=servepin.Framework(workers=2))
    first(serve)
    first(skip, 0)
    second(leave)
    settle((first, "0-1"))


def test_a_count_that_is_never_reached_lapses(python):
    remote = python().join(framework=servepin.Framework(workers=2))
    remote(ready)
    remote(skip, 20)
    assert thread_masks(remote.pid) == {"0"}
    remote(skip, 11)
    assert thread_masks(remote.pid) == {"0-1"}


@pytest.mark.parametrize(
    ("variable", "options", "expected"),
    [("", {}, "0"), ("1", {}, "1"), ("1", {"gpu": 2}, "2")],
)
def test_the_users_gpu_wins_over_the_frameworks(python, variable, options, expected):
    remote = python(SERVEPIN_GPU=variable).join(framework=servepin.Framework(gpu=0), **options)
    assert remote(lambda: Kept.worker.settings.options.gpu) == expected


def test_a_variable_that_the_framework_set_is_no_cap(python):
    framework = servepin.Framework(own_variables=("OMP_NUM_THREADS",))
    assert python(OMP_NUM_THREADS="1").join(framework=framework)(placement)["threads"] == 2


def test_the_users_mask_is_a_limit_and_ours_is_none_for_a_child(python):
    assert python("taskset", "-c", "1").join()(serve) == (1, [1])
    parent = python(root=True, SERVEPIN_DIR=os.environ["SERVEPIN_DIR"] + "2").join(cpus=0)
    child = [sys.executable, "-c", "import servepin; print(servepin.join().placement.cpus)"]
    assert parent(subprocess.check_output, child) == b"1\n"


def test_a_forked_child_takes_a_share_only_when_it_serves(python, ledger):
    def fork():
        read, Kept.write = os.pipe()
        if not (pid := os.fork()):
            os.read(read, 1)
            serve()
            time.sleep(99)
        return pid

    parent = python().join()
    child = parent(fork)
    assert len(list(ledger.glob("*.worker"))) == 1
    parent(lambda: os.write(Kept.write, b"x"))
    wait_for(lambda: (thread_masks(parent.pid), thread_masks(child)) == ({"0"}, {"1"}))
    os.kill(parent.pid, signal.SIGKILL)
    wait_for(lambda: thread_masks(child) == {"0-1"})


def test_memory_is_preferred_on_the_workers_node(python):
    remote = python().join()
    if "memory-policy-dropped" in remote(codes):
        pytest.skip("memory policy is denied here")
    assert " prefer:0 " in Path(f"/proc/{remote.pid}/numa_maps").read_text()


def test_an_adapter_is_told_of_each_placement(python):
    def listen():
        Kept.seen = []
        Kept.stop = Kept.worker.on_placement(lambda new: Kept.seen.append(new.threads))

    remote = python().join()
    remote(listen)
    other = python().join()
    wait_for(lambda: remote(lambda: Kept.seen) == [2, 1])
    remote(lambda: Kept.stop())
    other(leave)
    settle((remote, "0-1"))
    assert remote(lambda: Kept.seen) == [2, 1]


def test_disabled_it_passes_through(python, ledger):
    remote = python(SERVEPIN_DISABLE="1").join(cpus=1)
    assert remote(serve) == (2, [0, 1])
    assert remote(lambda: Kept.worker.checkpoint()) == 2
    assert not ledger.exists()


def test_off_linux_it_warns_once_and_passes_through(python):
    remote = python()
    remote(lambda: setattr(sys, "platform", "darwin"))
    assert remote.join(cpus=1).join()(serve) == (2, [0, 1])
    assert remote(codes) == ["not-linux"]


def test_a_bad_variable_warns_and_a_bad_keyword_raises(python):
    assert python(SERVEPIN_CORES="many").join()(codes) == ["option-invalid"]
    with pytest.raises(servepin.ServepinError, match="'coers'"):
        servepin.join(coers=1)


def test_strict_raises_and_leaves_nothing(python, ledger):
    remote = python()
    with pytest.raises(AssertionError, match=r"ServepinError.*cpus=1,4000"):
        remote.join(cpus="1,4000", strict=True)
    assert thread_masks(remote.pid) == {"0-1"}
    assert not list(ledger.glob("*.worker"))


def test_a_worker_imports_only_the_standard_library():
    imported = subprocess.check_output([sys.executable, HERE / "list_imports.py"], text=True)
    assert set(imported.split()) == {"servepin"}
