"""Business logic scripting (BLS): an instance that waits for another model is not busy."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from servepin import Worker

from .triton_module import native_module


def mark_waits_for_other_models(worker: Worker) -> None:
    """Wrap the calls that block on another model, so that this one's cores can go to it."""
    triton = native_module()
    request, responses = triton.InferenceRequest, triton.ResponseIterator
    request.exec = _as_wait(request.exec, worker)
    responses.__next__ = _as_wait(responses.__next__, worker)
    request.async_exec = _AsyncWaits(worker).wrap(request.async_exec)


def _as_wait(method: Callable[..., Any], worker: Worker) -> Callable[..., Any]:
    @functools.wraps(method)
    def wait(*arguments: Any, **keywords: Any) -> Any:
        with worker.waiting():
            return method(*arguments, **keywords)

    return wait


class _AsyncWaits:
    """The wait of an `async def execute`: from its next `await` until an answer arrives.

    The model may compute between `async_exec` and `await`, and again after any one answer. So a
    wait begins only when the event loop regains control, and each answer ends it first.
    """

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._pending: set[Any] = set()
        self._wait = contextlib.ExitStack()

    def wrap(self, async_exec: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(async_exec)
        def start(*arguments: Any, **keywords: Any) -> Any:
            future = async_exec(*arguments, **keywords)
            self._pending.add(future)
            future.add_done_callback(self._answered)
            future.get_loop().call_soon(self._wait_if_pending)
            return future

        return start

    def _answered(self, future: Any) -> None:
        self._pending.discard(future)
        self._wait.close()
        future.get_loop().call_soon(self._wait_if_pending)

    def _wait_if_pending(self) -> None:
        self._wait.close()
        if self._pending:
            self._wait.enter_context(self._worker.waiting())
