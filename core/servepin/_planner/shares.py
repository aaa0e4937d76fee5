"""Decide how many units (cores, threads or nodes) each worker gets, but not yet which."""

from __future__ import annotations

import heapq
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .._base.cpuset import CpuSet


class Demand(NamedTuple):
    """What one worker asks for.

    It may have any of `units`, and at most `cap` of them. It had `previous` in the last plan.
    `home` are the units on the NUMA nodes where it loaded its weights.
    """

    units: CpuSet
    weight: float
    cap: int
    previous: CpuSet = CpuSet()
    home: CpuSet = CpuSet()


def _fill(
    counts: list[int], weights: Sequence[float], caps: Sequence[int], grant: Callable[[int], bool]
) -> list[int]:
    """Grant units one by one: a first to each worker, then to the least served by weight."""
    queue = sorted((n and (n + 0.5) / weights[index], index) for index, n in enumerate(counts))
    while queue:
        _, index = heapq.heappop(queue)
        if counts[index] < caps[index] and grant(index):
            counts[index] += 1
            heapq.heappush(queue, ((counts[index] + 0.5) / weights[index], index))
    return counts


def divide(total: int, weights: Sequence[float], caps: Sequence[int]) -> list[int]:
    """Split `total` by weight, within the caps, and one each even where that exceeds it.

    >>> divide(8, [1, 3], [8, 8]), divide(8, [1, 1], [2, 8]), divide(1, [1, 1], [8, 8])
    ([2, 6], [2, 6], [1, 1])
    """
    if len(set(zip(weights, caps))) == 1:
        even, extra = divmod(max(0, total), len(caps))
        return [max(1, min(caps[0], even + (index < extra))) for index in range(len(caps))]
    # Start from counts that each worker gets however the rest is rounded, to save steps.
    certain = max(0, total - len(caps)) / (sum(weights) or 1)
    counts = [min(cap, int(certain * weight)) for weight, cap in zip(weights, caps)]
    remaining = iter(range(sum(counts) + 1, total + 1))
    return [max(1, n) for n in _fill(counts, weights, caps, lambda _: bool(next(remaining, 0)))]


def allot(demands: Sequence[Demand]) -> dict[CpuSet, Counter[int]]:
    """Fair counts of units for workers whose allowed units overlap in any way.

    Units that the same workers may use form a zone. The result says how many units of each zone
    each worker gets. A zone is overbooked only by workers that would otherwise get nothing.
    """
    zones = [CpuSet.union(demand.units for demand in demands)]
    for units in dict.fromkeys(demand.units for demand in demands):
        zones = [part for zone in zones for part in (zone & units, zone - units) if part]
    if len(zones) == 1:
        counts = divide(len(zones[0]), [w.weight for w in demands], [w.cap for w in demands])
        return {zones[0]: Counter(dict(enumerate(counts)))}
    return _allot_zones(demands, zones)


def _allot_zones(demands: Sequence[Demand], zones: list[CpuSet]) -> dict[CpuSet, Counter[int]]:
    reachable = [[zone for zone in zones if zone <= demand.units] for demand in demands]
    free = {zone: len(zone) for zone in zones}
    held: dict[CpuSet, Counter[int]] = {zone: Counter() for zone in zones}

    def grant(index: int, tried: set[CpuSet]) -> bool:
        options = [zone for zone in reachable[index] if zone not in tried]
        tried.update(options)
        for zone in options:
            if free[zone]:
                free[zone] -= 1
                held[zone][index] += 1
                return True
        for zone in options:  # full: ask a holder to take a unit elsewhere
            for holder in held[zone] if len(tried) < len(zones) else ():
                if held[zone][holder] and grant(holder, tried):
                    held[zone][holder] -= 1
                    held[zone][index] += 1
                    return True
        return False

    weights, caps = [demand.weight for demand in demands], [demand.cap for demand in demands]
    counts = _fill([0] * len(demands), weights, caps, lambda index: grant(index, set()))
    for index in sorted(range(len(demands)), key=lambda index: len(demands[index].units)):
        if not counts[index]:
            zone = min(reachable[index], key=lambda zone: sum(held[zone].values()) // len(zone))
            held[zone][index] += 1
    return {zone: +holders for zone, holders in held.items() if +holders}
