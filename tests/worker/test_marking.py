"""`as_request` around each kind of function."""

import asyncio
import contextlib
import inspect

import pytest

import servepin


class Counting(servepin.Worker):
    open_requests = 0

    @contextlib.contextmanager
    def request(self):
        self.open_requests += 1
        try:
            yield
        finally:
            self.open_requests -= 1


@pytest.fixture
def worker():
    return Counting("counting")


def test_a_function_and_its_exception(worker):
    marked = servepin.as_request(lambda by: worker.open_requests / by, lambda: worker)
    assert marked(by=1) == 1
    with pytest.raises(ZeroDivisionError):
        marked(0)
    assert worker.open_requests == 0


def test_a_coroutine_is_one_request_even_behind_a_decorator(worker):
    async def handle():
        await asyncio.sleep(0)
        return worker.open_requests

    marked, hidden = (servepin.as_request(each, worker) for each in (handle, lambda: handle()))
    assert inspect.iscoroutinefunction(marked)
    assert (asyncio.run(marked()), asyncio.run(hidden())) == (1, 1)


def test_each_step_of_a_generator_is_a_request(worker):
    def stream():
        try:
            sent = yield worker.open_requests
            yield sent
        except KeyError:
            return "caught"

    steps = servepin.as_request(stream, worker)()
    assert (next(steps), worker.open_requests, steps.send("back")) == (1, 0, "back")
    with pytest.raises(StopIteration, match="caught"):
        steps.throw(KeyError())


def test_each_step_of_an_async_generator_is_a_request(worker):
    async def stream():
        for _ in range(2):
            yield worker.open_requests

    async def consume():
        return [(inside, worker.open_requests) async for inside in marked()]

    marked = servepin.as_request(stream, worker)
    assert inspect.isasyncgenfunction(marked)
    assert asyncio.run(consume()) == [(1, 0), (1, 0)]
