"""Marking a model's methods as requests, in a program that knows nothing of servepin."""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from typing import Any, ClassVar

from ..._worker.joining import current_worker
from ..._worker.marking import as_request
from ..automatic import automatic_worker
from ..base import Runtime
from ..native.libraries import end_openmp_teams_before_forks
from ..native.openmp import FEW_SPINS, set_openmp_spins
from .patching import relying_on

Function = Callable[..., Any]


class OpenMPRuntime(Runtime):
    """A runtime that computes with OpenMP on its caller's thread, which every worker sizes."""

    thread_variables: ClassVar[tuple[str, ...]] = ("OMP_NUM_THREADS",)

    def before_import(self) -> None:
        set_openmp_spins(FEW_SPINS)
        end_openmp_teams_before_forks()


class _Thread(threading.local):
    in_model_call = False


_thread = _Thread()


def model_call(
    library: str, method: Function, gpu_of: Callable[[Any], str | None] | None = None
) -> Function:
    """The method as one request, which includes the model calls that it makes.

    The process joins at the first call. `gpu_of(model)` then says which GPU to sit near, if any.
    """
    marked = as_request(method, automatic_worker)
    first_call = True

    @functools.wraps(method)
    def call(*args: Any, **kwargs: Any) -> Any:
        nonlocal first_call
        if _thread.in_model_call:
            return method(*args, **kwargs)
        if first_call:
            first_call = False
            if gpu_of is not None and current_worker() is None:
                with relying_on(library, "the model's device"):
                    automatic_worker(gpu_of(args[0]))
        try:
            _thread.in_model_call = True
            return marked(*args, **kwargs)
        finally:
            _thread.in_model_call = False

    return call


def part_of_model_call(function: Function) -> Function:
    """For work that a model hands to other threads or processes: it opens no request there."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        before = _thread.in_model_call
        try:
            _thread.in_model_call = True
            return function(*args, **kwargs)
        finally:
            _thread.in_model_call = before

    return call


def gpu_of_device(device: object) -> str | None:
    """The GPU that a device name stands for.

    >>> [gpu_of_device(name) for name in ("cpu", "cuda", "cuda:1", "gpu:2")]
    [None, '0', '1', '2']
    """
    kind, _, index = str(device).partition(":")
    return (index or "0") if kind in ("cuda", "gpu") else None
