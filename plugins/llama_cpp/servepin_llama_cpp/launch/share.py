"""The cores that one llama-server gets, and the threads that it would run."""

from __future__ import annotations

from typing import NamedTuple

from servepin import Finding, Machine, Options, Placement, Topology
from servepin.hooks import Launch

from ..config.settings import Count, Settings

CLAIM = "llama-server"


class Share(NamedTuple):
    """`placement.threads` is the most that fit. `threads` is for a command that gives no count."""

    placement: Placement
    threads: int
    findings: list[Finding]


def share_of(launch: Launch, settings: Settings) -> Share:
    """The user's own CPU mask, else a core for each thread asked for, else all that is free."""
    machine, options = launch.machine, launch.options
    if masked := settings.mask & machine.limits.cpus:
        plan = launch.share(CLAIM, options._replace(cpus=masked, node=None))
        quota = machine.limits.quota
        fit = len(masked) if quota is None else max(1, min(len(masked), int(quota)))
        placement = plan.placements[0]._replace(cpus=masked, threads=fit)
    else:
        plan = launch.share(CLAIM, _sized_for_counts(options, settings, machine))
        (placement,) = plan.placements
    # Threads advance in step, so one on a slow core holds back all the others.
    kinds = [core.kind for core in machine.topology.cores_in(placement.cpus)]
    most = placement.threads if options.smt else kinds.count(min(kinds))
    return Share(placement, min(placement.threads, most), plan.findings)


def _sized_for_counts(options: Options, settings: Settings, machine: Machine) -> Options:
    if not settings.has_main_count or settings.is_router:
        return options
    wanted = max(threads_of(count, machine.topology) for count in settings.counts)
    cpus = machine.limits.cpus
    cores = len(machine.topology.cores_in(cpus))
    is_explicit = all(count.given > 0 for count in settings.counts)
    if is_explicit and cores < wanted <= len(cpus):  # the user counts on every hardware thread
        return options._replace(smt=True)
    return options._replace(cores=min(wanted, options.cores or wanted))


def threads_of(count: Count, topology: Topology) -> int:
    """Zero or less stands for every CPU of the host."""
    return count.given if count.given > 0 else len(topology.online)


def default_threads(topology: Topology) -> int:
    """What the server runs at least when it is told nothing, whatever its mask and quota.

    It counts the host's cores, or on Intel's hybrid CPUs the fast ones.
    """
    return sum(core.kind == 0 for core in topology.cores)
