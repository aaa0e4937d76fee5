"""The CPUs that one request may use, given both its limits and its options."""

from __future__ import annotations

from typing import NamedTuple

from .._base.cpuset import CpuSet
from .._base.findings import Finding, FindingCode
from .._system.machine.model import Topology
from .model import Request

GPU_NODE_UNKNOWN = FindingCode(
    "gpu-node-unknown",
    "A GPU index does not say for certain which card is meant: CUDA may reorder cards, and a "
    "container numbers only its own. A wrong node is worse than none, so the worker floats on "
    "all of them. Set `gpu` to the card's PCI address or UUID.",
)
GPU_NODE_NOT_ALLOWED = FindingCode(
    "gpu-node-not-allowed",
    "None of the CPUs that the worker may use is on its GPU's node, so every transfer crosses "
    "the link between sockets. Give the job CPUs of that node, or a nearer GPU.",
)
NOT_PINNED = FindingCode(
    "not-pinned",
    "Under a CPU quota, or in a container that may use the whole host, other containers "
    "run on the same CPUs and cannot be seen. All would pin to the same cores, so servepin only "
    "sizes the thread pools. `pin=on` or explicit `cpus` override that.",
)
PIN_GIVEN_UP = FindingCode(
    "pin-given-up",
    "The worker kept waiting for its own cores while other allowed cores were idle, so a process "
    "that is not in its ledger is pinned there too. It now floats, with the same number of "
    "threads, and tries its pin again after some minutes. Workers that share one `SERVEPIN_DIR` "
    "keep off each other's cores. `pin=on` keeps the pin whatever happens.",
)
CPUS_OUTSIDE_LIMITS = FindingCode(
    "cpus-outside-limits",
    "`cpus` names CPUs that are offline, outside the cpuset or outside the mask that the server "
    "was started with. The worker uses those that are left, and if none is, the setting is "
    "dropped. `servepin topology` shows what is allowed.",
)
NODE_OUTSIDE_LIMITS = FindingCode(
    "node-outside-limits",
    "`node` names a node that has no usable CPU. The worker uses the named nodes that do, and "
    "if none does, the setting is dropped. `servepin topology` shows what is allowed.",
)


class Scope(NamedTuple):
    """Where a request may run, and whether it is to be pinned.

    `follows_gpu` marks a GPU worker that owns no cores and takes no part in dividing them.
    """

    cpus: CpuSet
    pinned: bool
    follows_gpu: bool
    findings: tuple[Finding, ...]


def scope_of(topology: Topology, request: Request) -> Scope:
    options, limits = request.options, request.limits
    cpus = limits.cpus & topology.online or topology.online
    findings = []
    explicit = bool(options.cpus and options.cpus & cpus)
    if options.cpus is not None:
        if not options.cpus <= cpus:
            findings.append(_outside_limits("cpus", options.cpus, cpus, "CPUs"))
        cpus = options.cpus & cpus or cpus
    if options.node is not None:
        nodes = topology.nodes_of(cpus)
        if not options.node <= nodes:
            findings.append(_outside_limits("node", options.node, nodes, "nodes with usable CPUs"))
        cpus = topology.cpus_of(options.node) & cpus or cpus
    if options.gpu is not None:
        near = topology.cpus_of(CpuSet(() if request.gpu_node is None else [request.gpu_node]))
        if not near & cpus and len(topology.nodes) > 1:
            findings.append(_far_from_gpu(request, cpus))
        cpus = near & cpus or cpus
    follows_gpu = options.gpu is not None and not (explicit or options.pin or options.cores)
    pinned = options.pin
    if pinned is None:
        pinned = explicit or not (follows_gpu or limits.tight_quotas or limits.shared_host)
        if not pinned and not follows_gpu:
            findings.append(_not_pinned(request))
        if pinned and request.crowded and not explicit:
            pinned = False
            findings.append(_pin_given_up())
    return Scope(cpus, pinned, follows_gpu, tuple(findings))


def threads_per_core(request: Request, cpus: CpuSet, cores: int) -> int:
    return -(-len(cpus) // cores) if request.options.smt else 1


def thread_limit(request: Request, cpus: CpuSet, cores: int) -> int:
    """The most threads that a request would run, given all the `cores` of `cpus`."""
    wanted = min(cores, request.options.cores or cores) * threads_per_core(request, cpus, cores)
    return min(wanted, len(cpus), request.max_threads or wanted)


def _outside_limits(option: str, asked: CpuSet, allowed: CpuSet, what: str) -> Finding:
    kept = asked & allowed
    code = CPUS_OUTSIDE_LIMITS if option == "cpus" else NODE_OUTSIDE_LIMITS
    return code.finding(
        "warning" if kept else "error",
        f"{option}={asked} was asked for, but the allowed {what} are {allowed or 'none'}: "
        + (f"using {kept}." if kept else "the setting is dropped."),
        f"Set {option} within {allowed}, or widen the cpuset or affinity mask.",
    )


def _far_from_gpu(request: Request, cpus: CpuSet) -> Finding:
    if request.gpu_node is None:
        return GPU_NODE_UNKNOWN.note(
            f"The node of GPU {request.options.gpu} is not known for certain, so none is chosen.",
            "Set gpu to the card's PCI address or UUID, as `nvidia-smi -q` prints them.",
        )
    return GPU_NODE_NOT_ALLOWED.warning(
        f"GPU {request.options.gpu} is on node {request.gpu_node}, which has none of the "
        f"usable CPUs {cpus}.",
        f"Allow CPUs of node {request.gpu_node}, or use a GPU nearer to these.",
    )


def _not_pinned(request: Request) -> Finding:
    limits = request.limits
    if limits.tight_quotas:
        cause = f"The CPU quota of {limits.quota:g} is below the {len(limits.cpus)} allowed CPUs"
    else:
        cause = "This container may use every CPU of its host"
    return NOT_PINNED.note(
        f"{cause}, so pools are sized but not pinned: other containers would pick the same cores.",
        "Nothing, or set pin=on if these CPUs are yours alone.",
    )


def _pin_given_up() -> Finding:
    return PIN_GIVEN_UP.note(
        "This worker kept waiting for its own cores while other allowed cores were idle, so it "
        "floats: a process outside its ledger is pinned to the same cores.",
        "Nothing, or give all workers on this host the same SERVEPIN_DIR.",
    )


def memory_nodes(topology: Topology, cpus: CpuSet, allowed: CpuSet) -> CpuSet:
    """For each node of `cpus`, the nearest allowed node that has memory."""
    usable = [n for n, node in topology.nodes.items() if n in allowed and node.memory != 0]
    usable = usable or list(allowed)

    def nearest(number: int) -> int:
        distances = topology.nodes[number].distances
        return min(usable, key=lambda other: (other != number, distances.get(other, 255)))

    return CpuSet(map(nearest, topology.nodes_of(cpus))) or CpuSet(usable)
