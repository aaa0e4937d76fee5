"""The memory pools of a machine (host, NUMA nodes, GPUs and NPUs), and the models in each."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from servepin import CpuSet, Finding, FindingCode, Machine

from ..config.devices import canonical, kind
from ..config.properties import HINT, is_on
from ..models.network import Network
from ..models.servables import Servable
from .device_limits import DeviceMemory, Devices
from .needs import PROCESS_BYTES, MemoryNeed, Size, device_need, host_need, stored_bytes

HOST = "host"

AUTO_FALLS_BACK = FindingCode(
    "ovms-auto-falls-back",
    "The model cannot fit on a device that `AUTO` would try first. The load does not fail: `AUTO` "
    "moves on, often to the CPU, where the model is slower and takes host memory. Use smaller "
    "weights, or name the device where it will land.",
)


class Usage(NamedTuple):
    """What one model takes from one pool. `servable` is None for the server's own process."""

    label: str
    need: MemoryNeed
    servable: Servable | None = None

    @property
    def group(self) -> str | None:
        return self.servable.group if self.servable else None


@dataclass
class MemoryPool:
    """The memory of a device, a node or the host, and what it must hold."""

    name: str
    memory: DeviceMemory
    is_device: bool = False
    usages: list[Usage] = field(default_factory=list)

    @property
    def size(self) -> Size:
        """The peak: under idle unloading, only the largest group counts."""
        return Size(*(self.sum_sizes(self.find_peak_group(p)).pick(p) for p in (True, False)))

    def list_loaded(self, group: str | None) -> list[Usage]:
        """The usages that the pool holds while `group` is loaded."""
        return [usage for usage in self.usages if usage.group in (None, group)]

    def sum_sizes(self, group: str | None) -> Size:
        sizes = [usage.need.size for usage in self.list_loaded(group)]
        return Size(sum(size.known for size in sizes), sum(size.estimate for size in sizes))

    def find_peak_group(self, proved: bool) -> str | None:
        """The group with the largest known size if `proved`, or else with the largest estimate."""
        groups = dict.fromkeys(usage.group for usage in self.usages)
        return max(groups, key=lambda group: self.sum_sizes(group).pick(proved), default=None)

    @property
    def allocation_limit(self) -> int | None:
        """The largest buffer that a GPU allows, or else its total. None is known for an NPU."""
        return self.memory.max_allocation or self.memory.total if kind(self.name) == "GPU" else None

    def as_json(self) -> dict[str, Any]:
        models = [{"name": usage.label, **usage.need.size._asdict()} for usage in self.usages]
        limits = {"total_memory": self.memory.total, "max_allocation": self.memory.max_allocation}
        return {"name": self.name, **limits, **self.size._asdict(), "models": models}


def host_pool(machine: Machine, nodes: CpuSet | None = None) -> MemoryPool:
    """The tighter of the cgroup's limit and the allowed nodes, or the memory of `nodes` alone."""
    allowed = nodes or machine.limits.nodes
    sizes = [node.memory for number, node in machine.topology.nodes.items() if number in allowed]
    on_nodes = sum(size or 0 for size in sizes) if None not in sizes else None
    if nodes:
        return MemoryPool(f"node {nodes}", DeviceMemory(on_nodes))
    limits = [
        (machine.limits.memory_limit, "the cgroup's limit"),
        (machine.memory, "its RAM"),
        (on_nodes, f"node {allowed}"),
    ]
    total, source = min(filter(lambda limit: limit[0], limits), default=(None, ""))
    return MemoryPool(HOST, DeviceMemory(total, name=source))


def oversized(usage: Usage, pool: MemoryPool) -> bool:
    """Whether a buffer is proved to be over the allocation limit."""
    limit = buffer_limit(usage, pool)
    return limit is not None and any(buffer.size.known > limit for buffer in usage.need.buffers)


def buffer_limit(usage: Usage, pool: MemoryPool) -> int | None:
    """The limit on one buffer, unless the model's settings lift it."""
    lifted = usage.servable and is_on(usage.servable.properties.get("GPU_ENABLE_LARGE_ALLOCATIONS"))
    return None if lifted else pool.allocation_limit


class MemoryPools:
    """Counts each model in the pools that its device uses. `findings` are about AUTO's choices."""

    def __init__(self, machine: Machine, devices: Devices) -> None:
        self._machine, self._devices = machine, devices
        self.by_name = {HOST: host_pool(machine)}
        self.findings: list[Finding] = []

    def add_process(self, servables: Sequence[Servable], nodes: CpuSet | None = None) -> None:
        """Add one server and its models. With a server for each node, `nodes` are its own."""
        host = self.by_name[HOST]
        first = len(host.usages)
        host.usages.append(Usage("(the process)", MemoryNeed(Size(0, PROCESS_BYTES))))
        # AUTO takes the first device with enough free memory, so its models are counted last.
        for servable in sorted(servables, key=lambda each: each.target.mode == "AUTO"):
            for part, network in servable.networks.items():
                self._add(servable, servable.label(part), network)
            if servable.cache_gib and not servable.networks:  # the weights are not here yet
                self._add(servable, servable.name, Network(Path()))
        if nodes:
            pool = host_pool(self._machine, nodes)
            self.by_name.setdefault(pool.name, pool).usages += host.usages[first:]

    def _pool(self, device: str) -> MemoryPool:
        name = canonical(device)
        return self.by_name.setdefault(name, MemoryPool(name, self._devices.memory(name), True))

    def _add(self, servable: Servable, label: str, network: Network) -> None:
        target, passed = servable.target, servable.properties
        devices = list(dict.fromkeys(map(canonical, target.devices)))
        if target.mode == "AUTO" and not devices:
            left_out = {*target.excluded, *map(canonical, target.excluded)}
            devices = [d for d in (*self._devices.gpus(), "CPU") if not {d, kind(d)} & left_out]
        usage = Usage(label, device_need(servable, network), servable)
        on_cpu = host_need(servable, network, self._machine.budget)
        everywhere = target.mode == "MULTI" or (
            target.mode == "AUTO" and passed.get(HINT) == "CUMULATIVE_THROUGHPUT"
        )
        spread = target.mode == "HETERO" and "PIPELINE" in str(
            passed.get("MODEL_DISTRIBUTION_POLICY")
        )
        if spread and len(cards := [device for device in devices if device != "CPU"]) > 1:
            shares = _pipeline_shares(usage, [self._pool(card) for card in cards], "CPU" in devices)
        else:
            start = (
                self._first_fit(usage, devices) if target.mode == "AUTO" and not everywhere else 0
            )
            cards = devices if everywhere else devices[start : start + 1]
            shares = {card: usage for card in cards if card != "CPU"}
        for card, share in shares.items():
            self._pool(card).usages.append(share)
        # A card's weights pass through the host, and an integrated device's stay there.
        size = on_cpu.size if "CPU" in cards else Size(0, stored_bytes(network))
        if "CPU" not in cards and target.mode == "AUTO" and "CPU" in devices:
            size = Size(0, on_cpu.size.estimate)  # the copy that serves while the card compiles
        for card, share in shares.items():
            if self._pool(card).memory.discrete is False or kind(card) == "NPU":
                size = size.plus(share.need.size)
        need = on_cpu._replace(size=size) if "CPU" in cards else MemoryNeed(size)
        self.by_name[HOST].usages.append(Usage(label, need, servable))

    def _first_fit(self, usage: Usage, devices: Sequence[str]) -> int:
        """The index of the device on which AUTO ends up."""
        for index, device in enumerate(devices[:-1]):
            if device == "CPU":
                return index
            pool = self._pool(device)
            total, limit = pool.memory.total, buffer_limit(usage, pool)
            used = pool.sum_sizes(usage.group).known if usage.group else pool.size.known
            if oversized(usage, pool):
                buffer = max(usage.need.buffers, key=lambda buffer: buffer.size.known)
                cause = f"{buffer.what} needs {buffer.size.known:,} bytes, of at most {limit:,}"
            elif total and used + usage.need.size.known > total:
                free = max(0, total - used)
                cause = f"it needs {usage.need.size.known:,} bytes, and {free:,} are free"
            else:
                return index
            self.findings.append(
                AUTO_FALLS_BACK.warning(
                    f"Model {usage.label!r} does not fit on {device}: {cause}. "
                    f"AUTO moves on to {devices[index + 1]}, where it is counted.",
                    f"Export it with int8 or int4 weights, or name {devices[index + 1]} at once.",
                )
            )
        return max(0, len(devices) - 1)


def _pipeline_shares(usage: Usage, pools: Sequence[MemoryPool], has_cpu: bool) -> dict[str, Usage]:
    """Each card's part of a model that is split in stages.

    A card surely holds what the others cannot, and probably a part that matches its size.
    """
    totals = [pool.memory.total or 0 for pool in pools]
    size, shares = usage.need.size, {}
    largest = max(pools, key=lambda pool: pool.allocation_limit or float("inf"))
    for pool, total in zip(pools, totals):
        bounded = all(totals) and not has_cpu
        known = max(0, size.known - (sum(totals) - total)) if bounded else 0
        part = total / sum(totals) if all(totals) else 1 / len(pools)
        buffers = usage.need.buffers if pool is largest else ()
        need = MemoryNeed(Size(known, max(known, int(size.estimate * part))), buffers)
        shares[pool.name] = usage._replace(need=need)
    return shares
