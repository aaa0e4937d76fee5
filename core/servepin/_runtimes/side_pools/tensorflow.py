"""TensorFlow's two thread pools, which are sized once, when it runs its first operation."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ..base import Runtime
from ..common.lost_pools import threads_named, warn_after_fork
from ..common.native_work import count_as_heavy
from ..common.side_pools import set_thread_variables

if TYPE_CHECKING:
    from ..._worker.base import Worker

_TITLE = "TensorFlow"
_has_started = threads_named("tf_")


class TensorFlow(Runtime):
    module = "tensorflow"
    title = _TITLE
    kind = "side-pool"
    mapped_files = ("libtensorflow_framework",)
    thread_variables = ("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS")

    def before_import(self) -> None:
        set_thread_variables(*self.thread_variables)

    def size(self, module: Any, worker: Worker) -> None:
        _watch_forks()
        set_thread_variables(*self.thread_variables)

    def mark_requests(self, module: Any) -> None:
        _watch_forks()
        count_as_heavy(_has_started)


@functools.cache
def _watch_forks() -> None:
    warn_after_fork(_TITLE, "it will hang", _has_started)
