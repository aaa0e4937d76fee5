"""Polars' thread pool, which is sized once and cannot be started again after a fork."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

from ..base import Runtime
from ..common.lost_pools import threads_named, warn_after_fork
from ..common.native_work import count_as_heavy
from ..common.side_pools import set_thread_variables

if TYPE_CHECKING:
    from ..._worker.base import Worker

_TITLE, _VARIABLE = "Polars", "POLARS_MAX_THREADS"
_has_started = threads_named("polars-0", "async-executor")


class Polars(Runtime):
    module = "polars"
    title = _TITLE
    kind = "side-pool"
    mapped_files = ("/polars/polars.", "_polars_runtime")
    thread_variables = (_VARIABLE,)

    def before_import(self) -> None:
        set_thread_variables(_VARIABLE)

    def size(self, module: Any, worker: Worker) -> None:
        _watch_forks()
        if not _has_started():
            set_thread_variables(_VARIABLE)
            # Newer releases read their variables at import, and older ones as the pool starts.
            if reload_variables := getattr(module.Config, "reload_env_vars", None):
                reload_variables()

    def mark_requests(self, module: Any) -> None:
        _watch_forks()
        count_as_heavy(_has_started)


@functools.cache
def _watch_forks() -> None:
    warn_after_fork(_TITLE, "it will hang", _has_started)
