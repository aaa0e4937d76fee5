"""The real torch, OpenMP and BLAS pools of a worker."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import thread_masks, wait_for
from servepin._ledger.folder import Folder
from servepin._ledger.members import read_members
from tests.support.steps import leave, placement, serve


def counts():
    """The thread counts of torch and of numpy's BLAS."""
    import numpy  # noqa: F401
    import threadpoolctl
    import torch

    blas = [p["num_threads"] for p in threadpoolctl.threadpool_info() if p["user_api"] == "blas"]
    return torch.get_num_threads(), blas


def counts_after_a_request():
    serve()
    return counts()


def set_torch_threads(threads):
    import torch

    counts()
    torch.set_num_threads(threads)


@pytest.mark.slow
def test_pools_follow_the_plan_even_with_no_marked_request(python):
    remote = python().join()
    assert remote(counts) == (2, [2])
    other = python().join()
    wait_for(lambda: remote(counts) == (1, [1]))
    other(leave)
    assert remote(counts_after_a_request) == (2, [2])

    # A count from the program is a cap, even one that only repeats the share of the moment.
    other.join()
    remote(serve)
    remote(set_torch_threads, 64)
    assert remote(counts)[0] == 1
    remote(set_torch_threads, 1)
    other(leave)
    assert remote(counts_after_a_request) == (1, [2])


@pytest.mark.slow
def test_counts_set_before_joining_are_caps_and_the_ledger_names_them(python):
    remote = python(OPENBLAS_NUM_THREADS="1")
    remote(set_torch_threads, 1)
    assert remote.join()(counts_after_a_request) == (1, [1])
    caps = read_members(Folder(os.environ))[0].entry.caps
    assert {"OPENBLAS_NUM_THREADS": 1, "torch.set_num_threads": 1}.items() <= caps.items()


@pytest.mark.slow
def test_python_cpu_count_does_not_cap_torch(python):
    assert python(PYTHON_CPU_COUNT="1").join()(counts_after_a_request) == (2, [2])


def test_the_variable_caps_the_share(python):
    assert python(OMP_NUM_THREADS="1").join()(placement)["threads"] == 1


@pytest.mark.slow
def test_a_mask_that_openmp_collapsed_is_no_limit_and_a_fork_does_not_hang(python):
    def fork_after_parallel_work():
        import torch

        values = torch.ones(1 << 20).add_(1)
        if not (pid := os.fork()):
            signal.alarm(20)
            values.add_(1)
            os._exit(0)
        return os.waitpid(pid, 0)[1]

    remote = python(OMP_PROC_BIND="true")
    remote(counts)
    assert thread_masks(remote.pid) >= {"0"}
    assert remote.join()(serve) == (2, [0, 1])
    assert remote(fork_after_parallel_work) == 0


def test_overlapping_requests_divide_the_share(python):
    served = python().join()(lambda: list(ThreadPoolExecutor(2).map(serve, [0.1] * 8)))
    assert [width for width, _ in served][2:] == [1] * 6
