"""What a worker could borrow under a plan. This reads no file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from .._base.cpuset import CpuSet
from .._ledger.records import Assignment
from .._planner.model import Request
from .._planner.scope import scope_of, thread_limit
from .._system.machine.model import Topology


class LendableGroup(NamedTuple):
    """Cores, or threads of a quota, that are lent as one. All its `owners` must be idle."""

    owners: tuple[str, ...]
    cpus: frozenset[int]
    threads: int


def find_groups(
    topology: Topology, request: Request, own: str, assignments: Mapping[str, Assignment]
) -> tuple[list[LendableGroup], int]:
    """The groups that the worker `own` may borrow, and the most threads that they allow.

    The nearest come first. The first has no threads if other workers share this one's cores.
    """
    assignment, scope = assignments[own], scope_of(topology, request)
    limit = thread_limit(request, scope.cpus, len(topology.cores_in(scope.cpus)))
    if quotas := request.limits.tight_quotas:
        limit = min(limit, *(quota.threads for quota in quotas))
    peers = {
        name: other
        for name, other in assignments.items()
        if not assignment.quota or other.quota == assignment.quota
    }
    if assignment.placement.pinned:
        lendable = _of_cores(topology, request, scope.cpus, own, peers)
    else:
        lendable = _of_threads(topology, request, own, peers)
    lendable = [p for p in lendable if not p.threads or all(assignments[o].lends for o in p.owners)]
    widest = min(limit, assignment.placement.threads + sum(group.threads for group in lendable))
    return (
        (lendable, widest)
        if widest > assignment.placement.threads
        else ([], assignment.placement.threads)
    )


def _of_cores(
    topology: Topology,
    request: Request,
    reach: CpuSet,
    own: str,
    assignments: Mapping[str, Assignment],
) -> list[LendableGroup]:
    mine = assignments[own].placement.cpus
    my_cores = topology.cores_in(mine)
    reach &= topology.cpus_of(topology.nodes_of(mine)) or topology.online
    core_of = {cpu: core for core in topology.cores for cpu in core.cpus}
    owners: dict[CpuSet, list[str]] = defaultdict(list)
    for name, assignment in assignments.items():
        if name != own and assignment.placement.pinned:
            cores = (core_of[cpu].cpus for cpu in assignment.placement.cpus if cpu in core_of)
            owners[CpuSet.union(cores)].append(name)
    sharers = tuple(name for cpus, names in owners.items() if cpus & mine for name in names)
    caches, kinds = {core.l3 for core in my_cores}, {core.kind for core in my_cores}
    ranked = []
    for whole, names in owners.items():
        cpus = whole & reach
        if not cpus or whole & mine:
            continue
        if not request.options.smt:
            cpus = CpuSet((core_of[cpu].cpus & cpus).first for cpu in cpus)
        core = core_of[cpus.first]
        # Going round from its own place, each borrower starts with a different neighbour.
        rank = (core.l3 not in caches, core.kind not in kinds, cpus.first < mine.first, cpus.first)
        ranked.append((rank, LendableGroup(tuple(names), frozenset(cpus), len(cpus))))
    return _after_sharers(sharers, [group for _, group in sorted(ranked)])


def _of_threads(
    topology: Topology, request: Request, own: str, assignments: Mapping[str, Assignment]
) -> list[LendableGroup]:
    """Floating workers lend threads. Where they outnumber the budget, several share each."""
    cpus = assignments[own].placement.cpus
    names = [
        name
        for name, assignment in assignments.items()
        if not assignment.placement.pinned
        and assignment.placement.cpus == cpus
        and assignment.lends
    ]
    budget = len(topology.cores_in(cpus))
    budget = max(1, min([budget, *(quota.threads for quota in request.limits.tight_quotas)]))
    sharing = [tuple(names[first::budget]) for first in range(min(budget, len(names)))]
    place = names.index(own) % budget
    others = [
        LendableGroup(
            group, frozenset(), min(assignments[name].placement.threads for name in group)
        )
        for group in sharing[place + 1 :] + sharing[:place]
    ]
    return _after_sharers(tuple(name for name in sharing[place] if name != own), others)


def _after_sharers(sharers: tuple[str, ...], others: list[LendableGroup]) -> list[LendableGroup]:
    return [LendableGroup(sharers, frozenset(), 0), *others] if sharers else others
