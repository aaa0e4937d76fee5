"""Resizing the pools of a program that marks no requests, and so never calls servepin again."""

from __future__ import annotations

import sys
from types import FrameType

from ..._base.pool import Pool
from ..._worker.joining import current_worker
from ..._worker.live import LiveWorker, State


class MainThreadResizer(Pool):
    """Has the main thread size its pools between two bytecodes, where it is outside any runtime.

    Runtimes take a width only from the thread that computes, and a team that is wider than its
    mask is very slow. A program that marks requests never needs this. Nor does one that may
    compile with torch, whose model calls size the pools and whose compiler must not be disturbed.
    """

    def __init__(self) -> None:
        self._applied_generation = -1
        self._is_pending = False

    def maintain(self) -> None:
        worker = _unmarked_worker()
        if worker is None or self._is_pending:
            return
        if worker.requests.pools.generation != self._applied_generation:
            import ctypes

            # The interpreter calls `bool(self)`. Unlike a ctypes callback, that lets an exception
            # from a signal handler out to the program.
            api = ctypes.pythonapi
            if hasattr(api, "Py_AddPendingCall"):
                ctypes.pythonapi.Py_IncRef(ctypes.py_object(self))  # it must outlive the call
                self._is_pending = True
                if api.Py_AddPendingCall(api.PyObject_IsTrue, ctypes.py_object(self)):
                    self._is_pending = False

    def __bool__(self) -> bool:
        self._is_pending = False
        worker = _unmarked_worker()
        if worker is not None and not _is_in_a_runtime(sys._getframe().f_back):
            generation = worker.requests.pools.generation
            worker.checkpoints()
            self._applied_generation = generation
        return False


def _unmarked_worker() -> LiveWorker | None:
    worker = current_worker()
    is_unmarked = isinstance(worker, LiveWorker) and worker.state is State.LOADING
    return worker if is_unmarked and "torch._dynamo" not in sys.modules else None  # type: ignore[return-value]


def _is_in_a_runtime(frame: FrameType | None) -> bool:
    while frame is not None:
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package in ("torch", "servepin", "threadpoolctl", "importlib"):
            return True
        frame = frame.f_back
    return False
