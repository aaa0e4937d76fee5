"""The machine as values: its hardware, and the part that one process may use."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._base.cpuset import CpuSet

NO_NODE = -1


class Core(NamedTuple):
    """`package` and `l3` index the topology's lists (-1: unknown). Kind 0 is the fastest."""

    cpus: CpuSet
    node: int
    package: int
    l3: int
    kind: int


class Node(NamedTuple):
    """`memory` is in bytes: 0 for a node that has none, None where it is not reported."""

    cpus: CpuSet
    memory: int | None
    distances: dict[int, int]


class Gpu(NamedTuple):
    address: str
    node: int | None
    uuid: str | None


class Topology(NamedTuple):
    """All online hardware. `cores` are ordered so that neighbours stand together."""

    online: CpuSet
    cores: tuple[Core, ...]
    packages: tuple[CpuSet, ...]
    l3: tuple[CpuSet, ...]
    nodes: dict[int, Node]

    def cores_in(self, cpus: CpuSet) -> list[Core]:
        """The cores that have a hardware thread among `cpus`."""
        return [core for core in self.cores if core.cpus & cpus]

    def nodes_of(self, cpus: CpuSet) -> CpuSet:
        return CpuSet(number for number, node in self.nodes.items() if node.cpus & cpus)

    def cpus_of(self, nodes: CpuSet) -> CpuSet:
        return CpuSet.union(node.cpus for number, node in self.nodes.items() if number in nodes)


class Quota(NamedTuple):
    """A cgroup's CPU time limit, in CPUs. `group` is the same in every container under it."""

    group: str
    cpus: float

    @property
    def threads(self) -> int:
        """How many compute threads get the most work out of it.

        From half a CPU on, one more thread gains more than being throttled costs.

        >>> [Quota("", cpus).threads for cpus in (0.2, 1.4, 1.5, 1.9)]
        [1, 1, 2, 2]
        """
        return max(1, int(self.cpus + 0.5))


class Limits(NamedTuple):
    """What one process may use.

    `shared_host` is true in a container that may run on every CPU of its host, and that cannot
    see the other containers there.
    """

    cpus: CpuSet
    nodes: CpuSet
    quotas: tuple[Quota, ...] = ()
    memory_limit: int | None = None
    shared_host: bool = False

    @property
    def quota(self) -> float | None:
        """The tightest quota, in CPUs."""
        return min((quota.cpus for quota in self.quotas), default=None)

    @property
    def tight_quotas(self) -> tuple[Quota, ...]:
        """The quotas that grant less than the allowed CPUs could use."""
        return tuple(quota for quota in self.quotas if quota.cpus < len(self.cpus))


class Machine(NamedTuple):
    """`gpus` are NVIDIA's, in PCI order. `memory` is the host's, in bytes, where reported."""

    topology: Topology
    limits: Limits
    gpus: tuple[Gpu, ...] = ()
    memory: int | None = None

    @property
    def budget(self) -> int:
        """How many compute threads fit: one for each allowed core, within the quota."""
        cores = len(self.topology.cores_in(self.limits.cpus))
        quota = self.limits.quota
        return max(1, cores if quota is None else min(cores, int(quota)))

    def as_json(self) -> dict[str, Any]:
        topology, limits = self.topology, self.limits
        return {
            "online": list(topology.online),
            "allowed_cpus": list(limits.cpus),
            "allowed_nodes": list(limits.nodes),
            "cores": sorted(list(core.cpus) for core in topology.cores),
            "packages": sorted(map(list, topology.packages)),
            "l3": sorted(map(list, topology.l3)),
            "nodes": {str(number): list(node.cpus) for number, node in topology.nodes.items()},
            "quota": limits.quota,
            "memory_limit": limits.memory_limit,
            "kinds": [
                list(CpuSet.union(core.cpus for core in topology.cores if core.kind == kind))
                for kind in sorted({core.kind for core in topology.cores})
            ],
            "gpus": [gpu._asdict() for gpu in self.gpus],
        }
