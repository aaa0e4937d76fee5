"""Predict where vLLM itself would put each rank's threads and memory."""

from __future__ import annotations

from collections.abc import Sequence

from servepin import CpuSet, Machine

from .settings import Settings


def visible_nodes(settings: Settings, machine: Machine) -> list[list[int]]:
    """For each replica, the allowed memory nodes that vLLM lets it see."""
    ranks, allowed = settings.ranks, machine.limits.nodes
    listed: Sequence[int] | None = settings.memory_nodes
    unsliced = settings.env_memory_nodes if settings.release.ignores_assigned_nodes else listed
    nodes = [node for node in (allowed if unsliced is None else unsliced) if node in allowed]
    if ranks.dp == 1 or settings.placed_elsewhere:
        return [nodes] * ranks.replicas
    # Replicas take their nodes by position, whatever the groups say.
    listed, size = range(ranks.local) if listed is None else listed, ranks.per_replica
    slices = (listed[first : first + size] for first in range(0, ranks.local, size))
    if settings.release.ignores_assigned_nodes:  # an incomplete slice still fails at startup
        return [nodes if len(own) == size else [] for own in slices]
    return [[node for node in own if node in allowed and len(own) == size] for own in slices]


def bound_groups(settings: Settings, machine: Machine) -> Sequence[CpuSet]:
    """The user's groups, or those of `auto`. Empty where vLLM binds none or would not start."""
    if settings.unbound_by:
        return ()
    if settings.groups is not None:
        return settings.groups
    size, replicas = settings.ranks.per_replica, visible_nodes(settings, machine)
    if not settings.auto or any(len(nodes) < size for nodes in replicas):
        return ()
    return [group for nodes in replicas for group in _auto(settings, machine, nodes[:size])]


def _auto(settings: Settings, machine: Machine, nodes: Sequence[int]) -> list[CpuSet]:
    """vLLM's `auto`: a node for each rank, the last CPU of each core, and the last cores spare."""
    allowed = machine.limits.cpus
    cores = machine.topology.cores_in(allowed)
    lists = [
        sorted(max(core.cpus & allowed) for core in cores if max(core.node, 0) == node)
        for node in nodes
    ]
    reserved = settings.reserved
    if reserved is None:
        reserved = len(nodes) * (2 if "kv_transfer" in settings.flags else 1)
    each, extra = divmod(reserved if reserved < sum(map(len, lists)) else 0, len(nodes))
    held = [each + (rank >= len(nodes) - extra) for rank in range(len(nodes))]
    return [CpuSet(cpus[: max(0, len(cpus) - count)]) for cpus, count in zip(lists, held)]


def cpu_nodes(settings: Settings, machine: Machine) -> list[int]:
    """For each rank, the node of its lowest CPU, which is where vLLM looks for memory."""
    mask = settings.start_mask or machine.limits.cpus
    groups = bound_groups(settings, machine) or [mask] * settings.ranks.local
    lowest = (CpuSet([group.first] if group else []) for group in groups[: settings.ranks.local])
    return [machine.topology.nodes_of(cpu).first for cpu in lowest]


def memory_homes(settings: Settings, machine: Machine) -> list[int]:
    """For each rank, the node that it binds its memory to. Empty where vLLM would not start."""
    replicas = visible_nodes(settings, machine)
    if not all(replicas):
        return []
    seen = (nodes for nodes in replicas for _ in range(settings.ranks.per_replica))
    return [
        node if node in nodes else nodes[0]
        for node, nodes in zip(cpu_nodes(settings, machine), seen)
    ]
