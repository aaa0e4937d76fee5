"""What runs inside a remote Python: its loop, and the steps that many tests take there."""

import os
import pickle
import sys
import time
import traceback

import servepin


class Kept:
    """What a test keeps in the process between two calls, as attributes of this class."""

    worker = None


def answer_calls():
    calls, answers, sys.stdout = sys.stdin.buffer, sys.stdout.buffer, sys.stderr
    while calls.peek(1):
        try:
            function, arguments = pickle.load(calls)
            answer = pickle.dumps((function(*arguments), None))
        except Exception:
            answer = pickle.dumps((None, traceback.format_exc()))
        answers.write(answer)
        answers.flush()


def join(name, options):
    Kept.worker = servepin.join(*name, **options)


def ready():
    Kept.worker.ready()


def leave():
    Kept.worker.leave()


def codes():
    return [finding.code for finding in Kept.worker.findings]


def placement():
    return Kept.worker.placement.as_json()


def serve(seconds=0.0, gain=True):
    """One request, which is as much faster as it is wider. Returns its width and mask."""
    with Kept.worker.request() as turn:
        time.sleep(seconds / turn.threads if gain else seconds)
        return turn.threads, sorted(os.sched_getaffinity(0))


def widths(count=10, seconds=0.02, gain=True):
    """The widths of several requests in a row."""
    return [serve(seconds, gain)[0] for _ in range(count)]


def hold():
    """Open a request, leave it open, and give its width."""
    Kept.turn = Kept.worker.request().__enter__()
    return Kept.turn.threads


def let_go():
    Kept.turn.__exit__(None, None, None)


def hold_a_loan():
    """Serve until a request borrows, and leave that one open."""
    for _ in range(300):
        if hold() > 1:
            return
        time.sleep(0.02)
        let_go()
    raise AssertionError("no request borrowed")


def skip(seconds):
    """Let time pass for the worker's slow rules, and have its thread take one step."""
    from servepin._base import clock

    clock.advance(seconds)
    Kept.worker.start(Kept.worker.settings)


def keep_the_share():
    """Stop the worker from measuring itself, so that neither its share nor its pin changes."""
    Kept.worker._reconciler._measure = lambda *_: None


def always_borrow():
    """Borrow whatever is free, so that a test of the mechanics does not depend on timings."""
    from servepin._lending import policy

    keep_the_share()
    policy._FEWEST_COLLISIONS = policy._MOST_COLLISIONS = policy.SHORTEST_WAIT = 100.0
    timings = Kept.worker.requests.loans._timings
    timings.record = lambda width, _: type(timings).record(timings, width, 0.1 / width)
