"""The OpenMP and BLAS libraries that the process has loaded, through threadpoolctl."""

from __future__ import annotations

import functools
import os
import re
from collections.abc import Callable
from typing import Any

from ..._base.options import thread_cap
from ..._base.pool import Pool
from ..._worker.forks import on_fork
from .openmp import PAUSE_SOFT, spins_briefly

_LIBRARY = re.compile(rb"/lib[^/\n]*?(?:blas|blis|mkl_rt|[gi]?omp)[^/\n]*")
_VARIABLES = {"openblas": "OPENBLAS_NUM_THREADS", "mkl": "MKL_NUM_THREADS"}


class NativePools(Pool):
    """All the loaded OpenMP and BLAS libraries, sized as one pool."""

    def __init__(self) -> None:
        self._seen: set[bytes] = set()
        self._libraries: dict[str, tuple[Callable[[int], Any], int | None]] = {}
        self._caps: dict[str, int] = {}
        self._pauses: list[Callable[[int], Any]] = []
        self._long_spinners: list[Callable[[int], Any]] = []

    def discover(self, default: int) -> bool:
        """Look for new libraries, and say whether there were any.

        A library already below `default` threads was limited by the user: that stays its cap.
        """
        with open("/proc/self/maps", "rb") as maps:
            names = set(_LIBRARY.findall(maps.read()))
        if names <= self._seen:
            return False
        import threadpoolctl  # slow to import, so only where there is something to size

        for library in threadpoolctl.ThreadpoolController().lib_controllers:
            if library.filepath not in self._libraries:
                self._adopt(library, default)
        self._seen |= names
        return True

    def _adopt(self, library: Any, default: int) -> None:
        variable = _VARIABLES.get(library.internal_api)
        cap = thread_cap(os.environ, variable) if variable else None
        if variable and cap:
            self._caps = {**self._caps, variable: cap}
        if 0 < (library.num_threads or 0) < min(default, cap or default):
            cap = library.num_threads
            if cap != thread_cap(os.environ):
                self._caps = {**self._caps, f"the program's count for {library.prefix}": cap}
        # From 3.7, threadpoolctl lets only the first thread that asks resize OpenBLAS.
        resize = getattr(library, "_real_set_num_threads", library.set_num_threads)
        self._libraries = {**self._libraries, library.filepath: (resize, cap)}
        if library.user_api == "openmp" and hasattr(library.dynlib, "omp_pause_resource_all"):
            self._pauses.append(library.dynlib.omp_pause_resource_all)
            if library.prefix != "libgomp" or not spins_briefly(os.environ):
                self._long_spinners.append(self._pauses[-1])

    def resize(self, threads: int) -> None:
        for resize, cap in self._libraries.values():
            resize(min(threads, cap or threads))

    def rest(self) -> None:
        """End only the teams that would spin for long, since starting a thread can be slow."""
        for pause in self._long_spinners:
            pause(PAUSE_SOFT)

    def caps(self) -> dict[str, int]:
        return self._caps

    def end_teams(self) -> None:
        """End the calling thread's OpenMP teams. The next parallel region starts new ones."""
        for pause in self._pauses:
            pause(PAUSE_SOFT)


@functools.cache
def native_pools() -> NativePools:
    """The worker's pool of native libraries."""
    end_openmp_teams_before_forks()
    return NativePools()


@functools.cache
def end_openmp_teams_before_forks() -> None:
    """A child that inherits GNU OpenMP's team without its threads hangs, so end the team first.

    Loading a model can start a team before the process has joined, so this needs no worker.
    """
    libraries = NativePools()

    def end_teams() -> None:
        libraries.discover(default=0)
        libraries.end_teams()

    on_fork(before=end_teams)
