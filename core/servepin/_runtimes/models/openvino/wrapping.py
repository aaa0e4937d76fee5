"""Wrapping OpenVINO's entry points, in a program that knows nothing of servepin."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable
from typing import Any

from ...._worker.base import Worker
from ...._worker.joining import current_worker
from ...announcement import program_name
from ...automatic import automatic_worker
from ...joining import join
from .compiled import CompiledModel, compile_for, keep_build_with, may_use_cpu


def wrap_openvino(openvino: Any) -> None:
    """Make `compile_model` join and size, and each inference a request."""
    stock, stock_queue = openvino.Core.compile_model, openvino.AsyncInferQueue.__init__

    @functools.wraps(stock)
    def compile_model(
        core: Any, model: Any, device_name: Any = None, config: Any = None, **kwargs: Any
    ) -> Any:
        compile_stock = functools.partial(stock, core, **kwargs)
        if not may_use_cpu(device_name) or not (worker := automatic_worker()).active:
            return compile_stock(model, device_name, config)
        # oneTBB cannot start its threads again after a fork, so a master must not start them.
        width = 1 if _is_gunicorn_master() else None
        compiled = compile_for(worker, compile_stock, model, device_name, config, width)
        worker.ready()
        return compiled

    def make_queue(queue: Any, model: Any, *args: Any, **kwargs: Any) -> None:
        build = model.current_build() if isinstance(model, CompiledModel) else model
        stock_queue(queue, build, *args, **kwargs)
        keep_build_with(queue, build)

    openvino.Core.compile_model, openvino.AsyncInferQueue.__init__ = compile_model, make_queue
    openvino.InferRequest.infer = _as_request(openvino.InferRequest.infer)
    for kind in (openvino.InferRequest, openvino.AsyncInferQueue):
        kind.start_async = _without_lending(kind.start_async)


def _is_gunicorn_master() -> bool:
    unforked = os.getpid() == sys.modules["_servepin_watch"].FIRST_PID
    return unforked and program_name(sys.argv) == "gunicorn"


def _as_request(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def infer(*args: Any, **kwargs: Any) -> Any:
        worker = current_worker()
        if worker is None:
            return stock(*args, **kwargs)
        with worker.request():
            return stock(*args, **kwargs)

    return infer


def _without_lending(stock: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(stock)
    def start_async(*args: Any, **kwargs: Any) -> Any:
        if worker := current_worker():
            _stop_lending(worker, os.getpid())
        return stock(*args, **kwargs)

    return start_async


@functools.cache
def _stop_lending(worker: Worker, pid: int) -> None:
    """Once a process. The end of asynchronous work is not seen, so its cores never look idle."""
    join(worker.name, lend=False)
