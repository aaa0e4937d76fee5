"""servepin's own thread, and asking it to run now."""

from __future__ import annotations

import sys
import threading
from collections import deque
from collections.abc import Callable

from ..._base.interruptions import is_programs_own

PERIOD_SECONDS = 0.5


class BackgroundThread:
    """Calls `step(full)` twice a second and when asked, until it returns false.

    Signal handlers never run on this thread, so they cannot interrupt a step. Callers take no
    lock here, so a handler may call `run` while the code that it interrupted is waiting in `run`.
    """

    def __init__(self, step: Callable[[bool], bool]) -> None:
        self._step = step
        self._running, self._wake = threading.Lock(), threading.Lock()
        self._wake.acquire()
        self._asked: deque[tuple[bool, threading.Lock]] = deque()
        self._thread: threading.Thread | None = None

    def run(self, *, full: bool, wait: float) -> None:
        """Ask for a step, starting the thread if needed, and wait at most `wait` seconds for it."""
        done = threading.Lock()
        done.acquire()
        self._asked.append((full, done))
        if self._running.locked():
            self._wake_up()
        else:
            self._start()
        if wait and threading.current_thread() is not self._thread and not sys.is_finalizing():
            done.acquire(timeout=wait)

    def wait_until_ended(self) -> None:
        """After a last step, wait briefly for the thread's end, so that a fork sees no thread."""
        thread = self._thread
        if thread not in (None, threading.current_thread()) and thread and thread.is_alive():
            thread.join(0.1)

    def _wake_up(self) -> None:
        try:
            self._wake.release()
        except RuntimeError as error:  # it has been woken already
            if is_programs_own(error):
                raise

    def _start(self) -> None:
        try:
            threading.Thread(target=self._loop, name="servepin", daemon=True).start()
        except RuntimeError as error:  # no thread is to be had, so the caller does the step
            if is_programs_own(error):
                raise
            if self._running.acquire(blocking=False):
                try:
                    self._answer()
                finally:
                    self._running.release()

    def _loop(self) -> None:
        # The outer loop catches a caller that asked just as the inner one was ending.
        while self._asked and self._running.acquire(blocking=False):
            try:
                self._thread = threading.current_thread()
                while self._answer():
                    if not self._asked:
                        self._wake.acquire(timeout=PERIOD_SECONDS)
            finally:
                self._running.release()
        self._wake_up()  # in case another thread holds `_running`, and has not seen the request

    def _answer(self) -> bool:
        self._wake.acquire(blocking=False)
        asked = [self._asked.popleft() for _ in range(len(self._asked))]
        try:
            return self._step(any(full for full, _ in asked))
        finally:
            for _, done in asked:
                done.release()
