"""Derive ranks and their CPU groups together. The core's planner picks the cores."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from servepin import CpuSet, Finding, Limits, Options, Placement, Request, plan, thread_cap
from servepin.hooks import Launch

from ..config.binding import BIND, format_groups
from ..config.change import Change
from ..config.parallel_sizes import doubt_about, resized
from ..config.ranks import Ranks
from .settings import MEMORY_NODES, Settings

CLAIM = "vllm"


class Layout(NamedTuple):
    """The ranks of a server and their CPUs.

    `claimed` is what the server holds in the ledger. Without `groups`, each rank runs `threads`
    threads that are not pinned.
    """

    ranks: Ranks
    groups: Sequence[CpuSet]
    claimed: Placement
    threads: int = 0
    findings: Sequence[Finding] = ()


def sized_for(settings: Settings, count: int, *, only_if_sure: bool = True) -> Ranks | None:
    """Sizes for `count` ranks that change none of those that the user gave."""
    ranks, model = settings.ranks, settings.model
    if count == ranks.local:
        return ranks
    if "tp" in settings.flags or ranks.spans_hosts:  # other hosts must agree on the sizes
        return None
    sized = resized(ranks, count, model, keep_pp="pp" in settings.flags)
    return None if sized and only_if_sure and doubt_about(sized, ranks, model) else sized


def binding_change(settings: Settings, layout: Layout) -> Change:
    """The flags and variables that give vLLM this layout."""
    flags = layout.ranks.flags_since(settings.ranks)
    if layout.groups:
        return Change(flags, {BIND: format_groups(layout.groups)})
    unbound = settings.release.no_binding(layout.ranks.local)
    return Change(flags, {BIND: unbound, "OMP_NUM_THREADS": str(layout.threads)})


def memory_nodes_change(launch: Launch, groups: Sequence[CpuSet]) -> Change:
    """The variable that binds each group's memory to its nearest node."""
    return Change(env={MEMORY_NODES: ",".join(map(str, memory_nodes(launch, groups)))})


def memory_nodes(launch: Launch, groups: Sequence[CpuSet]) -> list[int]:
    """The allowed memory node that is nearest to each group."""
    allowed = launch.machine.limits.cpus
    lowest = (CpuSet([(group & allowed or allowed).first]) for group in groups)
    return [_place(launch, cpu, 1)[0].nodes.first for cpu in lowest]


def derive(settings: Settings, launch: Launch, *, only_if_sure: bool = True) -> Layout:
    """Equal groups on the free cores, with one rank on each NUMA node if the model allows it.

    With `only_if_sure`, ranks are added only where the model is known to allow them.
    """
    options = launch.options._replace(reserve=0)
    if options.node is None and options.cpus is None and settings.memory_nodes:
        with_cpus = launch.machine.topology.nodes_of(launch.machine.limits.cpus)
        listed = CpuSet(node for node in settings.memory_nodes if node in with_cpus)
        options = options._replace(node=listed or None)
    reserve = launch.options.reserve or (1 if settings.reserved is None else settings.reserved)
    offer = launch.share(CLAIM, options)
    share, cap = offer.placements[0], thread_cap(launch.env)
    if settings.unbound_by or not share.pinned:
        # A quota is time, and the front end needs far less of it than a core.
        kept = reserve if share.pinned else launch.options.reserve
        threads = max(1, (share.threads - kept) // settings.ranks.local)
        return Layout(settings.ranks, (), share, min(threads, cap or threads), offer.findings)

    ranks, pool = _choose_nodes(settings, launch, share.cpus, reserve, only_if_sure)
    # Cores that no rank can use serve the front end at no cost. Nodes that the user's own -tp
    # leaves are kept whole, for another server.
    unused = CpuSet() if "tp" in settings.flags else share.cpus - pool
    unused |= CpuSet() if options.cores else _slower_cpus(launch, options, pool)
    cores = launch.machine.topology.cores_in(unused)[::-1][:reserve]
    front_end = CpuSet((core.cpus & unused).first for core in cores)
    groups = _equal_groups(launch, pool, ranks.local, reserve - len(front_end))
    size = min(*map(len, groups), cap or len(pool), max(1, share.threads // ranks.local))
    order = settings.memory_nodes or ()
    groups = _in_order(launch, [CpuSet(list(group)[:size]) for group in groups], order)
    nodes = CpuSet(memory_nodes(launch, groups))
    home = launch.machine.topology.nodes_of(pool)
    claimed = Placement(pool | front_end, nodes, size * len(groups), pinned=True, home=home)
    return Layout(ranks, groups, claimed, findings=offer.findings)


def _choose_nodes(
    settings: Settings, launch: Launch, cpus: CpuSet, reserve: int, only_if_sure: bool
) -> tuple[Ranks, CpuSet]:
    """The sizes that put the most cores to work at one rank a node, and those nodes' CPUs."""
    cores = launch.machine.topology.cores_in(cpus)
    by_size = Counter(core.node for core in cores).most_common()
    choices = [
        (count * size, -count, ranks)
        for count, (_, size) in enumerate(by_size, start=1)
        if count + reserve <= len(cores)
        and (ranks := sized_for(settings, count, only_if_sure=only_if_sure))
    ]
    ranks = max(choices)[2] if choices else settings.ranks
    nodes = {node for node, _ in by_size[: ranks.local]}
    return ranks, CpuSet.union(core.cpus for core in cores if core.node in nodes) & cpus


def _slower_cpus(launch: Launch, options: Options, pool: CpuSet) -> CpuSet:
    """The free CPUs that are of a slower kind than all of the pool."""
    topology = launch.machine.topology
    free = launch.share(CLAIM, options._replace(pin=False)).placements[0].cpus
    slowest = max(core.kind for core in topology.cores_in(pool))
    return CpuSet.union(core.cpus for core in topology.cores if core.kind > slowest) & free


def _equal_groups(launch: Launch, pool: CpuSet, count: int, reserve: int) -> list[CpuSet]:
    """`count` groups of one size within `pool`, which leave `reserve` cores free if they can."""
    topology = launch.machine.topology
    smallest = min(placement.threads for placement in _place(launch, pool, count))
    cores = max(1, min(smallest, (len(topology.cores_in(pool)) - reserve) // count))
    return [
        CpuSet.union(core.cpus for core in topology.cores_in(placement.cpus)) & pool
        for placement in _place(launch, pool, count, cores)
    ]


def _place(
    launch: Launch, cpus: CpuSet, count: int, cores: int | None = None
) -> tuple[Placement, ...]:
    request = Request(CLAIM, Limits(cpus, launch.machine.limits.nodes), Options(cores=cores))
    return plan(launch.machine.topology, [request] * count).placements


def _in_order(launch: Launch, groups: list[CpuSet], listed: Sequence[int]) -> list[CpuSet]:
    """Sort the groups by node, in the user's order, so that a replica's ranks are near."""

    def position(group: CpuSet) -> tuple[int, int, int]:
        node = launch.machine.topology.nodes_of(group).first
        return listed.index(node) if node in listed else len(listed), node, group.first

    return sorted(groups, key=position)
