"""Noticing that a process runs a model with a runtime that servepin does not know."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable

from ..._base import clock
from ..._base.interruptions import is_programs_own

# OpenBLAS's threads spin for about a tenth of a second as they start, which must not count.
_ENOUGH_SECONDS = 0.25
_ENOUGH_OF_ALL_CPU_TIME = 0.3
_WINDOW_CPU_SECONDS = 5.0
_CHECK_EVERY_SECONDS = 0.2
_sized_pools: list[Callable[[], bool]] = []


def count_as_heavy(has_started: Callable[[], bool]) -> None:
    """Take a pool's start for proof of a model.

    That is for a pool which is sized before it starts: with one thread, its caller does the work.
    """
    _sized_pools.append(has_started)


class NativeWork:
    """Watches the CPU time of the threads that Python did not start.

    A runtime's thread pool does a large part of its process's work. The native threads of a
    database driver or a gRPC client do a small part, and a plain web application has none.
    """

    def __init__(self) -> None:
        self._next_check = 0.0
        self._start: tuple[float, dict[int, float]] | None = None

    def is_heavy(self) -> bool:
        """Whether such threads have computed much since the first call. Cheap to call often."""
        now = clock.now()
        if now < self._next_check:
            return False
        self._next_check = now + _CHECK_EVERY_SECONDS
        if any(has_started() for has_started in _sized_pools):
            return True
        total, threads = time.process_time(), _native_cpu_seconds()
        start_total, start_threads = self._start or (total, threads)
        used = [seconds - start_threads.get(thread, 0) for thread, seconds in threads.items()]
        if self._start is None or total - start_total > _WINDOW_CPU_SECONDS:
            self._start = (total, threads)
        long_enough = max(used, default=0) >= _ENOUGH_SECONDS
        return long_enough and sum(used) >= _ENOUGH_OF_ALL_CPU_TIME * (total - start_total)


def _native_cpu_seconds() -> dict[int, float]:
    pythons = {os.getpid(), *(thread.native_id for thread in threading.enumerate())}
    try:
        native = set(map(int, os.listdir("/proc/self/task"))) - pythons
        return {thread: time.clock_gettime(_cpu_clock(thread)) for thread in native}
    except OSError as error:  # a thread has just ended, or no descriptor is free
        if is_programs_own(error):
            raise
        return {}


def _cpu_clock(thread: int) -> int:
    """The id that Linux gives the clock of one thread's CPU time."""
    return (~thread << 3) | 6
