"""Letting running settings take turns under one load."""

import itertools
import time

from servepin._bench.load.generator import closed_loop
from servepin._bench.load.paired import measure, turn_order

# An idle worker gives up its share after some seconds, and takes it back within about one.
_LONGEST_IDLE, _WAKING = 3.0, 1.2
_CONTENDER = 0.85  # a peer below this share of the leader's speed leaves after the first rounds

# Each call goes on from the last one's rounds, so that no two rows share arrival times.
_round_numbers = itertools.count()


def take_turns(deployments, load, seconds, *, busy=(0,), least_rounds=2):
    """Each setting's turns, from as many rounds as fit. `busy` are the endpoints under load."""
    turns = {name: [] for name in deployments}
    deadline, rounds = time.monotonic() + seconds, 0
    while rounds < least_rounds or time.monotonic() < deadline:
        number = next(_round_numbers)
        for name in turn_order(list(deployments), rounds):
            deployment = deployments[name]
            if time.monotonic() - deployment.last_used > _LONGEST_IDLE:
                keep_busy(deployment, _WAKING, busy)
            turns[name].append(load(deployment.endpoints, number))
            deployment.last_used = time.monotonic()
        rounds += 1
    return turns


def keep_busy(deployment, seconds, busy):
    """Give servepin's workers the time to find their shares. A peer has nothing to find."""
    if deployment.setting.servepin:
        endpoints = [deployment.endpoints[index] for index in busy]
        closed_loop(endpoints, deployment.setting.workers, seconds)
        deployment.last_used = time.monotonic()


def finalists(first_rounds, measure_name, favourites):
    """The peers that go on: the favourites, and the best other one if it is near the lead."""
    speeds = {name: speed(turns, measure_name) for name, turns in first_rounds.items()}
    others = sorted(speeds.keys() - set(favourites), key=speeds.get)[-1:]
    near = [name for name in others if speeds[name] >= _CONTENDER * max(speeds.values())]
    return [*(name for name in favourites if name in speeds), *near]


def speed(turns, measure_name):
    """Higher is better, whether the measure is a rate or a latency."""
    value = measure(turns, measure_name)
    if not value > 0 or any(turn.overloaded for turn in turns):
        return 0.0
    return value if measure_name == "rate" else 1 / value
