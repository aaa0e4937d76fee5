"""gunicorn: the worker count from all its settings, and the requests of its common workers."""

from __future__ import annotations

import inspect
from typing import Any

from ..announcement import announce
from ..base import Runtime
from ..common.patching import patch_on_import, run_before
from ..native.libraries import end_openmp_teams_before_forks

_TITLE = "gunicorn"


class Gunicorn(Runtime):
    module = "gunicorn"
    title = _TITLE
    kind = "server"

    def mark_requests(self, module: Any) -> None:
        def watch_master(arbiter: Any) -> None:
            # `setup` follows the config file, comes before --preload, and runs again on a reload.
            run_before(_TITLE, arbiter.Arbiter, "setup", _announce)

        def watch_workers(base: Any) -> None:
            run_before(_TITLE, base.Worker, "init_process", _prepare_worker)

        patch_on_import(_TITLE, "gunicorn.arbiter", watch_master)
        patch_on_import(_TITLE, "gunicorn.workers.base", watch_workers)


def _announce(arbiter: Any, app: Any) -> None:
    announce("gunicorn", app.cfg.workers)
    if app.cfg.preload_app:
        end_openmp_teams_before_forks()


def _prepare_worker(worker: Any) -> None:
    """Runs in a new worker process, before it loads the application."""
    classes = {cls.__name__ for cls in type(worker).__mro__}
    if classes & {"SyncWorker", "ThreadWorker"}:
        worker.handle_request = _server_requests().mark(worker.handle_request)
    elif classes & {"UvicornWorker", "ASGIWorker"}:
        attribute = "asgi" if "ASGIWorker" in classes else "wsgi"
        run_before(_TITLE, worker, "run", lambda: _mark_asgi_app(worker, attribute))


def _server_requests() -> Any:
    # Imported late: gevent's workers must patch the standard library before asyncio loads.
    from ..common.server_requests import ServerRequests

    return ServerRequests(runs_models=False)


def _mark_asgi_app(worker: Any, attribute: str) -> None:
    app = getattr(worker, attribute)
    # Anything else is a factory or an ASGI 2 application, which the server tells by its type.
    if inspect.iscoroutinefunction(app) or inspect.iscoroutinefunction(type(app).__call__):
        setattr(worker, attribute, _MarkedApp(app))


class _MarkedApp:
    """An ASGI application whose HTTP requests are marked, but not its websockets or lifespan."""

    def __init__(self, app: Any) -> None:
        async def serve(scope: Any, receive: Any, send: Any) -> Any:
            return await app(scope, receive, send)

        self.__wrapped__, self._serve_http = app, _server_requests().mark(serve)

    async def __call__(self, scope: Any, receive: Any, send: Any) -> Any:
        serve = self._serve_http if scope["type"] == "http" else self.__wrapped__
        return await serve(scope, receive, send)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)
