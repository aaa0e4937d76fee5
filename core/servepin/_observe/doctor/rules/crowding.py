"""Threads that get in each other's way.

A tree is blamed only where its own threads want more CPUs at once than they may use. Waiting
alone proves nothing, since anybody's load causes it.
"""

from __future__ import annotations

from collections.abc import Iterator

from ...._base.cpuset import CpuSet
from ...._base.findings import Finding, FindingCode, counted
from ..advice import BENCH, runtimes_of, sizing_advice, start_under_servepin, under_stock_launcher
from ..load import SLACK, Load, allowed_cpus, named
from ..model import Sample

_SPARE_CORES = 0.5
_NOTABLE_WAITING, _NOTABLE_OUTSIDE_USE = 0.2, 0.25
_MOSTLY_BUSY, _SATURATED = 0.5, 0.9
TOO_MANY_THREADS = FindingCode(
    "too-many-threads",
    "The server's busy threads want more CPUs at once than they may use, usually because each "
    "worker sized its pool for the whole machine. A pool then spins at every barrier for a "
    "thread that is not running, which costs several times the throughput. Divide the cores "
    "among the workers: the fix gives the thread count and the setting for your runtime.",
)
WORKERS_STACKED = FindingCode(
    "workers-stacked",
    "Busy threads are pinned to the same CPUs, while the server leaves other allowed cores "
    "unused. Runtimes that pin by themselves, such as OpenVINO, all start from the first core. "
    "Switch their pinning off, or give each worker cores of its own.",
)
SIBLINGS_SHARED = FindingCode(
    "siblings-shared",
    "Busy threads are pinned to hardware threads of the same core, while other allowed cores "
    "are unused. Siblings share the core's arithmetic units, so the second adds little. "
    "`servepin topology` shows which CPUs are one core; use one CPU of each.",
)
OUTSIDE_LOAD = FindingCode(
    "outside-load",
    "The server's threads wait for CPUs that processes outside its tree are using. That is no "
    "fault of its settings. If the others are servers too, give the doctor all their PIDs.",
)
CORES_IDLE = FindingCode(
    "cores-idle",
    "Every busy thread of the server runs all the time, while at least a third of the cores that "
    "it may use are idle. If requests queue, more workers or threads would serve more of them. "
    "With a single client this is normal. `servepin bench` measures the choices.",
)


def crowded_cpus(sample: Sample, load: Load) -> Iterator[Finding]:
    masks = {each.thread.mask for each in load} | {load.of([p]).cpus for p in load.processes}
    crowded = CpuSet.union(
        cpus for cpus in masks | {load.cpus} if _is_crowded(sample, load.within(cpus))
    )
    if not crowded:
        return
    crowd = load.within(crowded)
    waited = f"They spent {crowd.waiting_share:.0%} of their time waiting to run."
    if under_stock_launcher(sample.processes):
        waited += " TorchServe's launcher gives each model the same cores."
    if spare := _spare_cpus(sample, load, crowd):
        yield WORKERS_STACKED.warning(
            f"{crowd} are pinned to {named(crowded)}, while {_unused(sample, spare)}. {waited}",
            _spreading_advice(sample, crowd, crowded | spare),
        )
    else:
        cores = len(sample.topology.cores_in(crowded))
        yield TOO_MANY_THREADS.warning(
            f"{crowd} share {counted(cores, 'core')} ({named(crowded)}). {waited}",
            _launcher_first(sample, sizing_advice(crowd.processes, cores)),
        )


def shared_cores(sample: Sample, load: Load) -> Iterator[Finding]:
    """Threads on siblings of one core never wait, and each runs at little over half speed."""
    unplanned = load.of(process for process in load.processes if not process.placement)
    masks = {each.thread.mask for each in unplanned}
    doubled = CpuSet()
    for cores in {tuple(sample.topology.cores_in(mask)) for mask in masks}:
        group = unplanned.within(CpuSet.union(core.cpus for core in cores))
        if len(cores) < len(group.cpus) and group.demand > len(cores) * SLACK:
            doubled |= group.cpus
    crowd = unplanned.within(doubled)
    if crowd and (spare := _spare_cpus(sample, load, crowd)):
        count = counted(len(sample.topology.cores_in(doubled)), "core")
        yield SIBLINGS_SHARED.warning(
            f"{crowd} are pinned to {named(doubled)}, which are hardware threads of only {count}, "
            f"while {_unused(sample, spare)}.",
            _spreading_advice(sample, crowd, doubled | spare),
        )


def idle_cores(sample: Sample, load: Load) -> Iterator[Finding]:
    """Saturated workers beside idle cores may be too few, which only a measurement can tell."""
    if not (load and sample.busy) or any(each.thread.running < _SATURATED for each in load):
        return
    cores = sample.topology.cores_in(allowed_cpus(sample, load.processes))
    idle = int(0.2 + sum(1 - min(1, len(c.cpus) * sample.busy_share(c.cpus)) for c in cores))
    quotas = [sample.throttling[name].quota for p in load.processes for name in p.quota_groups]
    idle = min([idle, *(int(quota) - len(load) for quota in quotas)])
    if idle >= max(1, len(cores) / 3) and not any(each.gpu_nodes for each in load.processes):
        yield CORES_IDLE.note(
            f"{load} ran all the time, while {idle} of {len(cores)} allowed cores idled.",
            f"If requests queue, run more workers. {BENCH}",
        )


def outside_load(sample: Sample, load: Load) -> Iterator[Finding]:
    taken = _used_by_others(sample, load.cpus)
    if load.waiting_share >= _NOTABLE_WAITING and taken >= _NOTABLE_OUTSIDE_USE:
        spare = _spare_cpus(sample, load, load)
        pinned = f" It is pinned there, while {_unused(sample, spare)}." if spare else ""
        yield OUTSIDE_LOAD.note(
            f"Other processes or virtual machines used {taken / len(load.cpus):.0%} of "
            f"{named(load.cpus)}, where "
            f"{load} spent {load.waiting_share:.0%} of the time waiting to run.{pinned}",
            "Move the other work away. If it is a server too, judge both together: "
            "servepin doctor PID PID",
        )


def _is_crowded(sample: Sample, group: Load) -> bool:
    if _used_by_others(sample, group.cpus) > group.running:
        # Other processes make every thread wait for longer, so only the steadily busy count.
        demand = sum(each.thread.demand for each in group if each.thread.demand >= _MOSTLY_BUSY)
        return demand > len(group.cpus) * SLACK
    return group.demand > len(group.cpus) * SLACK


def _used_by_others(sample: Sample, cpus: CpuSet) -> float:
    """How many of these CPUs other processes used, at least."""
    threads = (thread for process in sample.processes for thread in process.threads)
    own = sum(thread.running for thread in threads if thread.mask & cpus)
    return sample.busy_share(cpus) * len(cpus) - own


def _spare_cpus(sample: Sample, load: Load, crowd: Load) -> CpuSet:
    """The allowed CPUs on other cores, if the tree's other threads leave time there."""
    topology, allowed = sample.topology, allowed_cpus(sample, crowd.processes)
    elsewhere = allowed - CpuSet.union(core.cpus for core in topology.cores_in(crowd.cpus))
    others = Load(each for each in load if each.thread.mask & elsewhere)
    if len(topology.cores_in(elsewhere)) - others.demand < _SPARE_CORES:
        return CpuSet()
    held = topology.cores_in(others.within(elsewhere).cpus)
    return elsewhere - CpuSet.union(core.cpus for core in held) or elsewhere


def _unused(sample: Sample, spare: CpuSet) -> str:
    return f"the server leaves {named(spare)} unused ({sample.busy_share(spare):.0%} busy in all)"


def _spreading_advice(sample: Sample, crowd: Load, cpus: CpuSet) -> str:
    cores = sample.topology.cores_in(cpus)
    processes = crowd.processes
    # These would undo a `taskset`.
    moves_back = any(each.pins_threads == "all" for each in runtimes_of(processes))
    moves_back |= any(process.placement for process in processes)
    if moves_back or len(processes) > len(cores) or under_stock_launcher(sample.processes):
        return _launcher_first(sample, sizing_advice(processes, len(cores)))
    share = len(cores) // len(processes)
    moves = [
        f"taskset -apc {CpuSet((core.cpus & cpus).first for core in own)} {process.pid}"
        for index, process in enumerate(processes)
        for own in [cores[index * share : (index + 1) * share]]
    ]
    lasting = start_under_servepin(processes) or "remove the pinning from the program"
    return f"For now: `{'; '.join(moves)}`. For good, {lasting}."


def _launcher_first(sample: Sample, advice: str) -> str:
    if under_stock_launcher(sample.processes):
        return f"Remove cpu_launcher_enable from config.properties. {advice}"
    return advice
