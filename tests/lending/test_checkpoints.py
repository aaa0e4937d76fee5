"""Loans that begin and end inside a request: in a user's loop, and between torch's operators."""

import importlib
import math
import os
import time

import pytest

from harness.processes import report, thread_masks, wait_for
from tests.support.steps import Kept, always_borrow, codes, hold, keep_the_share, let_go, ready

WIDE, NARROW = [2] * 8, [1] * 8


def torch_step(name, *arguments):
    return getattr(importlib.import_module("tests.lending.torch_steps"), name)(*arguments)


def own_loop():
    with Kept.worker.request():
        for _ in range(3):
            time.sleep(0.008 / (width := Kept.worker.checkpoint()))
    return width


def checkpoint():
    time.sleep(0.01)
    return Kept.worker.checkpoint(), sorted(os.sched_getaffinity(0))


def test_a_users_own_loop_widens_and_narrows_within_one_request(python):
    borrower, owner = python().join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    wait_for(lambda: borrower(own_loop) == 2)
    assert borrower(hold) == 1
    assert borrower(checkpoint) == (2, [0, 1])
    owner(hold)
    assert borrower(checkpoint) == (1, [0])
    owner(let_go)
    assert borrower(checkpoint) == (2, [0, 1])
    borrower(let_go)
    assert thread_masks(borrower.pid) == {"0"}


def looks_again():
    """Whether a request that has passed one checkpoint will look at its neighbours at another."""
    with Kept.worker.request():
        Kept.worker.checkpoint()
        return Kept.worker.checkpoints().next_look < math.inf


def test_a_saturated_worker_looks_only_once_until_it_finds_something_to_borrow(python):
    borrower, owner = python().join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    wait_for(lambda: borrower(own_loop) == 2)
    owner(hold)
    assert borrower(looks_again)
    assert [borrower(own_loop) for _ in range(6)] == [1] * 6
    assert not borrower(looks_again)
    owner(let_go)
    wait_for(lambda: borrower(own_loop) == 2)
    assert borrower(looks_again)


def test_a_worker_whose_neighbour_is_busy_only_as_requests_start_does_not_stay_saturated(python):
    borrower, owner = python().join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    wait_for(lambda: borrower(own_loop) == 2)
    owner(hold)
    assert [borrower(own_loop) for _ in range(7)] == [1] * 7
    widths = []
    for _ in range(2):
        borrower(hold)
        assert borrower(checkpoint) == (1, [0])
        owner(let_go)
        widths.append(borrower(checkpoint)[0])
        borrower(let_go)
        owner(hold)
    assert widths == [1, 2]


def span_after(step_seconds):
    for seconds in step_seconds:
        with Kept.worker.request():
            Kept.worker.checkpoint()
            time.sleep(seconds)
            Kept.worker.checkpoint()
    return Kept.worker.requests.loans._span


def test_the_long_steps_of_a_models_first_calls_are_forgotten_at_once(python):
    borrower, owner = python().join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    borrower(ready)
    wait_for(lambda: borrower(has_neighbours))
    assert borrower(span_after, [0.8, 0.01, 0.01]) < 0.2


def has_neighbours():
    return Kept.worker.requests.loans._borrower is not None


def test_a_long_request_follows_a_new_plan_at_its_next_checkpoint(python):
    remote = python().join()
    assert remote(hold) == 2
    python().join()
    wait_for(lambda: remote(checkpoint) == (1, [0]))


def with_a_stop(borrower, fifo, meanwhile):
    """The widths of a request during whose third layer `meanwhile` happens."""
    borrower.send(torch_step, "infer_with_a_stop", 3, fifo)
    with open(fifo, "w"):
        meanwhile()
    return borrower.receive()


@pytest.mark.slow
@pytest.mark.parametrize(
    "kinds",
    [
        ("eager", "exported", "pt2"),
        pytest.param(("frozen", "scripted"), marks=pytest.mark.torchscript),
    ],
    ids="-".join,
)
def test_torch_models_borrow_between_operators(python, tmp_path, kinds):
    os.mkfifo(fifo := tmp_path / "fifo", 0o666)
    borrower, owner = python().join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    for kind in kinds:
        borrower(torch_step, "load", kind)
        wait_for(lambda: borrower(torch_step, "infer") == WIDE, 60, kind)
        assert with_a_stop(borrower, fifo, lambda: owner(hold)) == WIDE[:3] + NARROW[3:], kind
        assert borrower(torch_step, "infer") == NARROW
        assert with_a_stop(borrower, fifo, lambda: owner(let_go)) == NARROW[:3] + WIDE[3:], kind
        assert borrower(torch_step, "infer_with_a_deadline") == "my deadline"
        wait_for(lambda: borrower(torch_step, "infer") == WIDE, 60, kind)
        if kind != "frozen":
            assert borrower(torch_step, "copies_are_as_without_servepin", kind), kind
        if kind == "scripted":
            assert borrower(torch_step, "call_with_keywords") == (True, True)
    assert borrower(codes) == []

    # The one helper thread waits on the owner's core, and comes back when loans stop.
    borrower(torch_step, "infer")
    helpers, masks = borrower(torch_step, "native_threads"), []
    with_a_stop(borrower, fifo, lambda: masks.extend(thread_masks(borrower.pid)))
    assert (sorted(masks), borrower(torch_step, "native_threads")) == (["0", "1"], helpers)
    assert [worker["drifted"] for worker in report("status")[1]["workers"]] == [False, False]
    wait_for(lambda: thread_masks(borrower.pid) == {"0"})


@pytest.mark.slow
@pytest.mark.torchscript
def test_torchscript_borrows_for_whole_calls_without_private_api(python, tmp_path):
    os.mkfifo(fifo := tmp_path / "fifo", 0o666)
    borrower, owner = python().join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    borrower(torch_step, "break_graph_copies")
    borrower(torch_step, "load", "scripted")
    wait_for(lambda: borrower(torch_step, "infer") == WIDE)
    assert with_a_stop(borrower, fifo, lambda: None) == WIDE
    assert borrower(codes) == ["interface-changed"]


@pytest.mark.slow
def test_a_helper_that_would_spin_for_long_ends_with_the_loan(python, tmp_path):
    borrower, owner = python(GOMP_SPINCOUNT="infinite").join(), python().join()
    owner(ready)
    owner(keep_the_share)
    borrower(always_borrow)
    borrower(torch_step, "load", "eager")
    before = borrower(torch_step, "native_threads")
    wait_for(lambda: borrower(torch_step, "infer") == WIDE, 60)
    wait_for(lambda: borrower(torch_step, "native_threads") == before)
    assert borrower(lambda: os.environ["GOMP_SPINCOUNT"]) == "infinite"
