"""Models, their requests, and the fixed splits that lending is compared with."""

import heapq
import random
from typing import NamedTuple

# The parts of a request's time, in the pattern of MiniLM's six layers of six matrix products.
OPERATORS = tuple(size / 72 for size in (1, 1, 1, 1, 4, 4) * 6)
_SIZE_SPREAD = 0.1
_BURST_SECONDS = 2


class Model(NamedTuple):
    """A model that follows Amdahl's law, with a cost for each further thread.

    `seconds` is a request on one thread, of which `serial` and `per_thread` are fractions.
    `outside` is what the frontend and the client add, and keeps a worker idle meanwhile.
    """

    seconds: float
    serial: float
    per_thread: float = 0.0
    outside: float = 0.0

    def time(self, threads):
        scaled = self.serial + (1 - self.serial) / threads + self.per_thread * (threads - 1)
        return self.seconds * scaled


class Request(NamedTuple):
    """`size` multiplies the model's time."""

    arrival: float
    size: float


def random_size(generator):
    return generator.lognormvariate(0, _SIZE_SPREAD)


def poisson(rate, seconds, burst=1.0, seed=0):
    """Requests at that mean rate. With `burst`, the rate swings by that factor every 2 s."""
    generator, now, requests = random.Random(f"{rate} {seed}"), 0.0, []
    while (now := now + generator.expovariate(2 * rate * burst / (burst + 1))) < seconds:
        if now // _BURST_SECONDS % 2 or generator.random() * burst < 1:
            requests.append(Request(now, random_size(generator)))
    return requests


def fixed_split(model, workers, threads, requests):
    """Each request's latency with equal workers behind one queue, and without servepin."""
    free_at, seconds, latencies = [0.0] * workers, model.time(threads), []
    for arrival, size in requests:
        done = max(arrival, free_at[0]) + seconds * size + model.outside
        heapq.heapreplace(free_at, done)
        latencies.append(done - arrival)
    return latencies
