"""Runs the workload that $WORKLOAD names, and reads from /proc which threads computed."""

import contextlib
import json
import os
import threading
import time
from pathlib import Path

import numpy
import workloads


def _nanoseconds():
    found = {}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            found[int(task.name)] = int((task / "schedstat").read_text().split()[0])
    return found


@contextlib.contextmanager
def _sampling(latest):
    """Keep `latest` up to date, so that it has the threads that end before the block does."""
    done = threading.Event()

    def sample():
        while not done.wait(0.02):
            latest.update(_nanoseconds())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield
    finally:
        done.set()
        sampler.join()
        latest.update(_nanoseconds())
        latest.pop(sampler.native_id, None)


def load():
    """A function that serves one request."""
    run = getattr(workloads, os.environ["WORKLOAD"])()
    if os.environ.get("WARM_UP"):
        run()

    def serve():
        before, after, until = _nanoseconds(), {}, time.monotonic() + 0.25
        with _sampling(after):
            answer = run()
            while getattr(run, "repeats", True) and time.monotonic() < until:
                run()
        used = [spent - before.get(thread, 0) for thread, spent in after.items()]
        return {
            "pid": os.getpid(),
            "answer": numpy.ravel(answer).tolist(),
            "busy_threads": sum(spent > 0.25 * max(used) for spent in used),
        }

    return serve


if __name__ == "__main__":
    print(json.dumps(load()()))
