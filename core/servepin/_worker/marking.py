"""Marking each call of a function as one request."""

from __future__ import annotations

import functools
import types
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from typing import Any, TypeVar, cast

from .base import Worker

Function = TypeVar("Function", bound=Callable[..., Any])
FindWorker = Callable[[], Worker]


def as_request(function: Function, worker: Worker | FindWorker) -> Function:
    """Wrap `function` so that each call is one request of `worker`, or of what `worker()` gives.

    A coroutine is one request until it returns. Each step of a generator is a request of its own,
    so that the cores are lent while its consumer sends a chunk. The wrapper is a function of the
    same kind, since servers look at that.
    """
    import inspect  # slow to import, and most workers never need it

    find: FindWorker = (lambda: worker) if isinstance(worker, Worker) else worker

    def call(*args: Any, **kwargs: Any) -> Any:
        with find().request():
            result = function(*args, **kwargs)
        # A decorator can hide that the work is still to come.
        if type(result) is types.CoroutineType:
            return _awaited(result, find)
        return _stepped(result, find) if type(result) is types.GeneratorType else result

    async def call_async(*args: Any, **kwargs: Any) -> Any:
        with find().request():
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        return (yield from _stepped(function(*args, **kwargs), find))

    async def generate_async(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        steps = function(*args, **kwargs)
        resume, value = steps.asend, None
        while True:
            try:
                item = await _awaited(resume(value), find)
            except StopAsyncIteration:
                return
            try:
                resume, value = steps.asend, (yield item)
            except GeneratorExit:
                await steps.aclose()
                raise
            except BaseException as error:
                resume, value = steps.athrow, error

    kinds: list[tuple[Callable[[Any], bool], Callable[..., Any]]] = [
        (inspect.iscoroutinefunction, call_async),
        (inspect.isasyncgenfunction, generate_async),
        (inspect.isgeneratorfunction, generate),
    ]
    wrapper = next((wrapper for is_kind, wrapper in kinds if is_kind(function)), call)
    return cast(Function, functools.wraps(function)(wrapper))


async def _awaited(pending: Awaitable[Any], find: FindWorker) -> Any:
    with find().request():
        return await pending


def _stepped(steps: Generator[Any, Any, Any], find: FindWorker) -> Generator[Any, Any, Any]:
    resume: Callable[[Any], Any] = steps.send
    value: Any = None
    while True:
        try:
            with find().request():
                item = resume(value)
        except StopIteration as stop:
            return stop.value
        try:
            resume, value = steps.send, (yield item)
        except GeneratorExit:
            steps.close()
            raise
        except BaseException as error:
            resume, value = steps.throw, error
