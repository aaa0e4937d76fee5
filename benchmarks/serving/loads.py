"""The loads. Each is a function from a setting's endpoints and a round's number to one turn."""

import time

import numpy as np

from servepin._bench.load.generator import closed_loop, open_loop, poisson_arrivals

QUIET, BURST = 0.15, 1.0  # shares of the saturated rate
_MAX_BACKLOG = 128
_ARRIVALS_A_TURN = 6  # at least, on average
_PAUSE = 0.05  # for the threads of the last request to stop spinning


def closed(clients, seconds, busy=(0,)):
    """`clients` for each of the `busy` endpoints."""
    return lambda endpoints, _: closed_loop([endpoints[index] for index in busy], clients, seconds)


def poisson(rate, seconds):
    return _open([(rate, max(seconds, _ARRIVALS_A_TURN / rate))])


def bursts(capacity, cores):
    """Each turn is a quiet spell and then a burst, each of four requests a core on average."""
    return _open([(share * capacity, 4 * cores / (share * capacity)) for share in (QUIET, BURST)])


def _open(spells):
    """Spells of Poisson arrivals, each a rate and a length. The round decides the times."""

    def turn(endpoints, round_number):
        generator, arrivals, start = np.random.default_rng(round_number), [], 0.0
        for rate, seconds in spells:
            count, seed = generator.poisson(rate * seconds), int(generator.integers(1 << 30))
            arrivals += [start + due for due in poisson_arrivals(count, seconds, seed)]
            start += seconds
        closed_loop(endpoints[:1], 1, 0)  # another server has had the caches since its last turn
        time.sleep(_PAUSE)
        return open_loop(endpoints[0], arrivals, start, max_backlog=_MAX_BACKLOG)

    return turn
