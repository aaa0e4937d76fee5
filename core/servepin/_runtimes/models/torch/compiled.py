"""Code from `torch.compile` and AOTInductor, which is compiled for one thread count."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable
from typing import Any

from ...._base.imports import when_imported
from ...._worker.base import Worker
from ...._worker.joining import current_worker
from .calls import ModelCalls
from .pool import COMPILED_WIDTH_FIXED

_AOTI_MODULES = ("torch.export.pt2_archive._package", "torch._inductor.package.package")


def _when_imported(name: str, what: str, action: Callable[[Any], None]) -> None:
    """Use a private module of torch once it is imported, and warn if it is not as expected."""

    def attempt(module: Any) -> None:
        try:
            action(module)
        except Exception as error:
            (current_worker() or Worker("")).interface_changed("torch", what, error)

    when_imported(name, attempt)


def hide_from_compiler(*functions: Callable[..., Any]) -> None:
    """Have the compiler pass over these functions' frames, as it does over torch's own."""

    def hide(eval_frame: Any) -> None:
        for function in functions:
            eval_frame.skip_code(function.__code__)

    _when_imported("torch._dynamo.eval_frame", "skip_code", hide)


def watch_compiler(calls: ModelCalls) -> None:
    """Find the compiler's list of seen code, which shows a compilation however it was started."""

    def watch(convert_frame: Any) -> None:
        calls.compiled_frames = ["unknown"]  # if the list is not found, never change the width
        seen = convert_frame.input_codes.seen
        if not isinstance(seen, list):
            raise TypeError("it is no list")
        calls.compiled_frames = seen

    _when_imported("torch._dynamo.convert_frame", "the list of compiled code", watch)


def wrap_compiled_calls(calls: ModelCalls) -> None:
    """Make each call of compiled code a model call, at a width that never changes."""

    def fix_width(worker: Any) -> None:
        pool = calls.pool
        if pool is not None and pool.fixed_width is None and not calls.compiled_frames:
            worker.requests.end_loan()
            pool.fixed_width = worker.fair_threads
            worker.requests.pools.generation += 1
            worker.checkpoints()

    def stop_borrowing(worker: Any) -> None:
        # Its kernels start as many threads as they were built for, also on lent cores.
        if calls.pool is not None and calls.pool.may_borrow:
            calls.pool.may_borrow = False
            worker.requests.end_loan()
            message = "An AOTInductor package runs its own kernels at the width it was built for."
            fix = "Build it after torch.set_num_threads(N), with N the worker's share."
            worker.report(COMPILED_WIDTH_FIXED.note(message, fix))

    def wrap_optimized_modules(eval_frame: Any) -> None:
        kind = eval_frame.OptimizedModule
        kind.__call__ = _model_call(calls, kind.__call__, fix_width)

    def wrap_packages(module: Any) -> None:
        kind = vars(module).get("AOTICompiledModel")  # each release has it in one of the modules
        if kind is not None and kind.__module__ == module.__name__:
            kind.__call__ = _model_call(calls, kind.__call__, stop_borrowing)

    if hasattr(calls.torch, "compile"):
        calls.torch.compile = _compile(calls, fix_width)
    _when_imported("torch._dynamo.eval_frame", "OptimizedModule", wrap_optimized_modules)
    for name in _AOTI_MODULES:
        _when_imported(name, "AOTICompiledModel", wrap_packages)


def _compile(calls: ModelCalls, prepare: Callable[[Worker], None]) -> Callable[..., Any]:
    plain = calls.torch.compile

    @functools.wraps(plain)
    def compile_(*args: Any, **kwargs: Any) -> Any:
        result = plain(*args, **kwargs)
        model = args[0] if args else kwargs.get("model")
        # Without a model the result is a decorator, which calls this again.
        if calls.is_tracing() or model is None or result is model:
            return result
        is_function = isinstance(result, types.FunctionType)
        return _model_call(calls, result, prepare) if is_function else result

    hide_from_compiler(compile_)
    return compile_


def _model_call(
    calls: ModelCalls, plain: Callable[..., Any], prepare: Callable[[Worker], None]
) -> Callable[..., Any]:
    inside, is_tracing = calls.inside, calls.is_tracing

    @functools.wraps(plain)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not is_tracing():
            if inside.checkpoints is None:
                return calls.run(plain, args, kwargs, prepare)
            if not calls.compiled_frames and (worker := current_worker()) is not None:
                prepare(worker)
        return plain(*args, **kwargs)

    hide_from_compiler(call)
    return call
