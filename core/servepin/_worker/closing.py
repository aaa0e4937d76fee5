"""Keeps `os.closerange` from closing a file that one of servepin's threads is using.

The program's next file would get that number, and the thread would then read and close it.
Files that servepin keeps open for long are safe without this: see `GuardedFile`.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager

GetLock = Callable[[], AbstractContextManager[object]]

_plain_closerange = os.closerange
_locks: list[GetLock] = []


def hold_during_closerange(get_lock: GetLock) -> None:
    """Have `os.closerange` take a lock that a thread holds while it uses files. Newest first."""
    global _plain_closerange
    if not _locks:
        _plain_closerange, os.closerange = os.closerange, closerange
    if get_lock not in _locks:
        _locks.insert(0, get_lock)


def closerange(low: int, high: int, /) -> None:
    """`os.closerange`, at a moment when servepin's threads are using no file."""
    _close_holding(_locks, low, high)


def _close_holding(locks: Sequence[GetLock], low: int, high: int) -> None:
    # Only `with` takes a lock so that a signal handler's exception cannot leave it taken.
    if locks:
        with locks[0]():
            _close_holding(locks[1:], low, high)
    else:
        _plain_closerange(low, high)
