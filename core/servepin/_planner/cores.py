"""Assign whole cores to the workers that will be pinned. A core is named by its index."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from .._base.cpuset import CpuSet
from .._system.machine.model import Core
from .assign import assign
from .domains import CoreDomain, choose_domains
from .shares import Demand, divide


def overlapping_groups(demands: Sequence[Demand]) -> list[list[int]]:
    """The indices of the demands, grouped so that no core is allowed to two different groups."""
    regions: list[CpuSet] = []
    for units in dict.fromkeys(demand.units for demand in demands):
        joined = CpuSet.union([units, *(region for region in regions if region & units)])
        regions = [*(region for region in regions if not region & units), joined]
    return [[i for i, demand in enumerate(demands) if demand.units <= region] for region in regions]


def assign_cores(cores: Sequence[Core], demands: Sequence[Demand]) -> list[CpuSet]:
    """The cores for each demand of one overlapping group.

    First each worker gets its areas: one core domain if there are at least as many workers as
    NUMA nodes, and whole nodes otherwise. Then each area's cores are divided among its workers.
    """
    by_domain: dict[tuple[int, int], list[int]] = defaultdict(list)
    for index in CpuSet.union(demand.units for demand in demands):
        by_domain[cores[index].node, cores[index].kind].append(index)
    domains = [CoreDomain(*key, CpuSet(members)) for key, members in sorted(by_domain.items())]
    nodes = [
        CpuSet.union(domain.cores for domain in domains if domain.node == node)
        for node in sorted({domain.node for domain in domains})
    ]
    floor = None
    if len(demands) >= len(nodes):
        areas = [domain.cores for domain in domains]
        places = [CpuSet([place]) for place in choose_domains(demands, domains)]
        if len({(demand.units, demand.weight, demand.cap) for demand in demands}) == 1:
            floor = max(1, min(len(areas[own.first]) // n for own, n in Counter(places).items()))
    else:
        areas = nodes
        sockets = [cores[node.first].package for node in nodes]
        places = assign([_in_nodes(demand, nodes) for demand in demands], sockets)
    l3_of = [core.l3 if core.l3 >= 0 else -2 - core.package for core in cores]
    given = _assign_areas(demands, areas, places, l3_of, floor)
    if _double_booked(given) and len({demand.units for demand in demands}) > 1:
        # Overlapping cpusets can need a chain of moves, which only a matching finds.
        matched = assign([demand._replace(cap=1) for demand in demands], l3_of)
        if _double_booked(matched) < _double_booked(given):
            areas = [domain.cores for domain in domains]
            places = [_touched(areas, core) for core in matched]
            given = _assign_areas(demands, areas, places, l3_of, None)
    return given


def _double_booked(allocations: Sequence[CpuSet]) -> int:
    """How many times a core is given out that another worker already has."""
    return sum(map(len, allocations)) - len(CpuSet.union(allocations))


def _touched(areas: Sequence[CpuSet], cores: CpuSet) -> CpuSet:
    """The indices of the areas that contain any of these cores."""
    return CpuSet(place for place, area in enumerate(areas) if area & cores)


def _assign_areas(
    demands: Sequence[Demand],
    areas: Sequence[CpuSet],
    places: Sequence[CpuSet],
    l3_of: Sequence[int],
    floor: int | None,
) -> list[CpuSet]:
    """Divide each area's cores among the demands whose entry in `places` names that area."""
    # A cap is spread evenly over a worker's nodes.
    caps = [
        dict(
            zip(
                own, divide(demand.cap, [1] * len(own), [len(areas[p] & demand.units) for p in own])
            )
        )
        for demand, own in zip(demands, places)
    ]
    given = [CpuSet()] * len(demands)
    for place, area in enumerate(areas):
        here = [index for index, own in enumerate(places) if place in own]
        local = [
            Demand(
                demands[i].units & area,
                demands[i].weight,
                caps[i][place],
                demands[i].previous & area,
            )
            for i in here
        ]
        for index, allocation in zip(here, assign(local, l3_of, floor) if here else ()):
            given[index] |= allocation
    return given


def _in_nodes(demand: Demand, nodes: Sequence[CpuSet]) -> Demand:
    """The same demand with whole NUMA nodes as its units, in place of cores."""
    sizes = sorted(len(node & demand.units) for node in nodes if node & demand.units)
    needed = next((n for n in range(1, len(sizes)) if sum(sizes[:n]) >= demand.cap), len(sizes))
    units, previous, home = (
        _touched(nodes, c) for c in (demand.units, demand.previous, demand.home)
    )
    return Demand(units, demand.weight, needed, previous, home)
