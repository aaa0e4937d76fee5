"""Letting a forked child exit, although it has a runtime's objects and none of their threads."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from typing import Any

# No WeakSet, whose callback could swallow the exception of a signal handler that runs inside it.
_with_threads: list[weakref.ref[Any]] = []


def _living() -> list[Any]:
    return [native for reference in _with_threads if (native := reference()) is not None]


def keep_after_fork(native: object) -> None:
    """Never free this object in a forked child, where its destructor would wait for ever."""
    _with_threads[:] = map(weakref.ref, [*(o for o in _living() if o is not native), native])


def abandon_inherited() -> None:
    """Call in the child. Does nothing unless the parent had a model loaded through servepin."""
    inherited = _living()
    if not inherited:
        return
    for native in inherited:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(native))
    # OpenVINO's executors and ONNX Runtime's telemetry join their threads in C exit handlers. The
    # handler registered last runs first, after Python has finished: flush, and skip the parent's.
    libc = ctypes.CDLL(None)
    with contextlib.suppress(AttributeError):  # only glibc has on_exit
        libc.on_exit(libc._exit, None)
        libc["__cxa_atexit"](libc.fflush, None, None)
