"""How long idle helper threads spin, under real CPU quotas."""

import os
import resource
import signal
import sys

import pytest

import servepin
from servepin.pools import shorten_openmp_spin

OPERATORS = 200


def openmp_spins():
    shorten_openmp_spin()
    return os.environ.get("GOMP_SPINCOUNT")


@pytest.mark.parametrize(("quota", "spins"), [(1.2, True), (1.5, False), (1.9, True), (3.5, True)])
def test_helpers_sleep_at_once_where_the_quota_would_throttle_them(python, cgroup, quota, spins):
    remote = python(*cgroup(quota=quota).prefix)
    assert remote(openmp_spins) == ("50000" if spins else "0")


def test_the_users_own_spinning_stays(python, cgroup):
    remote = python(*cgroup(quota=1.5).prefix, GOMP_SPINCOUNT="7")
    assert remote(openmp_spins) == "7"


def sleeps_during_operators():
    import torch

    values = torch.ones(1 << 20)
    with servepin.join().request():
        before = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
        for _ in range(OPERATORS):
            values.mul_(1.0)
        return torch.get_num_threads(), resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - before


@pytest.mark.slow
def test_the_kernel_sees_torchs_helper_sleep_between_operators(python, cgroup):
    threads, sleeps = python(*cgroup(quota=1.5).prefix).join()(sleeps_during_operators)
    assert threads == 2
    assert sleeps > OPERATORS / 2


def deadlines_swallowed():
    """How many of the points in `shorten_openmp_spin` swallow a signal handler's exception."""

    def deadline(*_):
        raise TimeoutError("the program's deadline")

    def profile(frame, event, function):
        nonlocal left
        if event == "c_return" and function.__name__ in ("open", "read", "stat"):
            left -= 1
            if not left:
                signal.raise_signal(signal.SIGALRM)

    signal.signal(signal.SIGALRM, deadline)
    swallowed = 0
    for point in range(1, 200):
        os.environ.pop("GOMP_SPINCOUNT", None)
        left = point
        sys.setprofile(profile)
        try:
            shorten_openmp_spin()
            swallowed += left <= 0
        except TimeoutError:
            continue
        finally:
            sys.setprofile(None)
    return swallowed


def test_a_deadline_that_ends_meanwhile_reaches_the_program(python, cgroup):
    assert python(*cgroup(quota=1.5).prefix)(deadlines_swallowed) == 0
