"""Reading cores, caches, packages and nodes from sysfs."""

from __future__ import annotations

import os
from collections.abc import Callable

from ..._base.cpuset import CpuSet
from ..._base.findings import ServepinError
from .model import NO_NODE, Core, Node, Topology
from .sysroot import Sysroot, total_memory

CPU = "sys/devices/system/cpu"
NODE = "sys/devices/system/node"
KIND_GAP = 1.15  # cores of one kind differ in their top speed by a few percent


def read_online(root: Sysroot) -> CpuSet:
    online = root.cpus(CPU, ("online",)) or CpuSet(
        cpu for cpu in root.numbered(CPU, "cpu") if root.read(f"{CPU}/cpu{cpu}/online") != "0"
    )
    if not online and root.live:  # a sandbox without sysfs
        online = CpuSet(os.sched_getaffinity(0))
    if not online:
        raise ServepinError(
            f"{root.base} lists no CPUs under {CPU}.",
            "Give a snapshot made by `servepin snapshot FILE.tar.gz`, or the folder it unpacks to.",
        )
    return online


def read_topology(root: Sysroot) -> Topology:
    online = read_online(root)

    def siblings(*names: str) -> Callable[[int], CpuSet | None]:
        lists = tuple(f"{name}_list" for name in names)
        return lambda cpu: root.cpus(f"{CPU}/cpu{cpu}/topology", lists, names)

    core_of = siblings("core_cpus", "thread_siblings")
    cores = _groups(online, lambda cpu: core_of(cpu) or CpuSet([cpu]))
    packages = _groups(online, siblings("package_cpus", "core_siblings"))
    l3 = _groups(online, lambda cpu: _l3_of(root, cpu))
    nodes = _read_nodes(root, online)
    node_of = {cpu: number for number, node in nodes.items() for cpu in node.cpus}
    package_of, l3_of = _index(packages), _index(l3)
    described = [
        Core(
            cpus,
            node_of.get(cpus.first, NO_NODE),
            package_of.get(cpus.first, -1),
            l3_of.get(cpus.first, -1),
            kind,
        )
        for cpus, kind in zip(cores, _read_kinds(root, cores))
    ]
    described.sort(key=lambda core: (core.node, core.package, core.l3, core.kind))
    return Topology(online, tuple(described), tuple(packages), tuple(l3), nodes)


def _groups(online: CpuSet, group_of: Callable[[int], CpuSet | None]) -> list[CpuSet]:
    """Divide the online CPUs into groups, by their lists of siblings: sysfs ids can repeat."""
    groups, left = [], online
    for cpu in online:
        if cpu in left and (group := group_of(cpu)):
            groups.append(group & left | CpuSet([cpu]))
            left -= groups[-1]
    return groups


def _index(groups: list[CpuSet]) -> dict[int, int]:
    return {cpu: position for position, group in enumerate(groups) for cpu in group}


def _l3_of(root: Sysroot, cpu: int) -> CpuSet | None:
    caches = f"{CPU}/cpu{cpu}/cache"
    for index in reversed(root.numbered(caches, "index")):
        if root.read(f"{caches}/index{index}/level") == "3":
            return root.cpus(f"{caches}/index{index}", ("shared_cpu_list",), ("shared_cpu_map",))
    return None


def _read_nodes(root: Sysroot, online: CpuSet) -> dict[int, Node]:
    """Nodes that list the same CPUs, as under `numa=fake`, count as one with all their memory."""
    numbers = list(CpuSet(root.numbered(NODE, "node")))
    nodes: dict[int, Node] = {}
    for number in numbers:
        folder = f"{NODE}/node{number}"
        cpus = (root.cpus(folder, ("cpulist",), ("cpumap",)) or CpuSet()) & online
        distances = root.parsed(f"{folder}/distance", lambda text: list(map(int, text.split())))
        memory = root.parsed(f"{folder}/meminfo", total_memory)
        earlier = next((other for other, node in nodes.items() if node.cpus & cpus), None)
        if earlier is None:
            nodes[number] = Node(cpus, memory, dict(zip(numbers, distances or ())))
        elif memory is not None:
            nodes[earlier] = nodes[earlier]._replace(memory=(nodes[earlier].memory or 0) + memory)
    return nodes or {0: Node(online, root.parsed("proc/meminfo", total_memory), {})}


def _read_kinds(root: Sysroot, cores: list[CpuSet]) -> list[int]:
    efficient = root.cpus("sys/devices/cpu_atom", ("cpus",))
    if efficient and root.cpus("sys/devices/cpu_core", ("cpus",)):
        return [int(core <= efficient) for core in cores]
    for name in ("cpu_capacity", "cpufreq/base_frequency", "cpufreq/cpuinfo_max_freq"):
        speeds = []
        for core in cores:
            text = root.read(f"{CPU}/cpu{core.first}/{name}") or ""
            if not (text.isascii() and text.isdigit()):
                break
            speeds.append(int(text[:18]))
        else:
            steps = sorted(set(speeds), reverse=True)
            gaps = [slow for fast, slow in zip(steps, steps[1:]) if fast > slow * KIND_GAP]
            if gaps:
                return [sum(speed <= gap for gap in gaps) for speed in speeds]
    return [0] * len(cores)
