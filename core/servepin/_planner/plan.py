"""The planner's steps, in order. docs/planner.md states the rules that they keep."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from .._base.cpuset import CpuSet
from .._base.findings import Finding, FindingCode, counted
from .._system.machine.model import Quota, Topology
from .cores import assign_cores, overlapping_groups
from .model import Placement, Plan, Request
from .scope import memory_nodes, scope_of, thread_limit, threads_per_core
from .shares import Demand, allot, divide

GPU_THREADS = 4  # enough to prepare a GPU's inputs
CORES_HELD = FindingCode(
    "cores-held",
    "Every core that this worker may use is held by a fixed claim, such as vLLM or OVMS under "
    "`servepin run`, so the two share. Start the holder with `--cores N` or `--node N`. "
    "`servepin status` lists the holders.",
)
RESERVE_TOO_LARGE = FindingCode(
    "reserve-too-large",
    "`reserve` would leave a worker without any core, so fewer cores are kept back. Lower it, "
    "or allow more CPUs.",
)
CORES_SHARED = FindingCode(
    "cores-shared",
    "There are more workers than cores. Each runs one thread and they share evenly, which costs "
    "memory and latency and adds no throughput. Run one worker a core at most, counting all "
    "models.",
)
QUOTA_OVERSUBSCRIBED = FindingCode(
    "quota-oversubscribed",
    "There are more workers than the CPU quota has CPUs, rounded. When all are busy the kernel "
    "stops the whole group for the rest of each period, which shows as a long latency tail. Run "
    "fewer workers, or raise the limit.",
)


def plan(topology: Topology, requests: Sequence[Request]) -> Plan:
    """Place the requests, which come oldest first. The same input gives the same plan."""
    planner = _Planner(topology, [*requests, *_expected(requests)])
    planner.keep_fixed()
    planner.keep_reserve()
    planner.divide_quotas()
    planner.place_gpu_workers()
    planner.place_others()
    planner.report_sharing()
    indices = range(len(requests))
    return Plan(
        tuple(planner.placed[index] for index in indices),
        tuple(tuple(planner.findings[index]) for index in indices),
    )


def _expected(requests: Sequence[Request]) -> Iterator[Request]:
    """Placeholders for workers that the `workers` option announces but that have not started."""
    present = Counter(request.name for request in requests)
    for request in requests:
        while present[request.name] < (request.options.workers or 0):
            present[request.name] += 1
            yield request._replace(previous=None, fixed=False)


class _Planner:
    """The state of one plan in the making. Each list is indexed like `requests`."""

    def __init__(self, topology: Topology, requests: list[Request]) -> None:
        self.topology, self.requests = topology, requests
        self._core_of = {cpu: i for i, core in enumerate(topology.cores) for cpu in core.cpus}
        self._known_cores: dict[CpuSet, CpuSet] = {}
        self.scopes = [scope_of(topology, request) for request in requests]
        self.findings = [list(scope.findings) for scope in self.scopes]
        self.units = [self._cores(scope.cpus) for scope in self.scopes]
        self.placed: dict[int, Placement] = {}
        self.max_threads = [
            thread_limit(request, scope.cpus, len(units))
            for request, scope, units in zip(requests, self.scopes, self.units)
        ]

    def _cores(self, cpus: CpuSet) -> CpuSet:
        if cpus not in self._known_cores:
            self._known_cores[cpus] = CpuSet(self._core_of[c] for c in cpus & self.topology.online)
        return self._known_cores[cpus]

    def _threads_per_core(self, index: int) -> int:
        cpus = self.scopes[index].cpus
        return threads_per_core(self.requests[index], cpus, len(self._cores(cpus)))

    def _unplaced(self) -> list[int]:
        return [index for index in range(len(self.requests)) if index not in self.placed]

    def keep_fixed(self) -> None:
        """Leave fixed claims where they are, and take their cores away from the others."""
        holders = {}
        for index, request in enumerate(self.requests):
            if request.fixed and request.previous:
                self.placed[index] = request.previous
                if request.previous.pinned:
                    holders[index] = self._cores(request.previous.cpus)
        held = CpuSet.union(holders.values())
        for index in self._unplaced():
            if self.units[index] - held:
                self.units[index] -= held
            elif not self.scopes[index].follows_gpu:
                names = "; ".join(
                    f"{self.requests[holder].name} holds CPUs {self.placed[holder].cpus}"
                    for holder, cores in holders.items()
                    if cores & self.units[index]
                )
                message = f"No core of CPUs {self.scopes[index].cpus} is free: {names}."
                fix = "Start the holder with `servepin run --cores N`, so that it leaves some."
                self.findings[index].append(CORES_HELD.warning(message, fix))

    def keep_reserve(self) -> None:
        """Set `reserve` cores aside, the slowest and last first, but never a worker's only one."""
        reserved, unplaced = CpuSet(), self._unplaced()
        allowed = {self.units[index] for index in unplaced}
        for index in unplaced:
            asked, units = self.requests[index].options.reserve, self.units[index]
            if len(reserved & units) >= asked:
                continue
            for core in sorted(units, key=lambda c: (-self.topology.cores[c].kind, -c)):
                more = reserved | CpuSet([core])
                if len(reserved & units) < asked and all(cores - more for cores in allowed):
                    reserved = more
            if (kept := len(reserved & units)) < asked:
                message = f"reserve={asked} would leave a worker no core: keeping {kept} back."
                fix = f"Set reserve to {kept} or less."
                self.findings[index].append(RESERVE_TOO_LARGE.warning(message, fix))
        for index in unplaced:
            self.units[index] -= reserved

    def divide_quotas(self) -> None:
        """Cap the threads of the workers under each CPU quota, the smallest quota first."""
        groups: dict[Quota, list[int]] = defaultdict(list)
        for index, request in enumerate(self.requests):
            if self.scopes[index].follows_gpu:
                self.max_threads[index] = min(self.max_threads[index], GPU_THREADS)
            for quota in request.limits.quotas:
                groups[quota].append(index)
        for quota in sorted(groups, key=lambda quota: quota.cpus):
            members = [index for index in groups[quota] if index not in self.placed]
            allowed = CpuSet.union(self.requests[index].limits.cpus for index in groups[quota])
            if not members or quota.cpus >= len(allowed):
                continue
            # A fixed claim's threads may spin without end, and would spend a fraction on nothing.
            whole = any(self.requests[index].fixed for index in members)
            budget = int(quota.cpus) if whole or quota.cpus < 1 else quota.threads
            budget -= max(self.requests[i].options.reserve for i in members)
            budget -= sum(self.placed[i].threads for i in groups[quota] if i in self.placed)
            weights = [self.requests[index].options.weight for index in members]
            caps = divide(budget, weights, [self.max_threads[index] for index in members])
            for index, cap in zip(members, caps):
                self.max_threads[index] = cap
                if len(members) > max(1, budget):
                    self.findings[index].append(_over_quota(len(groups[quota]), quota))

    def place_gpu_workers(self) -> None:
        """Let each GPU worker that owns no cores float on the node of its GPU."""
        gpu_workers = [index for index in self._unplaced() if self.scopes[index].follows_gpu]
        beside = Counter(self.scopes[index].cpus for index in gpu_workers)
        for index in gpu_workers:
            self._float(index, max(1, len(self.units[index]) // beside[self.scopes[index].cpus]))

    def place_others(self) -> None:
        """Divide the cores among the remaining workers, and pin those that may be pinned."""
        unplaced = self._unplaced()
        homes = self._homes()
        everyone = [self._demand(index, homes[index]) for index in unplaced]
        for group in overlapping_groups(everyone):
            demands = {unplaced[position]: everyone[position] for position in group}
            if not all(self.scopes[index].pinned for index in demands):
                # Those that float count against the budget too, wherever their threads land.
                shares = sum(allot(list(demands.values())).values(), Counter[int]())
                for position, index in enumerate(list(demands)):
                    demands[index] = demands[index]._replace(cap=shares[position])
                    if not self.scopes[index].pinned:
                        self._float(index, demands.pop(index).cap)
            if demands:
                for index, cores in zip(
                    demands, assign_cores(self.topology.cores, [*demands.values()])
                ):
                    self._pin(index, cores)

    def _homes(self) -> list[CpuSet]:
        """Each worker's home nodes. In a reload, a new worker takes those of one it replaces."""
        homes = [
            request.previous.home if request.previous else CpuSet() for request in self.requests
        ]
        for index, request in enumerate(self.requests):
            if request.previous is None and request.revision:
                same_name = [
                    i for i in range(index) if self.requests[i].name == request.name and homes[i]
                ]
                old = Counter(
                    homes[i] for i in same_name if self.requests[i].revision != request.revision
                )
                new = Counter(
                    homes[i] for i in same_name if self.requests[i].revision == request.revision
                )
                homes[index] = next(iter(old - new or old), CpuSet())
        return homes

    def _demand(self, index: int, home: CpuSet) -> Demand:
        request = self.requests[index]
        previous, threads = request.previous, self.max_threads[index]
        cap = -(-threads // self._threads_per_core(index))
        if threads == len(self.scopes[index].cpus):  # cores may differ in their hardware threads
            cap = min(len(self.units[index]), request.options.cores or threads)
        return Demand(
            self.units[index],
            request.options.weight,
            cap,
            previous=self._cores(previous.cpus) if previous and previous.pinned else CpuSet(),
            home=self._cores(self.topology.cpus_of(home)),
        )

    def _float(self, index: int, cores: int) -> None:
        scope, request = self.scopes[index], self.requests[index]
        cpus = CpuSet.union(self.topology.cores[c].cpus for c in self.units[index]) & scope.cpus
        nodes = memory_nodes(self.topology, cpus, request.limits.nodes)
        threads = min(cores * self._threads_per_core(index), self.max_threads[index], len(cpus))
        self.placed[index] = Placement(cpus, nodes, threads, pinned=False)

    def _pin(self, index: int, cores: CpuSet) -> None:
        request = self.requests[index]
        owned = [self.topology.cores[core].cpus & self.scopes[index].cpus for core in cores]
        cpus = CpuSet.union(owned) if request.options.smt else CpuSet(c.first for c in owned)
        on = self.topology.nodes_of(cpus)
        self.placed[index] = Placement(
            cpus,
            memory_nodes(self.topology, cpus, request.limits.nodes),
            min(len(cpus), self.max_threads[index]),
            pinned=True,
            home=(request.previous.home & on if request.previous else on) or on,
        )

    def report_sharing(self) -> None:
        """Add a warning for each worker that has to share a core."""
        competing = [
            index
            for index, request in enumerate(self.requests)
            if not (request.fixed and request.previous) and not self.scopes[index].follows_gpu
        ]
        owned = {i: self._cores(self.placed[i].cpus) for i in competing if self.placed[i].pinned}
        load = Counter(core for cores in owned.values() for core in cores)
        asking = Counter(self.units[index] for index in competing)
        for index in competing:
            units = self.units[index]
            if index in owned:
                shares = any(load[core] > 1 for core in owned[index])
            else:
                confined = sum(count for other, count in asking.items() if other <= units)
                throttled = any(f.code == "quota-oversubscribed" for f in self.findings[index])
                shares = confined > len(units) and not throttled
            if shares:
                workers = sum(count for other, count in asking.items() if other & units)
                self.findings[index].append(_sharing(workers, len(units), self.scopes[index].cpus))


def _sharing(workers: int, cores: int, cpus: CpuSet) -> Finding:
    return CORES_SHARED.warning(
        f"{workers} workers have {counted(cores, 'core')} among them (CPUs {cpus}), so they share.",
        f"Run at most {counted(cores, 'worker')} there, or allow more CPUs.",
    )


def _over_quota(workers: int, quota: Quota) -> Finding:
    return QUOTA_OVERSUBSCRIBED.warning(
        f"{workers} workers share a quota of {counted(quota.cpus, 'CPU')}. Each keeps one "
        "thread, and they are throttled when all are busy.",
        f"Run at most {counted(quota.threads, 'worker')}, or raise the CPU limit.",
    )
