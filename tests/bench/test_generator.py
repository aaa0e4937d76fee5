"""The load generator. Time appears only as a bound that a slow machine cannot break."""

import asyncio
import contextlib
import time

import pytest

from harness.processes import free_ports
from servepin._bench.load.endpoints import HttpEndpoint, HttpRequest, Rejected, Unreachable
from servepin._bench.load.generator import ask, closed_loop, open_loop, poisson_arrivals


class Scripted:
    """An endpoint that runs `behave(number)` for each request, and counts those in flight."""

    def __init__(self, behave):
        self.behave, self.numbers, self.in_flight, self.most_in_flight = behave, [], 0, 0

    @contextlib.asynccontextmanager
    async def connect(self):
        yield self.send

    async def send(self, number):
        self.numbers.append(number)
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        try:
            await self.behave(number)
        finally:
            self.in_flight -= 1
        return b""


def test_a_closed_loop_keeps_its_clients_busy_and_takes_requests_in_order():
    endpoint = Scripted(lambda _: asyncio.sleep(0.005))
    turn = closed_loop([endpoint], 3, 0.05, first_request=7)
    assert endpoint.most_in_flight == 3
    assert endpoint.numbers == list(range(7, 7 + len(endpoint.numbers)))
    assert min(turn.latencies) >= 0.005
    assert len(turn.latencies) <= len(endpoint.numbers) - 3, "the lead-in is not counted"


def test_a_turn_shorter_than_a_request_counts_it_in_part():
    turn = closed_loop([Scripted(lambda _: asyncio.sleep(0.2))], 1, 0.1)
    assert turn.completed == pytest.approx(turn.seconds / turn.latencies[0], rel=0.5)
    assert turn.completed <= 0.5


def test_latency_counts_from_the_planned_arrival_when_the_client_is_held_up():
    async def first_blocks_everything(number):
        time.sleep(0.2 if number == 0 else 0)

    turn = open_loop(Scripted(first_blocks_everything), [0, 0.01, 0.02], 0.03)
    assert len(turn.latencies) == 3
    assert min(turn.latencies) >= 0.18


def test_an_open_loop_does_not_wait_for_answers_and_its_rate_shows_a_backlog():
    endpoint = Scripted(lambda number: asyncio.sleep(0.2 + 0.1 * number))
    turn = open_loop(endpoint, [0, 0, 0], 0.01)
    assert (endpoint.most_in_flight, turn.completed, turn.overloaded) == (3, 3, False)
    assert turn.seconds > 0.012


def test_arrivals_are_dropped_past_the_backlog():
    turn = open_loop(Scripted(lambda _: asyncio.sleep(0.2)), [0] * 50, 0.01, max_backlog=5)
    assert (turn.overloaded, turn.completed) == (True, 5)


@pytest.mark.parametrize(
    "run",
    [lambda e: closed_loop([e], 2, 0.2), lambda e: open_loop(e, [0] * 6, 0.1)],
    ids=["closed", "open"],
)
def test_a_failure_is_counted_and_is_never_a_fast_request(run):
    async def every_other_fails_at_once(number):
        if number % 2:
            raise Rejected("HTTP 500", 500)
        await asyncio.sleep(0.01)

    endpoint = Scripted(every_other_fails_at_once)
    turn = run(endpoint)
    assert (turn.errors, turn.first_error) == (len(endpoint.numbers) // 2, "HTTP 500")
    assert min(turn.latencies) >= 0.01
    assert turn.completed <= len(endpoint.numbers) - turn.errors


def test_poisson_arrivals_repeat_and_have_exponential_gaps():
    times = poisson_arrivals(20_000, 100, seed=1)
    assert times == poisson_arrivals(20_000, 100, seed=1) != poisson_arrivals(20_000, 100, seed=2)
    gaps = [later - earlier for earlier, later in zip(times, times[1:])]
    assert sum(gap > 0.005 for gap in gaps) / len(gaps) == pytest.approx(0.368, abs=0.01)


def test_over_http_no_figure_beats_the_service_time(running):
    turn = closed_loop([HttpEndpoint(running.url, [HttpRequest(b"x")])], 4, 0.2)
    assert turn.errors == 0
    assert min(turn.latencies) >= 0.02
    assert 0 < turn.completed <= 2 * 0.2 / 0.02 + 4
    assert turn.client_cpu > 0


def test_http_failures_are_told_apart(running):
    with pytest.raises(Rejected, match=r"HTTP 422.*bad body"):
        ask(HttpEndpoint(running.url, [HttpRequest(b"reject")]))
    with pytest.raises(Unreachable):
        ask(HttpEndpoint(f"http://127.0.0.1:{free_ports(1)[0]}/", [HttpRequest()]))
    late = open_loop(HttpEndpoint(running.url, [HttpRequest()], timeout=0.001), [0], 0.01)
    assert (late.errors, late.latencies) == (1, [])
