"""Check the user's own groups and nodes against servepin's options and other servers."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import CpuSet, Finding, FindingCode, counted
from servepin.hooks import Launch

from ...config.binding import BIND
from ..settings import MEMORY_NODES, Settings

OPTION_CONFLICT = FindingCode(
    "vllm-option-conflict",
    "An option of `servepin run` rules out what `VLLM_CPU_OMP_THREADS_BIND` or "
    "`CPU_VISIBLE_MEMORY_NODES` asks for, and servepin does not guess which you meant. Remove the "
    "option, or unset the variable.",
)
CORES_HELD = FindingCode(
    "vllm-cores-held",
    "Your groups name cores that another running server holds. They are kept as you wrote them, "
    "so both servers slow down. `servepin status` shows who holds what.",
)


def against_options(settings: Settings, launch: Launch) -> Iterator[Finding]:
    options, topology = launch.options, launch.machine.topology
    used = CpuSet.union(settings.groups or ())
    cores, nodes = len(topology.cores_in(used)), topology.nodes_of(used)
    clashes = []
    if options.cpus is not None and not used <= options.cpus:
        clashes.append((f"--cpus {options.cpus}", BIND, f"names CPUs {used}"))
    if options.node is not None and not nodes <= options.node:
        clashes.append((f"--node {options.node}", BIND, f"names CPUs of nodes {nodes}"))
    if options.cores is not None and cores > options.cores:
        clashes.append((f"--cores {options.cores}", BIND, f"names {counted(cores, 'core')}"))
    if options.pin is False and used:
        clashes.append(("--pin off", BIND, "pins the threads"))
    listed = settings.memory_nodes
    if options.node is not None and listed and not any(node in options.node for node in listed):
        clashes.append((f"--node {options.node}", MEMORY_NODES, "lists only other nodes"))
    for option, variable, says in clashes:
        yield OPTION_CONFLICT.error(
            f"servepin was given {option}, but {variable} {says}.",
            f"Remove {option}, or unset {variable} so that servepin derives it.",
        )


def against_neighbours(used: CpuSet, launch: Launch) -> Iterator[Finding]:
    cores = CpuSet.union(core.cpus for core in launch.machine.topology.cores_in(used))
    for neighbour in launch.neighbours():
        held = neighbour.previous
        if neighbour.fixed and held and held.pinned and held.cpus & cores:
            yield CORES_HELD.warning(
                f"{BIND} names cores that {neighbour.name} holds: CPUs {held.cpus & cores}.",
                f"Unset {BIND}, so that `servepin run` chooses free cores.",
            )
