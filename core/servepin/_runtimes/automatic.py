"""The worker of a program that never calls `join`, and that may only start other processes."""

from __future__ import annotations

import functools
import os
import sys
from types import ModuleType
from typing import Any

from .._base.imports import when_imported
from .._base.options import disabled
from .._worker.base import Worker
from .._worker.forks import on_fork
from .._worker.joining import Framework, current_worker, join_process
from .announcement import announced_name, announced_workers
from .joining import size_runtimes

_passing_through: list[Worker] = []


def gpu_index(index: object) -> str | None:
    """A runtime's device number as a value for `Framework.gpu`."""
    text = str(index or 0)
    return text if text.isdigit() else None


def automatic_worker(
    gpu: str | None = None, *, name: str | None = None, framework: Framework | None = None
) -> Worker:
    """The process's worker. If it has not joined, or is standing by, it takes a share now.

    A worker that joins in this way stands by whenever it starts a child process, which then gets
    its cores. Without `name`, it is named after the program until an adapter joins under its own.
    """
    worker = current_worker()
    if worker is not None and name is None and framework is None and not worker.is_standing_by:
        return worker
    if _passing_through:  # joining failed, and trying again would slow every request
        return _passing_through[0]
    if framework is None:
        framework = Framework(workers=announced_workers(sys.argv, os.environ))
    if gpu is not None:
        framework = framework._replace(gpu=gpu)
    chosen = name or (worker.name if worker else announced_name(sys.argv, os.environ))
    joined = join_process(chosen, framework, {}, size_runtimes, provisional=name is None)
    if not joined.active and not disabled(os.environ):
        _passing_through.append(joined)
    elif joined.active and worker is None:
        _stand_by_for_children(joined)
    return joined


def _stand_by_for_children(worker: Worker) -> None:
    """A parent's cores go to its children. Its next request, if there is one, takes a share."""
    on_fork(before=worker.stand_by)

    def watch(module: ModuleType) -> None:
        plain = module.BaseProcess.start

        @functools.wraps(plain)
        def start(process: Any) -> None:
            worker.stand_by()
            plain(process)

        module.BaseProcess.start = start

    when_imported("multiprocessing.process", watch)  # whose spawn method runs no fork handler
