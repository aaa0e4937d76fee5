"""A reentrant lock that a `with` statement releases even if a signal handler raises."""

from __future__ import annotations

import _thread
import sys
import threading
from typing import Any


class _GuardedLock(_thread.RLock):  # type: ignore[misc]
    """Python 3.14 runs signal handlers between a C `__enter__` and the `with` block's body.

    An exception there skips `__exit__`. No handler runs after a Python `__enter__` returns, and
    the inherited `__exit__` is C code, which a handler cannot interrupt.
    """

    def __enter__(self: Any) -> bool:  # type: ignore[override]
        depth = self._recursion_count()
        try:
            return bool(self.acquire())
        except BaseException:
            if self._recursion_count() > depth:
                self.release()
            raise


def create_lock() -> threading.RLock:
    """Return a reentrant lock.

    On Python 3.9 a signal handler's exception can still skip the `__exit__` of any `with`.
    """
    return _GuardedLock() if sys.version_info[:2] == (3, 14) else threading.RLock()
