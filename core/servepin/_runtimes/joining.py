"""`join`: making this process a worker, with the pools of its runtimes sized."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._worker.base import Worker
from .._worker.joining import Framework, join_process

if TYPE_CHECKING:
    from .._worker.live import LiveWorker


def join(name: str = "worker", *, framework: Framework | None = None, **options: object) -> Worker:
    """Take a share of the machine and pin this process to it. Call it before loading a model.

    A process is one worker: a second call returns the same one, with any new options laid over
    the old. A bad keyword raises ServepinError; nothing else does, unless `strict` is on.
    """
    return join_process(name, framework or Framework(), options, size_runtimes)


def size_runtimes(worker: LiveWorker) -> None:
    """Attach the pools of the libraries that are loaded, and wait for the others."""
    from .native.libraries import native_pools
    from .native.main_thread import MainThreadResizer
    from .native.openmp import shorten_openmp_spin
    from .table import watch_runtimes

    pools = worker.requests.pools
    if not pools.is_sizing:
        shorten_openmp_spin()
        pools.attach(native_pools())
        pools.attach(MainThreadResizer())
        pools.scan = lambda: native_pools().discover(pools.default_threads)
        pools.rescan()
    watch_runtimes()
    pools.start_sizing()
    worker.checkpoints()
