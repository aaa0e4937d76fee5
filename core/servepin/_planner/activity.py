"""Adjusting a plan to how busy the workers are. docs/planner.md states the rules."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from .._base.cpuset import CpuSet
from .._system.machine.model import Topology
from .model import Placement, Plan, Request
from .plan import CORES_SHARED, plan
from .scope import scope_of


def follow_activity(
    topology: Topology, requests: Sequence[Request], fair: Plan
) -> tuple[list[Placement], set[int]]:
    """The placements for live workers, and the indices of those that gave their share up.

    `fair` is the plan for the same requests when all are taken to be busy.
    """
    placements, concerns = list(fair.placements), dict(enumerate(fair.concerns))
    yielded: set[int] = set()
    if any(request.activity == "busy" for request in requests):
        working = [index for index, request in enumerate(requests) if request.activity != "idle"]
        reduced = plan(topology, _reduced_requests(requests, working))
        if _helps_the_busy(requests, fair, dict(zip(working, reduced.placements))):
            concerns = dict(zip(working, reduced.concerns))
            for index, placement in zip(working, reduced.placements):
                placements[index] = placement
            yielded = _displace_idle(topology, requests, placements, working)
    sharing = [i for i, found in concerns.items() if CORES_SHARED.code in [f.code for f in found]]
    if any(requests[index].activity for index in sharing):
        _float_oversubscribed(topology, requests, placements, sharing)
    return placements, yielded


def _reduced_requests(requests: Sequence[Request], working: list[int]) -> list[Request]:
    """The requests of the workers that are not idle, with the light ones held to one thread."""
    idle = Counter(request.name for request in requests if request.activity == "idle")
    reduced = []
    for request in (requests[index] for index in working):
        options = request.options
        if options.workers:  # the idle ones have started, and need no room kept for them
            options = options._replace(workers=max(1, options.workers - idle[request.name]))
        light = request.activity == "light" and options.weight <= 1
        threads = 1 if light else request.max_threads
        reduced.append(request._replace(options=options, max_threads=threads))
    return reduced


def _helps_the_busy(requests: Sequence[Request], fair: Plan, new: dict[int, Placement]) -> bool:
    """Whether a busy worker gains threads, or no longer has to share its core."""
    return any(
        requests[index].activity == "busy"
        and (
            placement.threads > fair.placements[index].threads
            or (
                len(new) < len(requests)
                and any(finding.code == CORES_SHARED.code for finding in fair.concerns[index])
            )
        )
        for index, placement in new.items()
    )


def _displace_idle(
    topology: Topology, requests: Sequence[Request], placements: list[Placement], working: list[int]
) -> set[int]:
    """Give one thread, and no core of its own, to each idle worker whose cores are now in use."""
    in_use = CpuSet.union(placements[index].cpus for index in working if _owns(requests[index]))
    taken = CpuSet.union(core.cpus for core in topology.cores_in(in_use))
    displaced = {
        index
        for index, request in enumerate(requests)
        if request.activity == "idle" and placements[index].cpus & taken
    }
    for index in displaced:
        if requests[index].options.pin is None:
            placements[index] = _floating(topology, requests[index], placements[index])
        placements[index] = placements[index]._replace(threads=1)
    return displaced


def _owns(request: Request) -> bool:
    return request.options.gpu is None


def _float_oversubscribed(
    topology: Topology, requests: Sequence[Request], placements: list[Placement], sharing: list[int]
) -> None:
    """Unpin the workers of each node where some share a core.

    Only the kernel can react quickly enough to keep two busy workers off one core while another
    core idles.
    """
    crowded = topology.nodes_of(CpuSet.union(placements[index].cpus for index in sharing))
    held = CpuSet.union(p.cpus for r, p in zip(requests, placements) if r.fixed and p.pinned)
    for index, (request, placement) in enumerate(zip(requests, placements)):
        automatic = (
            request.options.pin is None and not request.fixed and not request.options.reserve
        )
        if placement.pinned and automatic and topology.nodes_of(placement.cpus) & crowded:
            floating = _floating(topology, request, placement)
            if floating.cpus - held != placement.cpus:  # or else it has nowhere else to run
                placements[index] = floating._replace(cpus=floating.cpus - held or floating.cpus)


def _floating(topology: Topology, request: Request, placement: Placement) -> Placement:
    """The placement unpinned, on the CPUs that the request may use on the same nodes."""
    if not placement.pinned:
        return placement
    near = topology.cpus_of(topology.nodes_of(placement.cpus))
    cpus = scope_of(topology, request).cpus & near | placement.cpus
    return placement._replace(cpus=cpus, pinned=False)
