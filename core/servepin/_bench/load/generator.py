"""One turn of load: a closed loop of clients, or an open loop of planned arrivals."""

from __future__ import annotations

import asyncio
import contextlib
import itertools
import math
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field

from . import event_loop
from .endpoints import Endpoint, RequestFailed, Send, Unreachable

MAX_BACKLOG = 900  # each waiting request holds a descriptor, and the usual limit is 1024
_RECONNECT_PAUSE = 0.02
_CHANCE_OVERRUN = 1.2


@dataclass
class TurnResult:
    """What one turn measured. Times are in seconds.

    `completed` and `latencies` hold good answers only, so a failure is never a fast request.
    `overloaded` says that arrivals were dropped because too many requests were waiting.
    `elapsed` includes the lead-in and the wait for the last answers. `client_cpu` is the CPU
    time that the load generator used, and `client_idle` the time that it had nothing to do.
    """

    seconds: float = 0.0
    completed: float = 0.0
    latencies: list[float] = field(default_factory=list)
    errors: int = 0
    first_error: str = ""
    overloaded: bool = False
    elapsed: float = 0.0
    client_cpu: float = 0.0
    client_idle: float = 0.0

    def count_failure(self, failure: RequestFailed) -> None:
        self.errors += 1
        self.first_error = self.first_error or str(failure)


def ask(endpoint: Endpoint, number: int = 0) -> bytes:
    """The answer to one request. Raises `RequestFailed`."""

    async def once() -> bytes:
        async with endpoint.connect() as send:
            return await send(number)

    return event_loop.run(once())


def closed_loop(
    endpoints: Sequence[Endpoint],
    clients: int,
    seconds: float,
    *,
    lead_in: int = 1,
    first_request: int = 0,
) -> TurnResult:
    """`clients` for each endpoint each send a request as soon as they have the last answer.

    The measured window opens once every client has had `lead_in` answers, so that the queue is
    as full at its start as at its end. A request that crosses an edge of the window counts
    toward the rate in part, which keeps a turn of few requests unbiased.
    """
    result, numbers = TurnResult(seconds), itertools.count(first_request)
    spans: list[tuple[float, float]] = []
    leading_in, start = clients * len(endpoints), math.inf

    async def client(send: Send) -> None:
        nonlocal leading_in, start
        for answers in itertools.count(1):
            if (sent := time.perf_counter()) >= start + seconds:
                return
            try:
                await send(next(numbers))
                spans.append((sent, time.perf_counter()))
            except RequestFailed as failure:
                result.count_failure(failure)
                await asyncio.sleep(_RECONNECT_PAUSE if isinstance(failure, Unreachable) else 0)
            leading_in -= answers == lead_in
            if not leading_in:
                start = min(start, time.perf_counter())

    async def work(senders: list[Send]) -> None:
        await asyncio.gather(*map(client, senders * clients))

    _run_turn(endpoints, work, result)
    end = start + seconds
    result.completed = sum(
        max(0.0, min(answered, end) - max(sent, start)) / (answered - sent)
        for sent, answered in spans
    )
    result.latencies = [answered - sent for sent, answered in spans if sent >= start]
    return result


def open_loop(
    endpoint: Endpoint,
    arrivals: Sequence[float],
    seconds: float,
    *,
    lead_in: int = 0,
    max_backlog: int = MAX_BACKLOG,
    first_request: int = 0,
) -> TurnResult:
    """Send a request at each of these times within `seconds`, whatever has come back.

    Latency counts from the planned arrival, so a stall of the server or of this process shows
    in every request that it delays. `lead_in` requests go first, unmeasured, to open a connection.
    """
    result, last_answer = TurnResult(), 0.0

    async def request(send: Send, number: int, start: float, due: float) -> None:
        nonlocal last_answer
        try:
            await send(number)
        except RequestFailed as failure:
            result.count_failure(failure)
        else:
            last_answer = time.perf_counter() - start
            result.latencies.append(last_answer - due)

    async def work(senders: list[Send]) -> None:
        for _ in range(lead_in):
            with contextlib.suppress(RequestFailed):
                await senders[0](first_request)
        sent: list[asyncio.Future[None]] = []
        start = time.perf_counter()
        for number, due in enumerate(arrivals, first_request):
            await asyncio.sleep(start + due - time.perf_counter())
            if len(sent) - len(result.latencies) - result.errors >= max_backlog:
                result.overloaded = True
                break
            sent.append(asyncio.ensure_future(request(senders[0], number, start, due)))
        await asyncio.gather(*sent)

    _run_turn([endpoint], work, result)
    result.completed = len(result.latencies)
    # A server that falls behind takes longer than planned, and its rate must show that. A short
    # queue at the end is chance, and would only make a turn's rate too low.
    needed = last_answer - min(result.latencies, default=0.0)
    fell_behind = result.overloaded or needed > _CHANCE_OVERRUN * seconds
    result.seconds = needed if fell_behind and needed else seconds
    return result


def poisson_arrivals(count: int, seconds: float, seed: int) -> list[float]:
    """The times of a Poisson process that has `count` arrivals within `seconds`."""
    generator = random.Random(seed)
    return sorted(generator.uniform(0, seconds) for _ in range(count))


def _run_turn(
    endpoints: Sequence[Endpoint], work: Callable[[list[Send]], Awaitable[None]], result: TurnResult
) -> None:
    selector = event_loop.PreciseSelector()

    async def connected() -> None:
        async with contextlib.AsyncExitStack() as stack:
            senders = [await stack.enter_async_context(each.connect()) for each in endpoints]
            began, cpu_before = time.perf_counter(), time.process_time()
            await work(senders)
            result.elapsed = time.perf_counter() - began
            result.client_cpu = time.process_time() - cpu_before
            result.client_idle = selector.idle_seconds

    event_loop.run(connected(), selector)
