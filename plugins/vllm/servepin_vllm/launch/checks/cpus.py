"""Check that the ranks' threads are on CPUs that serve them well."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from servepin import CpuSet, Finding, FindingCode, counted, thread_cap
from servepin.hooks import Launch

from ...config.binding import BIND
from ...config.change import Change, either
from ...config.parallel_sizes import flags_for
from ..advice import completed, good_binding, rebinding_fix
from ..settings import RESERVED, Settings
from ..stock import bound_groups

EMPTY_GROUP = FindingCode(
    "vllm-empty-group",
    "A rank has no CPU, and gets `OMP_NUM_THREADS=0`. The binding is blank, or has a stray `|` or "
    "a reversed range; or `auto` gave the rank a node that has no allowed CPU to spare. Correct "
    "the group, or unset the variable and use `servepin run`.",
)
CPUS_OUTSIDE_LIMITS = FindingCode(
    "vllm-cpus-outside-limits",
    "The binding names CPUs that are absent, offline, or outside the cpuset or affinity mask. "
    "OpenMP then fails to create threads, stacks them on another CPU, or escapes the mask. "
    "`servepin topology` shows which CPUs you may use.",
)
UNEQUAL_GROUPS = FindingCode(
    "vllm-unequal-groups",
    "The ranks of one replica have different numbers of CPUs. They wait for each other at every "
    "step, so the extra CPUs add nothing. Make the groups the same size.",
)
OVERLAPPING_GROUPS = FindingCode(
    "vllm-overlapping-groups",
    "A CPU is in several groups. vLLM accepts that, and the ranks then take turns on it while "
    "their other threads wait. Name each CPU once, or run fewer ranks.",
)
SIBLING_CPUS = FindingCode(
    "vllm-sibling-cpus",
    "The groups name several hardware threads of one core. These share its arithmetic units, so "
    "the second thread mostly adds waiting. Keep one CPU of each core. If you have measured a "
    "gain, `--smt` says that this is meant.",
)
GROUP_SPANS_NODES = FindingCode(
    "vllm-group-spans-nodes",
    "A group has CPUs on several NUMA nodes. A rank binds all its memory to the node of its "
    "lowest CPU, so the other threads read every weight remotely. Give each node its own group "
    "and rank.",
)
ONE_THREAD_GROUPS = FindingCode(
    "vllm-one-thread-groups",
    "Each rank has a group of one CPU, so it computes on one thread while the other cores of its "
    "node idle. A `|` separates ranks, and a comma or a range gives one rank several CPUs: write "
    "`0-7`, not `0|1|2|3|4|5|6|7`. If one thread is meant, say so with `OMP_NUM_THREADS=1`.",
)
NO_FRONT_END_CORE = FindingCode(
    "vllm-no-front-end-core",
    "The groups cover every allowed core. The API server and the engine core are never pinned, so "
    "they interrupt a compute thread, and all ranks wait for it. Leave a core out of each group. "
    "`VLLM_CPU_NUM_OF_RESERVED_CPU` has no effect on explicit groups.",
)
IDLE_NODES = FindingCode(
    "vllm-idle-nodes",
    "Some allowed NUMA nodes run no rank, so their cores and memory bandwidth go unused. vLLM's "
    "`auto` gives each rank one node, however many there are. Run a rank on each node, or name "
    "the nodes that you mean with `servepin run --node`.",
)
OVER_QUOTA = FindingCode(
    "vllm-over-quota",
    "The ranks run more threads than the cgroup's CPU quota pays for. vLLM does not read the "
    "quota, and the kernel stops all threads once a period's time is spent. Use smaller groups, "
    "raise the limit, or let `servepin run` size the pool.",
)
THREADS_OVERRIDDEN = FindingCode(
    "vllm-threads-overridden",
    "`OMP_NUM_THREADS` is below the size of a group, and vLLM replaces it by that size. Make the "
    "groups smaller. `servepin run` derives groups that keep to the variable.",
)


def check_cpus(settings: Settings, launch: Launch) -> Iterator[Finding]:
    groups = bound_groups(settings, launch.machine)
    yield from _thread_counts(settings, launch, groups[: settings.ranks.local])
    if not groups:
        return
    for check in (_usable, _equal, _disjoint, _within_nodes, _front_end):
        yield from check(settings, launch, groups)
    options = launch.options
    if not (options.cores or options.cpus or options.node or launch.neighbours()):
        yield from _one_thread(settings, launch, groups)
        yield from _idle_nodes(settings, launch, groups)


def _named(indices: Sequence[int]) -> str:
    return f"group{'' if len(indices) == 1 else 's'} {CpuSet(indices)}"


def _usable(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Iterator[Finding]:
    allowed = launch.machine.limits.cpus
    if empty := [index for index, group in enumerate(groups) if not group]:
        if settings.groups is None:
            cause = "auto picks nodes without looking at which CPUs are allowed"
        else:
            cause = f"{BIND} is blank there, or has a reversed range"
        yield EMPTY_GROUP.error(
            f"No CPU is in {_named(empty)}: {cause}. Such a rank gets OMP_NUM_THREADS=0.",
            rebinding_fix(settings, launch, same_cores=False),
        )
    if outside := CpuSet.union(groups) - allowed:
        yield CPUS_OUTSIDE_LIMITS.error(
            f"{BIND} names CPUs {outside}, outside the allowed CPUs {allowed}. OpenMP would "
            "crash, or put those threads where they do not belong.",
            rebinding_fix(settings, launch, same_cores=False),
        )


def _equal(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Iterator[Finding]:
    # Replicas do not wait for each other. With a wrong count, we cannot tell which groups do.
    step = settings.ranks.per_replica if len(groups) == settings.ranks.local else len(groups)
    for first in range(0, len(groups), step):
        sizes = [len(group) for group in groups[first : first + step] if group]
        if len(set(sizes)) > 1:
            yield UNEQUAL_GROUPS.warning(
                f"The groups are unequal, with {min(sizes)} to {max(sizes)} CPUs. Ranks work in "
                "step, so the smallest sets the pace.",
                rebinding_fix(settings, launch),
            )
            return


def _disjoint(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Iterator[Finding]:
    used = shared = CpuSet()
    for group in groups:
        used, shared = used | group, shared | (used & group)
    if shared:
        message = f"The groups overlap on CPUs {shared}, where ranks would take turns."
        if (
            settings.auto
            and settings.ranks.replicas > 1
            and settings.release.ignores_assigned_nodes
        ):
            message += f" In vLLM {settings.release}, auto binds every replica to the same nodes."
        yield OVERLAPPING_GROUPS.warning(message, rebinding_fix(settings, launch))
    cores = launch.machine.topology.cores
    doubled = [both for core in cores if len(both := core.cpus & used) > 1]
    if doubled and not launch.options.smt:
        yield SIBLING_CPUS.warning(
            f"The groups put several threads on {counted(len(doubled), 'core')}: CPUs "
            f"{doubled[0]}, for one, are siblings, and share the core's arithmetic units.",
            rebinding_fix(settings, launch),
        )


def _within_nodes(
    settings: Settings, launch: Launch, groups: Sequence[CpuSet]
) -> Iterator[Finding]:
    nodes_of = launch.machine.topology.nodes_of
    if wide := [index for index, group in enumerate(groups) if len(nodes_of(group)) > 1]:
        first = groups[wide[0]]
        yield GROUP_SPANS_NODES.warning(
            f"{_named(wide).capitalize()} would run across nodes: CPUs {first} are on nodes "
            f"{nodes_of(first)}. A rank takes all its memory from one node.",
            rebinding_fix(settings, launch),
        )


def _front_end(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Iterator[Finding]:
    used = CpuSet.union(groups)
    cores = launch.machine.topology.cores_in(launch.machine.limits.cpus)
    # With a core for each rank and no more, there is none to keep back.
    if len(cores) <= settings.ranks.local or not all(core.cpus & used for core in cores):
        return
    message = (
        f"The groups take all {len(cores)} allowed cores. With none left for the front end, the "
        "API server and the engine core would interrupt a rank's threads."
    )
    if settings.groups is None:
        fix = either(f"unset {RESERVED}")
    else:
        fix = either(good_binding(settings, launch))
        message += f" {RESERVED} applies only to auto." if settings.reserved else ""
    yield NO_FRONT_END_CORE.warning(message, fix)


def _one_thread(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Iterator[Finding]:
    machine, count = launch.machine, settings.ranks.local
    if settings.groups is None or len(groups) != count or thread_cap(launch.env) == 1:
        return
    if any(len(group) != 1 or not group <= machine.limits.cpus for group in groups):
        return
    ranks_on = Counter(machine.topology.nodes_of(group).first for group in groups)
    cores_on = Counter(core.node for core in machine.topology.cores_in(machine.limits.cpus))
    could_have = min((cores_on[node] - 1) // ranks for node, ranks in ranks_on.items())
    if (could_have := min(could_have, machine.budget // count)) > 1:
        yield ONE_THREAD_GROUPS.warning(
            f"{BIND} gives each rank one CPU, so it computes on one thread. There are cores "
            f"for {could_have} threads in each rank.",
            rebinding_fix(settings, launch, same_cores=False),
        )


def _idle_nodes(settings: Settings, launch: Launch, groups: Sequence[CpuSet]) -> Iterator[Finding]:
    topology, limits = launch.machine.topology, launch.machine.limits
    nodes = topology.nodes_of(limits.cpus)
    idle = nodes - topology.nodes_of(CpuSet.union(groups))
    threads = sum(map(len, groups))
    if (
        not idle
        or idle == nodes
        or not all(groups)
        or threads >= (limits.quota or len(limits.cpus))
    ):
        return
    flags = flags_for(settings.ranks, len(nodes), settings.model)
    more_ranks = completed(Change(flags), launch) if flags else None
    if settings.groups and (flags or settings.ranks.local >= len(nodes)):
        more_ranks = good_binding(settings._replace(groups=None), launch, flags=flags)
    yield IDLE_NODES.warning(
        f"No rank runs on node{'s' * (len(idle) > 1)} {idle}, so CPUs "
        f"{topology.cpus_of(idle) & limits.cpus} would idle.",
        either(more_ranks, f"start with `servepin run --node {nodes - idle}` if this is meant"),
    )


def _thread_counts(
    settings: Settings, launch: Launch, groups: Sequence[CpuSet]
) -> Iterator[Finding]:
    machine, cap = launch.machine, thread_cap(launch.env)
    threads = sum(map(len, groups))
    if settings.floating:
        cores = len(machine.topology.cores_in(machine.limits.cpus))
        threads = settings.ranks.local * (cap or cores)
    quota = machine.limits.quota
    if quota is not None and threads > max(1, quota):
        fewer = settings.ranks.local > machine.budget
        yield OVER_QUOTA.warning(
            f"The ranks run {threads} threads under a CPU quota of {quota:g}, so the kernel "
            "would throttle them.",
            f"Run at most {counted(machine.budget, 'rank')}, or raise the CPU limit."
            if fewer
            else rebinding_fix(settings, launch),
        )
    if cap and cap < (largest := max(map(len, groups), default=0)):
        yield THREADS_OVERRIDDEN.warning(
            f"vLLM replaces OMP_NUM_THREADS={cap} by the size of the group, {largest}.",
            either("unset OMP_NUM_THREADS", f"{good_binding(settings, launch)} to keep to it"),
        )
