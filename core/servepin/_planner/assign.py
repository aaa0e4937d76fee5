"""Choose which units each worker gets, so that it touches few groups and seldom moves.

The same code assigns cores, grouped by L3 cache, and nodes, grouped by socket.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from .._base.cpuset import CpuSet
from .group_sets import assign_by_group_sets, consecutive_slices
from .permute import permute_to_fit
from .shares import Demand, allot

Allocation = list[int]  # the units of one worker


def assign(
    demands: Sequence[Demand], group_of: Sequence[int], floor: int | None = None
) -> list[CpuSet]:
    """A set of units for each demand. `group_of` is indexed by unit.

    An allocation may shrink to `floor` units, if then none touches more groups than it must.
    """
    assigned = [CpuSet()] * len(demands)
    zones = allot(demands)
    for zone, counts in zones.items():
        holders = sorted(counts)
        sizes = [counts[index] for index in holders]
        # A worker with units in several zones must keep to its count in each.
        local = [
            demands[index]._replace(cap=size) if len(zones) > 1 else demands[index]
            for index, size in zip(holders, sizes)
        ]
        if sum(sizes) > len(zone):
            allocations = _share(zone, local)
        else:
            allocations = _ZoneAssigner(zone, group_of, local).assign(sizes, floor)
        for index, allocation in zip(holders, allocations):
            assigned[index] |= CpuSet(allocation)
    return assigned


def _share(zone: CpuSet, demands: Sequence[Demand]) -> list[Allocation]:
    """Give one unit to each worker when there are more workers than units, sharing evenly."""
    even, spare = divmod(len(demands), len(zone))
    load = dict.fromkeys(zone, 0)
    allocations: list[Allocation] = [[] for _ in demands]
    for allocation, demand in zip(allocations, demands):
        for unit in demand.previous & zone:
            if load[unit] < even or (load[unit] == even and spare):
                spare -= load[unit] == even
                load[unit] += 1
                allocation.append(unit)
                break
    slots = (unit for level in range(even + 1) for unit in zone if load[unit] <= level)
    for allocation in allocations:
        if not allocation:
            allocation.append(next(slots))
    return allocations


class _ZoneAssigner:
    """Assigns the units of one zone (see `allot`) that has enough for all of its workers."""

    def __init__(self, zone: CpuSet, group_of: Sequence[int], demands: Sequence[Demand]) -> None:
        self.zone, self.group_of, self.demands = zone, group_of, demands
        alike: dict[tuple[float, int], list[int]] = defaultdict(list)
        for index, demand in enumerate(demands):
            alike[demand.weight, min(demand.cap, len(zone))].append(index)
        self.equivalents = list(alike.values())  # workers that could swap allocations
        self.groups = list(self._free([]).values())

    def assign(self, sizes: list[int], floor: int | None) -> list[Allocation]:
        """Find the layout that touches the fewest groups, then the least movement to reach it."""
        best = consecutive_slices([unit for group in self.groups for unit in group], sizes)
        if self._spread(best)[1] > 1:
            best = min(best, self._packed(sizes), key=self._spread)
        if floor and floor < min(sizes) and not self._is_compact(best):
            smaller = ([size] * len(sizes) for size in range(min(sizes) - 1, floor - 1, -1))
            best = next(filter(self._is_compact, map(self._packed, smaller)), best)
        if not any(demand.previous or demand.home for demand in self.demands):
            return best
        from_previous = self._from_previous([len(allocation) for allocation in best])
        if self._spread(from_previous) <= self._spread(best):
            return from_previous
        had = [(w.previous & w.home or w.previous or w.home) & self.zone for w in self.demands]
        return permute_to_fit(best, had, self.equivalents, self._free([]))

    def _spread(self, allocations: list[Allocation]) -> tuple[int, int]:
        """How many groups the allocations touch: in total, and the most that one touches."""
        touched = [len({self.group_of[unit] for unit in allocation}) for allocation in allocations]
        return sum(touched), max(touched)

    def _is_compact(self, allocations: list[Allocation]) -> bool:
        """Whether no allocation would fit in fewer groups than it touches."""
        sizes = sorted(map(len, self.groups), reverse=True)
        return all(
            sum(sizes[: self._spread([allocation])[0] - 1]) < len(allocation)
            for allocation in allocations
        )

    def _free(self, allocations: list[Allocation]) -> dict[int, Allocation]:
        """The units that no allocation has, by group."""
        groups: dict[int, Allocation] = defaultdict(list)
        for unit in self.zone - CpuSet(unit for allocation in allocations for unit in allocation):
            groups[self.group_of[unit]].append(unit)
        return groups

    def _packed(self, sizes: list[int]) -> list[Allocation]:
        """Allocations of about these sizes that follow the boundaries between groups."""
        cap = self.demands[0].cap
        if len(self.equivalents) == 1 and cap * len(sizes) >= len(self.zone):
            allocations = assign_by_group_sets(self.groups, len(sizes), min(sizes))
            if max(map(len, allocations)) <= cap:
                return allocations
        return self._by_group(sizes)

    def _by_group(self, sizes: list[int]) -> list[Allocation]:
        """Give all their smallest share, then each leftover unit to a worker in its group."""
        least = list(sizes)
        for equivalents in self.equivalents:
            smallest = min(sizes[index] for index in equivalents)
            for index in equivalents:
                least[index] = smallest
        allocations: list[Allocation] = [[] for _ in sizes]
        free = self._grow(allocations, least)
        touched = [{self.group_of[unit] for unit in allocation} for allocation in allocations]
        for unit in (unit for group in free.values() for unit in group):
            group = self.group_of[unit]
            candidates = [
                (group not in touched[index], len(allocations[index]) / demand.weight, index)
                for index, demand in enumerate(self.demands)
                if len(allocations[index]) < demand.cap
            ]
            if not candidates:
                break
            allocations[min(candidates)[2]].append(unit)
            touched[min(candidates)[2]].add(group)
        return allocations

    def _grow(self, allocations: list[Allocation], sizes: list[int]) -> dict[int, Allocation]:
        """Fill each allocation up to its size, and return the units still free."""
        free = self._free(allocations)
        for index in sorted(range(len(allocations)), key=lambda i: (not allocations[i], -sizes[i])):
            allocation = allocations[index]
            while missing := sizes[index] - len(allocation):
                own = [
                    free[group] for group in sorted({self.group_of[unit] for unit in allocation})
                ]
                fitting = [units for units in free.values() if len(units) >= missing]
                if any(own):
                    source = max(own, key=len)
                elif allocation and fitting:  # a remainder should not break into a whole group
                    source = min(fitting, key=len)
                else:
                    source = max(free.values(), key=len)
                allocation += source[:missing]
                del source[:missing]
        return free

    def _from_previous(self, sizes: list[int]) -> list[Allocation]:
        """Allocations of these sizes that keep as much as they can of what each worker had."""
        had = [(demand.previous or demand.home) & self.zone for demand in self.demands]
        sizes = list(sizes)
        for equivalents in self.equivalents:
            left, changing = sorted(sizes[index] for index in equivalents), []
            for index in equivalents:
                if len(had[index]) in left:
                    sizes[index] = left.pop(left.index(len(had[index])))
                else:
                    changing.append(index)
            for index in sorted(changing, key=lambda index: -len(had[index])):
                sizes[index] = left.pop()
        allocations, taken = [], CpuSet()
        for demand, units, size in zip(self.demands, had, sizes):
            in_group = Counter(self.group_of[unit] for unit in units)
            order = [
                (unit not in demand.home, -in_group[self.group_of[unit]], self.group_of[unit], unit)
                for unit in units - taken
            ]
            allocations.append([rank[-1] for rank in sorted(order)[:size]])
            taken |= CpuSet(allocations[-1])
        self._grow(allocations, sizes)
        return allocations
