"""The pool that keeps a worker's loaded models on its plan, and the thread that rebuilds them."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import threading
import weakref
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, Protocol

from ..._base.interruptions import is_programs_own
from ..._base.locks import create_lock
from ..._base.pool import Pool
from ..._worker.closing import hold_during_closerange
from ..._worker.forks import on_fork
from .inherited import abandon_inherited

if TYPE_CHECKING:
    from ..._worker.base import Worker

_rebuilders: dict[Worker, Rebuilder] = {}
_lock = create_lock()


class Model(Protocol):
    """What the rebuilder needs of a model. `model.RebuiltModel` explains each part."""

    worker: Worker
    forked: bool

    def can_run(self, threads: int) -> bool: ...
    def helper_threads(self, threads: int) -> Collection[int]: ...
    def caps(self) -> Mapping[str, int]: ...
    def is_due(self) -> bool: ...
    def take_step(self) -> None: ...
    def lose_threads(self) -> None: ...


def one_build_at_a_time() -> threading.RLock:
    """The lock that is held during each load of a model in this process.

    A fork waits for it, since the child could not finish the build, and so does `os.closerange`.
    Its holder waits for other processes only within the bound of the weights cache.
    """
    return _lock


class Rebuilder(Pool):
    """One for each worker. Its thread lives only while there is something to build.

    Rebuilding never happens on a thread of the program's, where it would have to tell its own
    failures from the exceptions of the program's signal handlers.
    """

    def __init__(self) -> None:
        self._models: list[weakref.ref[Model]] = []  # replaced whole: any thread may read
        self._releases_due = 0
        self._thread: threading.Thread | None = None

    @classmethod
    def of(cls, worker: Worker) -> Rebuilder:
        with _lock:
            if worker not in _rebuilders:
                _watch_forks()
                if worker.active:
                    hold_during_closerange(one_build_at_a_time)
                rebuilder = cls()
                worker.attach(rebuilder)
                _rebuilders[worker] = rebuilder
            return _rebuilders[worker]

    def add(self, model: Model) -> None:
        with _lock:
            self._models = [*map(weakref.ref, self._living()), weakref.ref(model)]

    def _living(self) -> list[Model]:
        return [model for reference in self._models if (model := reference()) is not None]

    def can_run(self, threads: int) -> bool:
        able = [model.can_run(threads) for model in self._living()]
        return any(able) or not able

    def helper_threads(self, threads: int) -> Collection[int] | None:
        helpers = [tid for model in self._living() for tid in model.helper_threads(threads)]
        return helpers or None

    def caps(self) -> Mapping[str, int]:
        return {source: cap for model in self._living() for source, cap in model.caps().items()}

    def release_memory_soon(self) -> None:
        """glibc keeps a freed build's weights until asked. Ask twice: a run may still hold one."""
        self._releases_due = 2

    def maintain(self) -> None:
        if self._releases_due:
            self._releases_due -= 1
            with contextlib.suppress(AttributeError):  # only glibc has it
                ctypes.CDLL(None).malloc_trim(0)
        if self._thread is None or not self._thread.is_alive():
            due = [model for model in self._living() if not model.forked and model.is_due()]
            if due and threading.main_thread().is_alive():
                self._thread = _start_thread(lambda: _catch_up(due))

    def rebuild_and_wait(self, model: Model) -> None:
        """Take one step for that model, if one is due."""
        done = threading.Event()  # unlike Thread.join, its wait is safe to interrupt

        def build() -> None:
            try:
                _take_step(model)
            finally:
                done.set()

        if model.is_due() and _start_thread(build):
            done.wait()


def _start_thread(build: Callable[[], None]) -> threading.Thread | None:
    # No daemon: an interpreter that exits in the middle of a native call aborts.
    thread = threading.Thread(target=build, name="servepin-build", daemon=False)
    try:
        thread.start()
    except RuntimeError as error:  # no thread can be started just now
        if is_programs_own(error):
            raise
        return None
    return thread


def _catch_up(models: list[Model]) -> None:
    for model in models:
        while threading.main_thread().is_alive() and _take_step(model):
            pass


def _take_step(model: Model) -> bool:
    with _lock:
        due = model.is_due()
        if due:
            with model.worker.busy():  # a neighbour would gain nothing from borrowing this core
                model.take_step()
        return due


@functools.cache
def _watch_forks() -> None:
    """Only once there is a model, so that importing servepin changes no fork."""
    on_fork(before=lambda: _lock.acquire(), in_parent=lambda: _lock.release(), in_child=_in_child)


def _in_child() -> None:
    global _lock
    _lock = create_lock()
    abandon_inherited()
    for rebuilder in _rebuilders.values():
        rebuilder._thread = None
        for model in rebuilder._living():
            model.lose_threads()
