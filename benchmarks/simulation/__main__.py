"""Lending on machines larger than the one at hand. Every figure here is simulated."""

import argparse
import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from statistics import fmean
from typing import NamedTuple

from benchmarks.simulation.node import Node, Service
from benchmarks.simulation.workload import Model, fixed_split, poisson
from benchmarks.tables import percentile, print_table

MODELS = {
    "scales well": Model(0.1, serial=0.03, per_thread=0.001),
    "scales poorly": Model(0.1, serial=0.1, per_thread=0.002),
}
THREADS = 4  # a worker's own share
REQUESTS, WARM_UP_A_WORKER = 2500, 50


class Load(NamedTuple):
    """`level` is the part of what the workers could serve on their own shares.

    `parts` divide it among models, which have equally many workers.
    """

    name: str
    level: float
    burst: float = 1.0
    parts: tuple = (1,)


LOADS = (
    *(Load("steady", level) for level in (0.02, 0.15, 0.4, 0.7, 0.9)),
    *(Load("bursts of 4x", level, burst=4.0) for level in (0.15, 0.4)),
    Load("four models at 8:4:2:1", 0.3, parts=(8, 4, 2, 1)),
)


def best_split(model, cores, requests, since):
    """The latencies of the number of equal workers that has the lowest mean, and that split."""

    def latencies(workers):
        every = fixed_split(model, workers, cores // workers, requests)
        return [latency for request, latency in zip(requests, every) if request.arrival >= since]

    splits = {cores // threads: None for threads in range(1, cores + 1)}
    return min(((latencies(n), f"{n} x {cores // n}") for n in splits), key=lambda s: sum(s[0]))


def best_splits(model, cores, streams, since):
    """The same for several models, each of which also gets the best number of sixteenths."""
    if len(streams) == 1:
        return best_split(model, cores, streams[0], since)
    sixteenths = range(1, 18 - len(streams))
    found = [{n: best_split(model, n * cores // 16, s, since) for n in sixteenths} for s in streams]
    totals = [{n: sum(split[0]) for n, split in each.items()} for each in found]
    best = min(
        (sizes for sizes in itertools.product(sixteenths, repeat=len(streams)) if sum(sizes) == 16),
        key=lambda sizes: sum(each[n] for each, n in zip(totals, sizes)),
    )
    chosen = [each[n] for each, n in zip(found, best)]
    return [x for latencies, _ in chosen for x in latencies], ", ".join(s for _, s in chosen)


def row(cores, name, load):
    model, workers = MODELS[name], cores // THREADS // len(load.parts)
    total = load.level * (cores // THREADS) / model.time(THREADS)
    rates = [total * part / sum(load.parts) for part in load.parts]
    since = WARM_UP_A_WORKER * workers / min(rates)
    seconds = since + REQUESTS / total
    streams = [poisson(rate, seconds, load.burst) for rate in rates]
    best, split = best_splits(model, cores, streams, since)
    unlent = fmean(
        latency
        for stream in streams
        for request, latency in zip(stream, fixed_split(model, workers, THREADS, stream))
        if request.arrival >= since
    )
    cells = []
    for checkpoints in (True, False):
        services = [Service(model, workers, THREADS, stream) for stream in streams]
        Node(services, checkpoints).run(seconds)
        ours = [latency for service in services for latency in service.latencies(since)]
        mean, tail = fmean(ours) / fmean(best), percentile(ours, 0.99) / percentile(best, 0.99)
        cells.append(f"**{mean:.2f}**" if round(mean, 2) > 1 else f"{mean:.2f}")
        cells.append(f"{tail:.2f}")
    return name, f"{load.name}, {load.level:.0%}", split, f"{unlent / fmean(best):.2f}", *cells


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.simulation", description=__doc__)
    parser.add_argument("--cores", type=int, nargs="+", choices=(16, 64, 256), default=(16, 64))
    flags = parser.parse_args()
    header = ["model", "load", "the best fixed split", "no loans"]
    header += ["checkpoints", "p99", "whole requests", "p99"]
    context = multiprocessing.get_context("fork")  # other methods do not import a `__main__.py`
    with ProcessPoolExecutor(len(os.sched_getaffinity(0)), context) as processes:
        for cores in flags.cores:
            cases = zip(*itertools.product([cores], MODELS, LOADS))
            title = f"Simulated: {cores} cores, {cores // THREADS} workers"
            print_table(
                f"{title}, latency to the best fixed split", header, processes.map(row, *cases)
            )


if __name__ == "__main__":
    main()
