"""Measure how well one core domain serves a mix of workers."""

from __future__ import annotations

import math
from typing import NamedTuple

from .._base.cpuset import CpuSet
from .shares import Demand, divide


class Load(NamedTuple):
    """How well a core domain serves some workers."""

    crowding: int  # pairs of workers on one core
    smallest: float  # the least cores for each unit of weight, among workers below their cap
    used: int  # cores that some worker gets
    cores_per_weight: float  # all of the domain's cores, over the sum of the weights

    @property
    def evenness(self) -> tuple[float, float]:
        return self.smallest, self.cores_per_weight


def restricted_to(profiles: list[Demand], cores: CpuSet) -> list[Demand]:
    """The profiles restricted to these cores, which are renumbered from 0."""
    ranks = {
        units: CpuSet(rank for rank, core in enumerate(cores) if core in units)
        for units in {profile.units for profile in profiles}
    }
    return [profile._replace(units=ranks[profile.units]) for profile in profiles]


def may_help(before: tuple[Load, Load], after: tuple[Load, Load]) -> bool:
    """Whether a move gains anything on the two domains that it touches."""
    (source, target), (left, joined) = before, after
    return (
        left.crowding + joined.crowding < source.crowding + target.crowding
        or not (left.used and target.used)
        or left.used + joined.used > source.used + target.used
        or min(left.evenness, joined.evenness) >= min(source.evenness, target.evenness)
    )


def measure(profiles: list[tuple[Demand, int]]) -> Load:
    """The load of a domain, given each profile and its number of workers.

    Each set of allowed cores is measured with the workers confined to it, and the worst counts.
    """
    if not profiles:
        return Load(0, math.inf, 0, math.inf)
    everything = CpuSet.union(profile.units for profile, _ in profiles)
    loads = [
        _confined(
            len(cores), [(profile, count) for profile, count in profiles if profile.units <= cores]
        )
        for cores in dict.fromkeys([everything, *(profile.units for profile, _ in profiles)])
    ]
    return loads[0]._replace(
        crowding=max(load.crowding for load in loads),
        smallest=min(load.smallest for load in loads),
    )


def _confined(size: int, profiles: list[tuple[Demand, int]]) -> Load:
    """The load of `size` cores that all of these workers may use."""
    each, extra = divmod(sum(count for _, count in profiles), size)
    cores_per_weight = size / sum(profile.weight * count for profile, count in profiles)
    if each:
        inside, shares, used = [profile for profile, _ in profiles], [1] * len(profiles), size
    else:
        inside = [profile for profile, count in profiles for _ in range(count)]
        caps = [
            cap
            for profile, count in profiles
            for cap in [min(profile.cap, len(profile.units))] * count
        ]
        shares = divide(size, [profile.weight for profile in inside], caps)
        used = sum(shares)
    short = [
        share / profile.weight for share, profile in zip(shares, inside) if share < profile.cap
    ]
    crowding = size * each * (each - 1) // 2 + extra * each
    return Load(crowding, min(short, default=math.inf), used, cores_per_weight)
