"""Choose a core domain for each worker, when there is at least one worker for each NUMA node.

A core domain is the cores of one kind on one node. Workers with the same profile (allowed cores,
weight and cap) are interchangeable, so the search only counts them. It starts from where they
are now, and moves only as many as a better plan needs.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from .._base.cpuset import CpuSet
from .domain_load import Load, may_help, measure, restricted_to
from .shares import Demand

Counts = list[list[int]]  # how many workers of each profile are in each domain


class CoreDomain(NamedTuple):
    """The cores of one kind on one NUMA node. Kind 0 is the fastest."""

    node: int
    kind: int
    cores: CpuSet


def choose_domains(demands: Sequence[Demand], domains: Sequence[CoreDomain]) -> list[int]:
    """The index of a domain for each demand."""
    if len(domains) == 1:
        return [0] * len(demands)
    numbers: dict[Demand, int] = {}
    profile_of = [
        numbers.setdefault(Demand(w.units, w.weight, w.cap), len(numbers)) for w in demands
    ]
    current_of = [_current_domain(demand, domains) for demand in demands]
    counts = _Search(list(numbers), domains).run(list(zip(profile_of, current_of)))
    places: dict[int, int] = {}
    for index, (profile, current) in enumerate(zip(profile_of, current_of)):  # the oldest stay
        if current is not None and counts[current][profile]:
            counts[current][profile] -= 1
            places[index] = current
    # The others take the domains in rotation, so that the first to start are spread out.
    slots = [
        sorted(
            ((n, domains[p].kind, p) for p, row in enumerate(counts) for n in range(row[profile])),
            reverse=True,
        )
        for profile in numbers.values()
    ]
    return [
        places[i] if i in places else slots[profile].pop()[-1]
        for i, profile in enumerate(profile_of)
    ]


def _current_domain(demand: Demand, domains: Sequence[CoreDomain]) -> int | None:
    """The domain that holds the worker's weights, or else most of its previous cores."""
    known = demand.home | demand.previous
    ties = [
        (bool(domain.cores & demand.home), len(domain.cores & demand.previous), -place)
        for place, domain in enumerate(domains if known else ())
        if domain.cores & known and domain.cores & demand.units
    ]
    return -max(ties)[2] if ties else None


class _Search:
    """A local search over how many workers of each profile are in each domain."""

    def __init__(self, profiles: list[Demand], domains: Sequence[CoreDomain]) -> None:
        self.profiles, self.domains = profiles, domains
        self.reachable = [
            [place for place, domain in enumerate(domains) if domain.cores & profile.units]
            for profile in profiles
        ]
        self.faster = [
            [place for place, other in enumerate(domains) if other.kind < domain.kind]
            for domain in domains
        ]
        self.counts: Counts = [[0] * len(profiles) for _ in domains]
        # Domains that look the same to every profile share one cache of measured loads.
        self.local = [restricted_to(profiles, domain.cores) for domain in domains]
        self.shape_of = [self.local.index(local) for local in self.local]
        self.known: dict[tuple[int, ...], Load] = {}

    def run(self, workers: list[tuple[int, int | None]]) -> Counts:
        """Search. Each of `workers` is a profile, and the worker's current domain if it has one."""
        for profile, current in workers:
            if current is not None:
                self.counts[current][profile] += 1
        initial = self._copy()
        newcomers = [profile for profile, current in workers if current is None]
        for profile in sorted(
            newcomers, key=lambda a: (len(self.reachable[a]), -self.profiles[a].weight)
        ):
            self.counts[max(self.reachable[profile], key=lambda p: self._preference(p, profile))][
                profile
            ] += 1
        # Scoring by evenness gets past moves that gain nothing alone, but it can leave a domain
        # idle. A second pass then fills that.
        self._hill_climb(self._by_evenness)
        if sum(load.used for load in self._loads()) < sum(len(d.cores) for d in self.domains):
            self._hill_climb(self._quality)
        self._undo_needless_moves(initial)
        return self.counts

    def _copy(self) -> Counts:
        return [list(row) for row in self.counts]

    def _move(self, profile: int, source: int, target: int) -> None:
        self.counts[source][profile] -= 1
        self.counts[target][profile] += 1

    def _load(self, place: int, profile: int = 0, change: int = 0) -> Load:
        """The domain's load, with `change` more workers of this profile."""
        row = self.counts[place].copy()
        row[profile] += change
        key = (self.shape_of[place], *row)
        if key not in self.known:
            self.known[key] = measure([pair for pair in zip(self.local[place], row) if pair[1]])
        return self.known[key]

    def _loads(self) -> list[Load]:
        return [self._load(place) for place in range(len(self.domains))]

    def _preference(self, place: int, profile: int) -> tuple[float, ...]:
        """How good this domain is for one more worker of this profile; higher is better."""
        before, after = self._load(place), self._load(place, profile, 1)
        skips_faster = any(
            other in self.reachable[profile] and not any(self.counts[other])
            for other in self.faster[place]
        )
        return (
            before.crowding - after.crowding,
            not skips_faster,
            after.smallest,
            after.used - before.used,
            -self.domains[place].kind,
            after.cores_per_weight,
        )

    def _hard_rules(self, loads: list[Load]) -> tuple[int, int]:
        """The score for sharing no core, and for using no slow domain while a faster is idle."""
        skipped = sum(
            not loads[other].used
            for load, faster in zip(loads, self.faster)
            if load.used
            for other in faster
        )
        return -sum(load.crowding for load in loads), -skipped

    def _quality(self, loads: list[Load]) -> tuple[float, ...]:
        """The score of a plan by the rules of docs/planner.md, in order; higher is better."""
        smallest = min(load.smallest for load in loads)
        return *self._hard_rules(loads), smallest, sum(load.used for load in loads)

    def _by_evenness(self, loads: list[Load]) -> tuple[object, ...]:
        return *self._hard_rules(loads), sorted(load.evenness for load in loads)

    def _hill_climb(self, score: Callable[[list[Load]], Any]) -> None:
        """Move workers while `score` rises, then go back to where the quality first peaked."""
        best, kept = self._quality(self._loads()), self._copy()
        while move := self._best_move(score):
            self._move(*move)
            if (quality := self._quality(self._loads())) > best:
                best, kept = quality, self._copy()
        self.counts = kept

    def _best_move(self, score: Callable[[list[Load]], Any]) -> tuple[int, int, int] | None:
        loads = self._loads()
        best, move, tried = score(loads), None, set()
        for profile, reachable in enumerate(self.reachable):
            joined = {place: self._load(place, profile, 1) for place in reachable}
            left = {p: self._load(p, profile, -1) for p in reachable if self.counts[p][profile]}
            for source, target in itertools.product(left, joined):
                effect = (loads[source], loads[target]), (left[source], joined[target])
                kinds = self.domains[source].kind, self.domains[target].kind
                if source == target or not may_help(*effect) or (kinds, effect) in tried:
                    continue
                tried.add((kinds, effect))
                trial = list(loads)
                trial[source], trial[target] = left[source], joined[target]
                if (reached := score(trial)) > best:
                    best, move = reached, (profile, source, target)
        return move

    def _undo_needless_moves(self, initial: Counts) -> None:
        """Move each worker back to its initial domain, unless that lowers the quality."""
        quality = self._quality(self._loads())
        for profile, reachable in enumerate(self.reachable):
            for current, other in itertools.permutations(reachable, 2):
                while (
                    self.counts[current][profile] < initial[current][profile]
                    and self.counts[other][profile] > initial[other][profile]
                ):
                    self._move(profile, other, current)
                    if self._quality(self._loads()) < quality:
                        self._move(profile, current, other)
                        break
