"""Signal handlers that raise, or that call servepin, at every point of a request."""

import contextlib
import ctypes
import inspect
import itertools
import os
import signal
import sys
import threading
import time

import pytest

import servepin
from harness.processes import report, thread_masks, wait_for
from tests.support.steps import Kept, always_borrow, codes, hold_a_loan, ready, serve, widths

PACKAGE = os.path.dirname(servepin.__file__)


def request_with_a_signal(at, checkpoints):
    """One request, with a signal at one of the points where Python runs handlers.

    Those are the start of a function and the return from a built-in one. Says whether the request
    had that many points.
    """
    points = itertools.count()

    def profile(frame, event, _):
        ours = frame.f_code.co_filename.startswith(PACKAGE)
        # Closing a generator also counts as a call, and runs no handler.
        starts = event == "call" and not frame.f_code.co_flags & inspect.CO_GENERATOR
        if (starts or event == "c_return") and ours and next(points) == at:
            signal.raise_signal(signal.SIGALRM)

    sys.setprofile(profile)
    try:
        with Kept.worker.request():
            for _ in range(2 if checkpoints else 0):
                time.sleep(0.004 / Kept.worker.checkpoint())
    finally:
        sys.setprofile(None)
    return next(points) > at


def with_checkpoints():
    with Kept.worker.request():
        for _ in range(3):
            time.sleep(0.008 / (width := Kept.worker.checkpoint()))
    return width


@pytest.fixture(params=[False, True], ids=["whole requests", "checkpoints"])
def borrower(request, python):
    owner, remote = python().join(), python().join()
    owner(ready)
    width = with_checkpoints if request.param else lambda: serve(0.02)[0]
    remote(always_borrow)
    wait_for(lambda: remote(width) == 2)
    yield remote, request.param
    wait_for(lambda: thread_masks(remote.pid) == {"1"})
    wait_for(lambda: not remote(lambda: Kept.worker.requests.has_requests))
    assert owner(serve)[1] == [0]
    assert [worker["lending"]["waits"] for worker in report("status")[1]["workers"]] == [0, 0]
    assert remote(codes) == []
    wait_for(lambda: remote(width) == 2)


@pytest.mark.slow
@pytest.mark.parametrize("kind", [TimeoutError, SystemExit])
def test_a_handlers_exception_reaches_the_program_and_the_books_stay_right(borrower, kind):
    def interrupt_everywhere(checkpoints):
        def handler(*_):
            raise kind("mine")

        signal.signal(signal.SIGALRM, handler)
        swallowed = []
        for at in range(10_000):
            try:
                if not request_with_a_signal(at, checkpoints):
                    return at, swallowed
                swallowed.append(at)
            except kind:
                pass
        return None

    remote, checkpoints = borrower
    points, swallowed = remote(interrupt_everywhere, checkpoints)
    assert (points > 100, swallowed) == (True, [])


@pytest.mark.parametrize("is_async", [False, True], ids=["with", "async with"])
@pytest.mark.parametrize("method_name", ["request", "busy", "waiting"])
def test_block_closes_if_exit_is_skipped_and_exception_is_retained(python, method_name, is_async):
    def interrupt_exit():
        def raise_on_call(frame, event, _):
            if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
                raise TimeoutError("deadline")

        async def run_block():
            if is_async:
                async with getattr(Kept.worker, method_name)():
                    sys.setprofile(raise_on_call)
            else:
                with getattr(Kept.worker, method_name)():
                    sys.setprofile(raise_on_call)

        if method_name == "waiting":
            Kept.turn = Kept.worker.request().__enter__()
        with pytest.raises(TimeoutError, match="deadline") as Kept.exception_info:
            run_block().send(None)

    remote = python().join()
    remote(ready)
    remote(interrupt_exit)
    expected_threads = 2 if method_name == "waiting" else 0
    wait_for(lambda: remote(lambda: Kept.worker.requests.loans.owner.width) == expected_threads)


def test_block_stays_open_without_with_statement(python):
    def count_open_requests():
        requests = Kept.worker.requests
        with contextlib.ExitStack() as stack:
            stack.enter_context(Kept.worker.request())
            request = Kept.worker.request()
            assert callable(request.__exit__)
            request.__enter__()
            assert callable(request.__exit__)
            requests.maintain()
            counts = [len(requests._open)]
            request.__exit__(None, None, None)
            counts.append(len(requests._open))
        return [*counts, len(requests._open)]

    assert python().join()(count_open_requests) == [2, 1, 0]


@pytest.mark.slow
def test_a_handler_may_serve_and_join_at_any_point(borrower):
    def call_everywhere(checkpoints):
        def handler(*_):
            with Kept.worker.request():
                Kept.worker.checkpoint()
            servepin.join().ready()

        signal.signal(signal.SIGALRM, handler)
        return sum(request_with_a_signal(at, checkpoints) for at in range(200))

    remote, checkpoints = borrower
    assert remote(call_everywhere, checkpoints) > 40


def test_a_handler_may_leave_at_any_point(python, ledger):
    def leave_everywhere():
        signal.signal(signal.SIGALRM, lambda *_: Kept.worker.leave())
        for at in range(0, 10_000, 3):
            Kept.worker = servepin.join()
            serve()
            if not request_with_a_signal(at, checkpoints=False):
                Kept.worker.leave()
                return at, codes()
            Kept.worker._thread.wait_until_ended()  # a handler's `leave` does not wait for it
        return None

    points, found = python()(leave_everywhere)
    assert (points > 20, found) == (True, [])
    wait_for(lambda: not list(ledger.glob("*.worker")))


def test_a_deadline_ends_the_wait_for_lent_cores(python):
    def serve_with_a_deadline():
        def deadline(*_):
            raise TimeoutError("my deadline")

        signal.signal(signal.SIGALRM, deadline)
        signal.setitimer(signal.ITIMER_REAL, 0.005)
        try:
            return serve(30)
        except TimeoutError as error:
            return str(error)

    owner, remote = python().join(), python().join()
    owner(widths, 4, 0.05)
    remote(hold_a_loan)
    assert (owner(serve_with_a_deadline), owner(codes)) == ("my deadline", [])


def test_an_exit_during_a_resize_between_bytecodes_is_an_exit(python):
    def compute_unmarked():
        class Interrupted(servepin.pools.Pool):
            def resize(self, threads):
                if threads == 1:
                    signal.raise_signal(signal.SIGTERM)

        signal.signal(signal.SIGTERM, lambda *_: sys.exit(7))
        Kept.worker.attach(Interrupted())
        while True:
            time.sleep(0.01)

    remote = python().join()
    remote.send(compute_unmarked)
    python().join()
    assert remote.process.wait(20) == 7


def test_an_exception_from_a_timeout_thread_reaches_the_program(python):
    def resize_until_stopped():
        class Deadline(Exception):
            pass

        class Slow(servepin.pools.Pool):
            def resize(self, threads):
                thread = ctypes.c_ulong(threading.get_ident())
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, ctypes.py_object(Deadline))
                time.sleep(0.01)

        try:
            Kept.worker.attach(Slow())
        except Deadline:
            return True

    assert python().join()(resize_until_stopped)
