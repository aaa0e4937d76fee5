"""Numba's pool for `parallel=True`, whose width belongs to the calling thread."""

from __future__ import annotations

import functools
import os
import threading
from typing import TYPE_CHECKING, Any

from ..._base.pool import Pool
from ..._system.machine.reader import read_machine
from ..._worker.joining import current_worker
from ..base import Runtime
from ..common.lost_pools import warn_after_fork
from ..common.patching import patch_on_import, relying_on

if TYPE_CHECKING:
    from ..._worker.base import Worker

_TITLE, _VARIABLE = "Numba", "NUMBA_NUM_THREADS"
_PARALLEL = "numba.np.ufunc.parallel"


class Numba(Runtime):
    module = "numba"
    title = _TITLE
    kind = "side-pool"
    mapped_files = ("/numba/np/ufunc/omppool", "/numba/np/ufunc/tbbpool", "/ufunc/workqueue")
    thread_variables = (_VARIABLE,)

    def before_import(self) -> None:
        """Numba takes the CPUs of this moment as its limit, and raises if it is asked for more."""
        if current_worker() and _VARIABLE not in os.environ:
            os.environ[_VARIABLE] = str(len(read_machine().limits.cpus))

    def size(self, module: Any, worker: Worker) -> None:
        _watch_forks(module)
        patch_on_import(_TITLE, _PARALLEL, functools.partial(_attach_once_started, worker))

    def mark_requests(self, module: Any) -> None:
        _watch_forks(module)


@functools.cache
def _watch_forks(numba: Any) -> None:
    def uses_openmp() -> bool:
        try:
            return bool(numba.threading_layer() == "omp")
        except ValueError:  # it has not started
            return False

    warn_after_fork("Numba's parallel code", "Numba will end it", uses_openmp)


def _attach_once_started(worker: Worker, parallel: Any) -> None:
    """Numba's public functions would start the pool, which makes every later fork unsafe."""
    if parallel._is_initialized:
        worker.attach(_NumbaPool(parallel))
        return
    plain = parallel._load_threading_functions

    @functools.wraps(plain)
    def load_threading_functions(*args: Any, **kwargs: Any) -> None:
        plain(*args, **kwargs)
        with relying_on(_TITLE, _PARALLEL):
            worker.attach(_NumbaPool(parallel))

    parallel._load_threading_functions = load_threading_functions


class _Counts(threading.local):
    ours: int | None = None
    cap: int | None = None


class _NumbaPool(Pool):
    def __init__(self, parallel: Any) -> None:
        self._get, self._set = parallel._get_num_threads, parallel._set_num_threads
        self._limit: int = parallel.NUM_THREADS
        self._counts = _Counts()

    def resize(self, threads: int) -> None:
        counts, now = self._counts, self._get()
        if now != (counts.ours or self._limit):  # the program has called set_num_threads
            counts.cap = now
        counts.ours = min(threads, counts.cap or self._limit)
        self._set(counts.ours)
