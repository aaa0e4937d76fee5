"""Check that the ranks agree with the CPU groups and the NUMA nodes."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence

from servepin import CpuSet, Finding, FindingCode
from servepin.hooks import Launch

from ...config.binding import BIND
from ...config.change import either
from ...config.group_count import missing_groups, surplus_groups
from ..advice import completed, good_binding, rebinding_fix
from ..derive import memory_nodes_change
from ..settings import MEMORY_NODES, Settings
from ..stock import visible_nodes

BINDING_IGNORED = FindingCode(
    "vllm-binding-ignored",
    "Only vLLM's `mp` executor applies the binding. Under Ray or an external launcher, or with "
    "one rank and `VLLM_ENABLE_V1_MULTIPROCESSING=0`, the groups have no effect. Use the `mp` "
    "executor, or unset the binding.",
)
NO_MEMORY_NODE = FindingCode(
    "vllm-no-memory-node",
    "A replica is left without an allowed memory node, and its worker stops. Data-parallel "
    "replicas take nodes by position, whatever their groups say. Set `CPU_VISIBLE_MEMORY_NODES` "
    "to one allowed node for each rank, as `servepin run` does.",
)
TOO_FEW_NODES = FindingCode(
    "vllm-too-few-nodes",
    "vLLM's `auto` binding needs one NUMA node for each rank, and stops when there are fewer. "
    "Explicit groups may share a node: write them, or use `servepin run`.",
)


def check_ranks(settings: Settings, launch: Launch) -> Iterator[Finding]:
    if settings.groups is not None and (finding := _count(settings, launch, settings.groups)):
        yield finding
    yield from _nodes(settings, launch)


def _count(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Finding | None:
    ranks, model = settings.ranks, settings.model
    complete = functools.partial(completed, launch=launch)
    if cause := settings.unbound_by:
        removal = f"remove `{cause}`" if cause.startswith("-") else f"unset {cause.split('=')[0]}"
        message = f"With {cause}, nothing applies {BIND}."
        return BINDING_IGNORED.error(message, either(removal, f"unset {BIND}"))
    if len(groups) < ranks.local:
        same_ranks = settings._replace(flags={**settings.flags, "tp": ranks.tp})
        derived = str(good_binding(same_ranks, launch))
        return missing_groups(groups, ranks, model, complete, derived)
    return surplus_groups(groups, ranks, model, launch.machine.topology, complete)


def _nodes(settings: Settings, launch: Launch) -> Iterator[Finding]:
    ranks, allowed = settings.ranks, launch.machine.limits.nodes
    replicas = visible_nodes(settings, launch.machine)
    if not all(replicas):
        wanted = ",".join(map(str, settings.memory_nodes or ()))
        source = f"it is given nodes {wanted}" if wanted else "replicas take nodes by position"
        if settings.groups and all(settings.groups):
            change = completed(memory_nodes_change(launch, settings.groups), launch)
        else:
            change = good_binding(settings, launch)
        unset = f"unset {MEMORY_NODES} and " if MEMORY_NODES in launch.env else ""
        yield NO_MEMORY_NODE.error(
            f"Replica {replicas.index([])} would find no memory node: {source}, and the allowed "
            f"nodes are {allowed}.",
            either(f"remove `--device-ids` and {change}")
            if "device_ids" in settings.flags
            else either(change, f"{unset}start with `servepin run`"),
        )
    elif settings.auto and (seen := min(map(len, replicas))) < ranks.per_replica:
        yield TOO_FEW_NODES.error(
            f"vLLM's auto binding needs a node for each of {ranks.per_replica} ranks, and "
            f"sees {seen}. It would stop with an AssertionError.",
            rebinding_fix(settings, launch),
        )
