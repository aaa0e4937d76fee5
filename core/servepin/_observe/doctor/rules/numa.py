"""Faults on machines with several NUMA nodes."""

from __future__ import annotations

from collections.abc import Iterator

from ...._base.cpuset import CpuSet
from ...._base.findings import Finding, FindingCode
from ...._base.formats.sizes import format_bytes
from ...._system.machine.model import Topology
from ..advice import start_under_servepin
from ..load import Load, allowed_cpus, listed, named
from ..model import Process, Sample

_IDLE_NODE, _WELL_USED = 0.1, 0.5
_REMOTE_SHARE, _REMOTE_BYTES = 0.4, 32 << 20
NODE_IDLE = FindingCode(
    "node-idle",
    "The server keeps its CPUs busy and is pinned away from a NUMA node that it may use, on "
    "which nothing runs. That node's cores and memory bandwidth are lost. Add a worker or a "
    "rank there; for vLLM, `servepin run` derives groups and ranks together.",
)
REMOTE_MEMORY = FindingCode(
    "remote-memory",
    "Much of a process's anonymous memory is on another node than its CPUs, so reading the "
    "weights crosses the link between sockets. It was moved after loading, or its node was "
    "full. Pin it before it loads. It is a note if the process is not pinned, or if servepin "
    "placed it there before its weights loaded.",
)
FAR_FROM_GPU = FindingCode(
    "far-from-gpu",
    "A process that has a GPU open runs on another node than the card, so every transfer "
    "crosses the link between sockets. Move it to the card's node, as the `gpu` option does. It "
    "is a note if the process is not pinned and only happened to run there.",
)
SECCOMP_FILTER = FindingCode(
    "seccomp-filter",
    "The process runs under a seccomp filter, whose rules cannot be read from outside. Docker's "
    "default one denies `set_mempolicy` without `CAP_SYS_NICE`, so `numactl` and Triton's host "
    "policy fail. Memory still lands well if CPUs are pinned before loading.",
)


def idle_nodes(sample: Sample, load: Load) -> Iterator[Finding]:
    topology = sample.topology
    # A plan, a GPU or a quota is a reason to leave a node alone.
    work = load.of(p for p in load.processes if not (p.placement or p.gpu_nodes))
    cores = len(topology.cores_in(work.cpus))
    quotas = [sample.throttling[g].quota for p in work.processes for g in p.quota_groups]
    if not work or work.demand < _WELL_USED * cores or any(quota <= cores for quota in quotas):
        return
    allowed, used = allowed_cpus(sample, work.processes), topology.nodes_of(load.cpus)
    # So is a worker that is pinned there and has no requests just now.
    masks = {thread.mask for process in sample.processes for thread in process.threads}
    has_worker = CpuSet.union(nodes for nodes in map(topology.nodes_of, masks) if not nodes & used)
    idle = CpuSet(
        node
        for node in topology.nodes_of(allowed) - used - has_worker
        if sample.busy_share(topology.nodes[node].cpus & allowed) < _IDLE_NODE
    )
    if idle:
        start = start_under_servepin(work.processes)
        yield NODE_IDLE.warning(
            f"{work} may use only {named(topology.nodes_of(work.cpus), 'node')}, while "
            f"{named(idle, 'node')} ({named(topology.cpus_of(idle) & allowed)}) is allowed and "
            "idle.",
            f"Run a worker or rank on each node{f', and {start}' if start else ''}. "
            f"If the server is meant to stay there, start it with `taskset -c {work.cpus}`.",
        )


def remote_memory(sample: Sample, load: Load) -> Iterator[Finding]:
    for process in sample.processes:
        nodes, pinned = _working_nodes(sample.topology, load, process)
        near = _nearest_memory(sample.topology, nodes)
        remote = {node: size for node, size in process.memory.items() if node not in near}
        size, total = sum(remote.values()), sum(process.memory.values())
        if near and size >= max(_REMOTE_BYTES, _REMOTE_SHARE * total):
            # A worker that is still at home loaded its weights there; the rest is older.
            at_home = process.placement is not None and process.placement.home == near
            yield REMOTE_MEMORY.finding(
                "warning" if pinned and not at_home else "note",
                f"{process} runs on {named(nodes, 'node')}, but {format_bytes(size)} of its "
                f"{format_bytes(total)} ({size / total:.0%}) is on "
                f"{named(CpuSet(remote), 'node')}.",
                f"For now: `migratepages {process.pid} {CpuSet(remote)} {near}`. For good, "
                f"{_loading_advice(process, nodes, at_home=at_home)}.",
            )


def _loading_advice(process: Process, nodes: CpuSet, *, at_home: bool) -> str:
    """How to get the process's memory onto its own nodes from the start."""
    if at_home:
        return "load the weights in the worker and not in its parent, or free memory on that node"
    if process.placement:
        return "set servepin's `workers` option, so that it starts where it stays"
    start = start_under_servepin([process], f"--node {nodes} ")
    return start or f"pin it before the weights load, with `numactl --cpunodebind={nodes}`"


def far_gpus(sample: Sample, load: Load) -> Iterator[Finding]:
    for process in (process for process in sample.processes if process.gpu_nodes):
        nodes, pinned = _working_nodes(sample.topology, load, process)
        if nodes and not nodes & process.gpu_nodes:
            near = sample.topology.cpus_of(process.gpu_nodes) & process.cpuset
            yield FAR_FROM_GPU.finding(
                "warning" if pinned else "note",
                f"{process} runs on {named(nodes, 'node')}, and its GPU is on "
                f"{named(process.gpu_nodes, 'node')}.",
                _gpu_advice(process, near)
                if near
                else f"Give its cpuset CPUs of {named(process.gpu_nodes, 'node')}, "
                "or use a nearer GPU.",
            )


def _gpu_advice(process: Process, near: CpuSet) -> str:
    option = "servepin's `gpu` option to the card's PCI address or UUID"
    if process.placement:  # servepin would undo a `taskset`
        return f"Set {option}, and no `cpus` or `node` that rules its node out."
    return f"For now: `taskset -apc {near} {process.pid}`. For good, start it on those CPUs."


def seccomp_filter(sample: Sample, load: Load) -> Iterator[Finding]:
    filtered = [process for process in sample.processes if process.seccomp]
    if filtered and len(sample.topology.nodes) > 1:
        yield SECCOMP_FILTER.note(
            f"A seccomp filter on {listed(filtered)} may deny memory policy on this machine of "
            f"{len(sample.topology.nodes)} nodes, as Docker's default profile does.",
            "Pin before the weights load, or allow it: docker run --cap-add SYS_NICE",
        )


def _working_nodes(topology: Topology, load: Load, process: Process) -> tuple[CpuSet, bool]:
    """The nodes where it works, and whether its masks hold it there or only chance does."""
    threads = [each.thread for each in load.of([process])] or process.threads
    may = topology.nodes_of(CpuSet.union(thread.mask for thread in threads))
    if may != CpuSet(number for number, node in topology.nodes.items() if node.cpus):
        return may, True
    return topology.nodes_of(CpuSet.union(thread.ran_on for thread in threads)), False


def _nearest_memory(topology: Topology, nodes: CpuSet) -> CpuSet:
    """The nodes themselves, and for one without memory those that stand in for it."""
    with_memory = [number for number, node in topology.nodes.items() if node.memory != 0]
    near = CpuSet(number for number in nodes if number in with_memory)
    for number in nodes - near:
        distances = {other: topology.nodes[number].distances.get(other, 0) for other in with_memory}
        near |= CpuSet(
            other for other in with_memory if distances[other] == min(distances.values())
        )
    return near
