"""Fixes that are whole: each has every setting that the launch needs afterwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from servepin import CpuSet
from servepin.hooks import Launch

from ..config.binding import BIND
from ..config.change import Change, either
from .cache import smaller_cache
from .derive import Layout, binding_change, derive, memory_nodes_change
from .memory import overflows
from .settings import CACHE, MEMORY_NODES, Settings, changed, read_settings
from .stock import cpu_nodes, memory_homes

LET_RUN_DERIVE = f"unset {BIND} and start with `servepin run`"


def completed(change: Change, launch: Launch) -> Change:
    """The change, with the memory nodes and the cache size that it would make necessary."""
    after = read_settings(changed(launch, change))
    machine = launch.machine
    if after and after.groups and len(after.groups) == after.ranks.local and all(after.groups):
        misplaced = memory_homes(after, machine) != cpu_nodes(after, machine)
        if misplaced and "device_ids" not in after.flags:
            change = change.then(memory_nodes_change(launch, after.groups))
            after = read_settings(changed(launch, change))
    if after and overflows(after, machine):
        cache = smaller_cache(after, launch)
        # The variable and the flag contradict each other, so only the one in use is changed.
        if not ("cache" in after.flags if cache.env else CACHE in launch.env):
            change = change.then(cache)
    return change


def good_binding(
    settings: Settings, launch: Launch, *, same_cores: bool = True, flags: Sequence[str] = ()
) -> Change:
    """Groups for the ranks: on the user's own cores if those will do, else on the same nodes.

    `flags` are parallel sizes to pass as well, which the groups are then made for.
    """
    if flags and (resized := read_settings(changed(launch, Change(flags)))):
        settings = resized._replace(groups=settings.groups)
    topology, allowed = launch.machine.topology, launch.machine.limits.cpus
    named = CpuSet.union(settings.groups or ()) & allowed
    own_cores = CpuSet.union(core.cpus for core in topology.cores_in(named)) & allowed
    unbound = settings._replace(groups=None, reserved=None, memory_nodes=None)
    layout = None
    if same_cores and named and not launch.machine.limits.tight_quotas:
        reserved = 0 if allowed - own_cores else 1
        layout = _derive_on(own_cores, unbound._replace(reserved=reserved), launch)
    if (
        layout is None
        or min(map(len, layout.groups), default=0) < 2
        or topology.nodes_of(CpuSet.union(layout.groups)) != topology.nodes_of(named)
    ):
        nodes = topology.nodes_of(named) if all(settings.groups or ()) else CpuSet()
        layout = _derive_on(topology.cpus_of(nodes) & allowed or allowed, unbound, launch)
    change = Change(flags).then(binding_change(settings, layout))
    if MEMORY_NODES in launch.env and layout.groups:
        change = change.then(memory_nodes_change(launch, layout.groups))
    return completed(change, launch)


def rebinding_fix(settings: Settings, launch: Launch, *, same_cores: bool = True) -> str:
    """The fix for groups that are poorly chosen."""
    run = LET_RUN_DERIVE if settings.groups else "start with `servepin run`"
    return either(good_binding(settings, launch, same_cores=same_cores), run)


def _derive_on(cpus: CpuSet, settings: Settings, launch: Launch) -> Layout:
    machine = launch.machine._replace(limits=launch.machine.limits._replace(cpus=cpus))
    return derive(settings, replace(launch, machine=machine), only_if_sure=False)
