"""torch's intra-op thread pool, whose width belongs to the calling thread."""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

from ...._base.findings import FindingCode, counted
from ...._base.pool import Pool, Team
from ...._worker.joining import current_worker
from ...native.openmp import PAUSE_SOFT, spins_briefly

COMPILED_WIDTH_FIXED = FindingCode(
    "compiled-width-fixed",
    "`torch.compile` compiles for one thread count, and compiles again if the count changes. So "
    "once a process runs compiled code, servepin keeps torch at the width that the worker's share "
    "had then. AOTInductor fixes the width of its own kernels when the package is built. Such a "
    "worker is pinned and lends its cores, but it borrows none.",
)
COMPILED_TOO_WIDE = FindingCode(
    "compiled-too-wide",
    "The worker compiled its model while it had more cores than it has now, and changing torch's "
    "thread count would make it compile again. Its threads take turns on its cores, which is "
    "slow. Set `workers` to the number of workers, so that the first width is the right one.",
)


class TorchPool(Pool):
    """torch's pool. It takes over `torch.set_num_threads`, so that the program's count is a cap.

    `fixed_width` is set once the process runs compiled code, and no plan changes it after that.
    `has_compiled` is for code that is compiled in a way that servepin did not see coming.
    """

    def __init__(self, torch: Any, caps: dict[str, int], has_compiled: Callable[[], bool]) -> None:
        self._get, self._set = torch.get_num_threads, torch.set_num_threads
        self._caps, self._has_compiled = caps, has_compiled
        self.cap = min(caps.values(), default=None)
        self.fixed_width: int | None = None
        self.may_borrow = True
        self._last: int = self._get()
        self._offered = self._last

        @functools.wraps(self._set)
        def set_num_threads(threads: int) -> None:
            self._set(threads)  # so that torch judges the argument
            self.cap = int(threads)
            self._caps = {"torch.set_num_threads": self.cap}
            self.resize(self._offered)

        torch.set_num_threads = set_num_threads

    def width_for(self, threads: int) -> int:
        """The width to set when the worker offers that many threads."""
        if self.fixed_width is None and self._has_compiled():
            self.fixed_width = self._last
        width = self.fixed_width or threads
        self._last = min(width, self.cap or width)
        return self._last

    def resize(self, threads: int) -> None:
        self._offered = threads
        self._get()  # a thread's first use of torch would otherwise undo what is set here
        self._set(self.width_for(threads))

    def can_run(self, threads: int) -> bool:
        return self.may_borrow and self.fixed_width is None and not self._has_compiled()

    def caps(self) -> dict[str, int]:
        return {**self._caps, "torch.compile": self.fixed_width} if self.fixed_width else self._caps

    def maintain(self) -> None:
        worker = current_worker()
        if worker is None or self.fixed_width is None:
            return
        width = min(self.fixed_width, self.cap or self.fixed_width)
        message = f"torch has compiled code for {counted(width, 'thread')}, so that count stays."
        worker.report(COMPILED_WIDTH_FIXED.note(message, "Nothing."))
        if width > worker.fair_threads:
            message += f" This worker's share is now {counted(worker.fair_threads, 'thread')}."
            fix = "Set SERVEPIN_WORKERS to the number of workers, and start them again."
            worker.report(COMPILED_TOO_WIDE.warning(message, fix))


class TorchTeam(Team):
    """The same pool during a loan, resized through GNU OpenMP and MKL in about a microsecond.

    `torch.set_num_threads` also empties oneDNN's cache and restarts a second pool's threads.
    """

    def __init__(self, pool: TorchPool, library: Any) -> None:
        self._pool = pool
        self._set_openmp, self._pause = library.omp_set_num_threads, library.omp_pause_resource_all
        self._set_mkl = getattr(library, "MKL_Set_Num_Threads_Local", None)  # not on Arm
        self._spins_for_long = not spins_briefly(os.environ)

    def resize(self, threads: int) -> None:
        width = self._pool.width_for(threads)
        self._set_openmp(width)
        if self._set_mkl is not None:
            self._set_mkl(width)

    def can_run(self, threads: int) -> bool:
        return self._pool.can_run(threads) and threads <= (self._pool.cap or threads)

    def rest(self) -> None:
        if self._spins_for_long:
            self.end_helpers()

    def end_helpers(self) -> None:
        self._pause(PAUSE_SOFT)


def find_team(torch: Any, pool: TorchPool) -> TorchTeam | None:
    """The quick way to resize, or None if this torch does not run on GNU OpenMP."""
    path = os.path.join(os.path.dirname(torch.__file__), "lib", "libtorch_cpu.so")
    if not os.path.exists(path):
        return None
    library = ctypes.PyDLL(path)  # keeps the GIL, which could be slow to come back
    needed = ("omp_set_num_threads", "omp_pause_resource_all", "GOMP_parallel")
    # Intel's and LLVM's libraries offer GNU's names too, but treat their threads differently.
    if not all(hasattr(library, name) for name in needed) or hasattr(library, "kmp_get_blocktime"):
        return None
    threads = torch.get_num_threads()
    try:
        library.omp_set_num_threads(threads + 1)
        is_in_use = torch.get_num_threads() == threads + 1  # not so if another one is preloaded
    finally:
        library.omp_set_num_threads(threads)
    return TorchTeam(pool, library) if is_in_use else None
