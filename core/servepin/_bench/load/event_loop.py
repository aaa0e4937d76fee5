"""An event loop that wakes on time, and knows how long it had nothing to do."""

from __future__ import annotations

import asyncio
import gc
import select
import selectors
import time
from collections.abc import Coroutine
from typing import Any, TypeVar

Result = TypeVar("Result")


class PreciseSelector(selectors.DefaultSelector):
    """epoll rounds each timeout up to a millisecond, which would be added to every latency.

    select() wakes within microseconds but takes few descriptors, so it waits on epoll's own.
    """

    idle_seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        ready = super().select(0)
        if ready or (timeout is not None and timeout <= 0):
            return ready
        began = time.perf_counter()
        select.select([self.fileno()], [], [], timeout)
        self.idle_seconds += time.perf_counter() - began
        return super().select(0)


def run(work: Coroutine[Any, Any, Result], selector: PreciseSelector | None = None) -> Result:
    """As `asyncio.run`, which takes no selector before Python 3.12."""
    loop = asyncio.SelectorEventLoop(selector or PreciseSelector())
    gc.freeze()  # a full collection of all that is imported would stall requests for tens of ms
    try:
        return loop.run_until_complete(work)
    finally:
        gc.unfreeze()
        # After Ctrl-C, tasks are left half done, and asyncio would log a traceback for each.
        loop.set_exception_handler(lambda _loop, _context: None)
        if unfinished := asyncio.all_tasks(loop):
            for task in unfinished:
                task.cancel()
            loop.run_until_complete(asyncio.wait(unfinished, timeout=2))
        loop.close()
