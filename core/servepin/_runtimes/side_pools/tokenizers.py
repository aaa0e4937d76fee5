"""The thread pool of Hugging Face's tokenizers. It can be resized only from release 1.0."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from ..._base.pool import Pool
from ..base import Runtime
from ..common.side_pools import ProcessWidePool, earlier_cap, set_thread_variables

if TYPE_CHECKING:
    from ..._worker.base import Worker

_THREADS, _SWITCH = "RAYON_NUM_THREADS", "TOKENIZERS_PARALLELISM"


class Tokenizers(Runtime):
    module = "tokenizers"
    title = "tokenizers"
    kind = "side-pool"
    mapped_files = ("/tokenizers/tokenizers.",)
    thread_variables = (_THREADS,)

    def __init__(self) -> None:
        self._pool: ProcessWidePool | None = None
        self._saw_import = False

    def before_import(self) -> None:
        self._saw_import = True

    def size(self, module: Any, worker: Worker) -> None:
        self._prepare(module)
        worker.attach(self._pool or _SerialOnOneThread(worker))

    def mark_requests(self, module: Any) -> None:
        self._prepare(module)

    def _prepare(self, module: Any) -> None:
        if not hasattr(module, "set_max_threads"):
            set_thread_variables(_THREADS)  # read when the first batch is encoded
        elif self._pool is None:
            cap = None if self._saw_import else earlier_cap(module.get_max_threads())
            self._pool = ProcessWidePool(module, "set_max_threads", cap)


class _SerialOnOneThread(Pool):
    """A pool that has started cannot shrink, but each call reads whether to use it."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        # A forked child must leave the switch off: the pool that it inherits has no threads.
        self._switched_off_by: int | None = None

    def resize(self, threads: int) -> None:
        if self._worker.placement.threads == 1:
            if _SWITCH not in os.environ:
                os.environ[_SWITCH], self._switched_off_by = "false", os.getpid()
        elif self._switched_off_by == os.getpid():
            os.environ.pop(_SWITCH, None)
            self._switched_off_by = None
