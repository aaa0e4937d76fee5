"""OpenCV's thread pool."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..._base.options import thread_cap
from ..._worker.forks import on_fork
from ..base import Runtime
from ..common.side_pools import ProcessWidePool, earlier_cap

if TYPE_CHECKING:
    from ..._worker.base import Worker

_VARIABLE = "OPENCV_FOR_THREADS_NUM"
_FORKED_WITHOUT_EXEC = 0x40  # among the flags in /proc/PID/stat


class OpenCV(Runtime):
    module = "cv2"
    title = "OpenCV"
    kind = "side-pool"
    mapped_files = ("/cv2/", "libopencv_core")
    thread_variables = (_VARIABLE,)

    def __init__(self) -> None:
        self._pool: _OpenCVPool | None = None
        self._saw_import = False

    def before_import(self) -> None:
        self._saw_import = True

    def size(self, module: Any, worker: Worker) -> None:
        worker.attach(self._pool_of(module))

    def mark_requests(self, module: Any) -> None:
        self._pool_of(module)  # to see the program's own count, and its forks

    def _pool_of(self, cv2: Any) -> _OpenCVPool:
        if self._pool is None:
            if self._saw_import:
                self._pool = _OpenCVPool(cv2, thread_cap(os.environ, _VARIABLE), inherited=False)
            else:
                self._pool = _OpenCVPool(cv2, earlier_cap(cv2.getNumThreads()), _was_forked())
        return self._pool


class _OpenCVPool(ProcessWidePool):
    """OpenCV waits for its threads to end when its count falls, and a forked child has none.

    So they are stopped before each fork. If the pool may be `inherited` from a fork that servepin
    did not see, the only safe change is to switch it off.
    """

    def __init__(self, cv2: Any, cap: int | None, inherited: bool) -> None:
        super().__init__(cv2, "setNumThreads", cap)
        self._get_threads, self._inherited = cv2.getNumThreads, inherited
        self._before_fork = 1
        if not inherited:
            on_fork(before=self._stop, in_parent=self._restart, in_child=self._restart)

    def apply(self, threads: int) -> None:
        too_wide = self._inherited and threads != self._get_threads()
        # 0 runs on the caller's thread, as 1 does, and leaves the pool's threads alone.
        self.set_threads(0 if threads == 1 or too_wide else threads)

    def _stop(self) -> None:
        self._before_fork = self._get_threads()
        self.set_threads(1)

    def _restart(self) -> None:
        self.apply(self._before_fork)


def _was_forked() -> bool:
    with open("/proc/self/stat", "rb") as stat:
        flags = stat.read().rpartition(b")")[2].split()[6]
    return bool(int(flags) & _FORKED_WITHOUT_EXEC)
