"""Marking requests at the server's level, for a runtime that servepin does not know.

A known runtime marks its own calls, which is more exact, so the server then marks nothing. A
process that runs no model, such as a plain web application, never joins.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import contextvars
import functools
import inspect
import os
import threading
from collections.abc import Callable
from typing import Any, Literal

from ..._base.locks import create_lock
from ..._worker.base import Turn, Worker
from ..._worker.joining import current_worker
from ..._worker.marking import as_request
from ..automatic import automatic_worker
from ..table import has_model_runtime
from .native_work import NativeWork
from .patching import patch_on_import

Function = Callable[..., Any]


class ServerRequests:
    """Decides whether the server's requests are marked in this process, and marks them.

    `runs_models` says that each worker of this server has a model. The option `workers` says the
    same. Otherwise the process joins only once its native threads are seen to compute.
    """

    def __init__(self, *, runs_models: bool) -> None:
        self._runs_models = runs_models or bool(os.environ.get("SERVEPIN_WORKERS", "").strip())
        self._state: Literal["new", "watching", "marking", "left to the runtime"] = "new"
        self._native_work = NativeWork()
        self._unmarked = Worker("unmarked")
        self._opened, self._counting = 0, create_lock()

    def mark(self, function: Function) -> Function:
        """The function, of any kind, as one of the server's requests."""
        if not inspect.iscoroutinefunction(function):
            return as_request(function, self.worker_for_request)

        @functools.wraps(function)
        async def call(*args: Any, **kwargs: Any) -> Any:
            if not self.should_mark():
                return await function(*args, **kwargs)
            _follow_work_into_threads()
            request = _AsyncRequest(self)
            token = _async_request.set(request)
            try:
                request.resume()
                return await function(*args, **kwargs)
            finally:
                request.end()
                _async_request.reset(token)

        return call

    def worker_for_request(self) -> Worker:
        """The worker to open one request on, or a stand-in that changes nothing."""
        if not self.should_mark():
            return self._unmarked
        with self._counting:
            self._opened += 1
        return automatic_worker()

    def should_mark(self) -> bool:
        """Called as a request begins. The process joins here if its time has come."""
        if self._state == "left to the runtime":
            return False
        worker = current_worker()
        if worker is not None and worker.requests_begun > self._opened:
            self._state = "left to the runtime"
        elif self._state != "marking":
            # A known runtime gets the first chance to join, since it can tell a GPU from a CPU.
            sure = self._state == "new" and self._runs_models and not has_model_runtime()
            self._state = "marking" if sure or self._native_work.is_heavy() else "watching"
            if self._state == "marking":
                automatic_worker()
        return self._state == "marking"


class _AsyncRequest:
    """A request on an event loop, whose mark moves with its work to other threads and back.

    Runtimes are sized for the thread that computes. If the loop's thread stayed marked meanwhile,
    it would count as a second request and take half of the share.
    """

    def __init__(self, requests: ServerRequests) -> None:
        self._requests = requests
        self._loop, self._thread = asyncio.get_running_loop(), threading.get_ident()
        self._turn: Turn | None = None
        self._ended = False

    def resume(self) -> None:
        if self._turn is None and not self._ended:
            self._turn = self._requests.worker_for_request().request().__enter__()

    def _pause(self) -> None:
        turn, self._turn = self._turn, None
        if turn is not None:
            turn.__exit__(None, None, None)

    def end(self) -> None:
        self._ended = True
        self._pause()

    def hand_over(self, function: Function) -> Function:
        """What another thread should call in place of `function`."""
        if self._ended or threading.get_ident() != self._thread:
            return function
        self._pause()

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                with self._requests.worker_for_request().request():
                    return function(*args, **kwargs)
            finally:
                if not self._ended and not self._loop.is_closed():
                    self._loop.call_soon_threadsafe(self.resume)

        return call


_async_request: contextvars.ContextVar[_AsyncRequest | None] = contextvars.ContextVar(
    "servepin_request", default=None
)


def _handed_over(function: Function) -> Function:
    request = _async_request.get()
    return function if request is None else request.hand_over(function)


@functools.cache
def _follow_work_into_threads() -> None:
    """Wrap the two ways in which asynchronous code calls a function on another thread."""
    executor: Any = concurrent.futures.ThreadPoolExecutor
    plain_submit = executor.submit

    @functools.wraps(plain_submit)
    def submit(self: Any, function: Function, /, *args: Any, **kwargs: Any) -> Any:
        return plain_submit(self, _handed_over(function), *args, **kwargs)

    def wrap_anyio(to_thread: Any) -> None:
        plain = to_thread.run_sync

        @functools.wraps(plain)
        async def run_sync(func: Function, *args: Any, **kwargs: Any) -> Any:
            return await plain(_handed_over(func), *args, **kwargs)

        to_thread.run_sync = run_sync

    executor.submit = submit
    patch_on_import("AnyIO", "anyio.to_thread", wrap_anyio)
