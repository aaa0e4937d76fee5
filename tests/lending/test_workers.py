"""Loans of whole requests. Requests sleep, so that load on the machine changes little."""

import asyncio
import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.processes import report, thread_masks, wait_for
from tests.support.steps import (
    Kept,
    codes,
    hold,
    hold_a_loan,
    keep_the_share,
    let_go,
    ready,
    serve,
    widths,
)

pytestmark = pytest.mark.slow


@pytest.fixture
def pair(python):
    """Starts a borrower on CPU 0 and an idle owner on CPU 1."""

    def start(borrower=None, owner=None, prefix=()):
        both = python(*prefix).join(**borrower or {}), python(*prefix).join(**owner or {})
        both[1](ready)
        return both

    return start


def counters(remote):
    return next(w for w in report("status")[1]["workers"] if w["pid"] == remote.pid)["lending"]


def test_a_request_runs_on_an_idle_neighbours_core_and_gives_it_back(pair):
    borrower, owner = pair()
    borrower(hold_a_loan)
    assert (thread_masks(borrower.pid), thread_masks(owner.pid)) == ({"0-1"}, {"1"})
    borrower(let_go)
    assert thread_masks(borrower.pid) == {"0"}


@pytest.mark.parametrize(
    ("borrower", "owner"),
    [
        ({"lend": False}, {}),
        ({}, {"lend": False}),
        ({"cpus": 0}, {}),
        ({"cores": 1}, {}),
        ({}, {"gpu": 0, "cores": 1}),
    ],
    ids=str,
)
def test_settings_that_rule_out_a_loan(pair, borrower, owner):
    assert set(pair(borrower, owner)[0](widths)) == {1}


def test_a_worker_that_marks_no_requests_does_not_lend(python):
    borrower, _ = python().join(), python().join()
    assert set(borrower(widths)) == {1}


def test_a_busy_owner_lends_only_while_it_waits_for_another_worker(pair):
    def begin_waiting():
        Kept.waiting = Kept.worker.waiting().__enter__()

    borrower, owner = pair()
    owner(hold)
    assert set(borrower(widths)) == {1}
    owner(begin_waiting)
    wait_for(lambda: 2 in borrower(widths))
    owner(lambda: Kept.waiting.__exit__())
    assert set(borrower(widths)) == {1}


def test_a_model_that_does_not_gain_stops_borrowing(python):
    borrower, owner = python().join(), python().join(pin=True)
    owner(ready)
    borrower(keep_the_share)
    served = borrower(widths, 40, 0.05, False)
    assert 2 in served[:10]
    assert served[15:].count(2) < 15


@pytest.mark.parametrize(("quota", "expected"), [(1.9, {1, 2}), (1.2, {1})])
def test_under_a_quota_threads_are_lent_within_it(pair, cgroup, quota, expected):
    borrower, _ = pair(prefix=cgroup(quota=quota).prefix)
    assert set(borrower(widths)) == expected
    assert borrower(lambda: Kept.worker.placement.threads) == 1


def test_floating_workers_lend_threads(pair):
    assert 2 in pair({"pin": False}, {"pin": False})[0](widths)


def test_workers_that_share_cores_borrow_when_all_are_idle(python):
    workers = [python().join(pin=True) for _ in range(4)]
    for each in workers[1:]:
        each(ready)
    assert 2 in workers[0](widths)
    wait_for(lambda: all(len(thread_masks(each.pid) - {"0-1"}) == 1 for each in workers))
    next(w for w in workers[1:] if thread_masks(w.pid) == thread_masks(workers[0].pid))(hold)
    assert set(workers[0](widths)) == {1}


def test_a_stopped_borrower_is_waited_for_once(pair):
    borrower, owner = pair()
    borrower(hold_a_loan)
    os.kill(borrower.pid, signal.SIGSTOP)
    assert [owner(serve) for _ in range(3)] == [(1, [1])] * 3
    assert counters(owner)["waits"] == 1


def test_a_dead_borrower_is_not_waited_for(pair):
    borrower, owner = pair()
    borrower(hold_a_loan)
    borrower.process.kill()
    borrower.process.wait()
    owner(serve)
    assert counters(owner)["waits"] == 0


def test_a_hung_borrower_loses_the_core_to_a_busy_owner(pair):
    borrower, owner = pair()
    borrower(hold_a_loan)
    owner(hold)
    wait_for(lambda: thread_masks(borrower.pid) == {"0"})


def test_an_event_loop_does_not_wait(pair):
    async def one():
        async with Kept.worker.request():
            await asyncio.sleep(0.01)

    async def many():
        await asyncio.gather(one(), one(), one())

    borrower, owner = pair()
    borrower(hold_a_loan)
    owner(lambda: asyncio.run(many()))
    assert (counters(owner)["requests"], counters(owner)["waits"]) == (1, 0)


def test_a_request_may_end_on_another_thread(pair):
    borrower, _ = pair()
    borrower(hold_a_loan)
    borrower(lambda: ThreadPoolExecutor(1).submit(let_go).result())
    assert (thread_masks(borrower.pid), borrower(codes)) == ({"0"}, [])


def test_nested_concurrent_and_failing_requests_leave_no_core_taken(pair):
    def work(number):
        with Kept.worker.request():
            serve(0.004)
            return 1 / (number % 3)

    def successes():
        pool = ThreadPoolExecutor(4)
        for _ in range(20):
            pool.submit(work, 1).result()
        return sum(f.exception() is None for f in [pool.submit(work, n) for n in range(90)])

    both = pair()
    for each in both:
        each.send(successes)
    assert [each.receive() for each in both] == [60, 60]
    assert [thread_masks(each.pid) for each in both] == [{"0"}, {"1"}]
    assert [each(codes) for each in both] == [[], []]


@pytest.mark.parametrize("old_one", ["borrower", "owner"])
def test_a_worker_of_the_first_release_lends_and_borrows_safely(python, released, old_one):
    borrower, owner = (
        python(**({"PYTHONPATH": released} if role == old_one else {})).join()
        for role in ("borrower", "owner")
    )
    assert [is_new(each) for each in (borrower, owner)].count(False) == 1
    owner(widths, 4, 0.05)
    borrower(hold_a_loan)
    assert thread_masks(borrower.pid) == {"0-1"}
    owner(hold)
    assert counters(owner)["waits"] == 1
    borrower(let_go)
    assert set(borrower(widths)) == {1}
    assert (thread_masks(borrower.pid), thread_masks(owner.pid)) == ({"0"}, {"1"})
    assert borrower(codes) == owner(codes) == []


def is_new(remote):
    return remote(lambda: hasattr(Kept.worker, "checkpoint"))
