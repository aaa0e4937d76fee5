"""Celery: each process of the pool is a worker, and each task is a request."""

from __future__ import annotations

from typing import Any

from ..announcement import announce
from ..base import Runtime
from ..common.patching import patch_on_import, relying_on
from ..native.libraries import end_openmp_teams_before_forks

_TITLE = "Celery"


class Celery(Runtime):
    module = "celery"
    title = _TITLE
    kind = "server"

    def mark_requests(self, module: Any) -> None:
        def connect(signals: Any) -> None:
            signals.worker_init.connect(_prepare_worker, weak=False)

        patch_on_import(_TITLE, "celery.signals", connect)


def _prepare_worker(sender: Any, **_: Any) -> None:
    """Runs in the main process of `celery worker`, before it starts its pool.

    The tasks are wrapped, since Celery swallows what the receivers of its task signals raise, and
    that could be the program's own SoftTimeLimitExceeded.
    """
    with relying_on(_TITLE, "the worker_init signal"):
        pool = str(sender.pool_cls)  # a name or a class
        announce("celery", sender.concurrency if "prefork" in pool or "processes" in pool else 1)
        end_openmp_teams_before_forks()
        if "gevent" in pool or "eventlet" in pool:
            return  # each task that waits would count as one that computes
        from ..common.server_requests import ServerRequests

        requests = ServerRequests(runs_models=False)
        for task in sender.app.tasks.values():
            task.run = requests.mark(task.run)
