"""The two ways to size a pool that serves the whole process: by a call, or by a variable."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Mapping
from typing import Any

from ..._base.options import read_options, thread_cap
from ..._base.pool import Pool
from ..._planner.model import Request
from ..._planner.plan import plan
from ..._system.machine.reader import read_machine
from ..._worker.joining import current_worker
from ..announcement import announced_workers


class ProcessWidePool(Pool):
    """A pool with one thread count for all callers, which a function of `module` sets.

    It follows the worker's share and not each loan, since a new count starts or stops threads.
    The function is wrapped, so that a count from the program becomes a cap.
    """

    def __init__(self, module: Any, setter: str, cap: int | None) -> None:
        self.set_threads: Callable[[Any], None] = getattr(module, setter)
        self._source, self._cap = f"{module.__name__}.{setter}", cap
        self._share = 0

        @functools.wraps(self.set_threads)
        def set_cap(*args: Any, **kwargs: Any) -> None:
            self.set_threads(*args, **kwargs)  # so that the library judges the argument
            (threads,) = (*args, *kwargs.values())
            self._cap = None if threads is None or threads < 0 else max(1, int(threads))
            if self._share:
                self.apply(min(self._share, self._cap or self._share))

        setattr(module, setter, set_cap)

    def resize(self, threads: int) -> None:
        worker = current_worker()
        share = worker.placement.threads if worker else threads
        if share != self._share:
            self.apply(min(share, self._cap or share))
            self._share = share

    def apply(self, threads: int) -> None:
        self.set_threads(threads)

    def caps(self) -> Mapping[str, int]:
        return {self._source: self._cap} if self._cap else {}


def earlier_cap(threads: int) -> int | None:
    """The cap of a library that loaded before servepin, and that now has this many threads."""
    return threads if threads < read_machine().budget else None


def set_thread_variables(*names: str) -> None:
    """Size a pool that reads its variable once, as it starts. A lower count of the user's stays.

    Does nothing while the process has no share, and no way to tell what it will get.
    """
    threads = _expected_threads()
    for name in names if threads else ():
        # Children inherit the variable, and the record lets them tell our count from the user's.
        record = f"SERVEPIN_SET_{name}"
        ours, _, users = os.environ.get(record, "").partition(",")
        if os.environ.get(name, "") != ours:
            users = os.environ.get(name, "")
        count = min(threads, thread_cap({name: users}, name) or threads)
        os.environ.update({name: str(count), record: f"{count},{users}"})


def _expected_threads() -> int:
    if worker := current_worker():
        return worker.fair_threads
    options, _ = read_options({}, os.environ)
    workers = options.workers or announced_workers(sys.argv, os.environ)
    if not workers and not options.cores:
        return 0
    machine = read_machine()
    request = Request(
        "expected",
        machine.limits,
        options=options._replace(workers=workers),
        max_threads=thread_cap(os.environ),
    )
    return plan(machine.topology, [request]).placements[0].threads
