"""Findings for CPU groups that are more or fewer than the ranks."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from servepin import CpuSet, Finding, FindingCode, Topology, counted

from .binding import BIND, format_groups
from .change import Change, either
from .model import Model
from .parallel_sizes import flags_for
from .ranks import Ranks

SURPLUS_GROUPS = FindingCode(
    "vllm-surplus-groups",
    "`VLLM_CPU_OMP_THREADS_BIND` has more groups than vLLM starts ranks on this host. vLLM uses "
    "the first ones and drops the rest without a message, so their CPUs idle. A `|` separates "
    "ranks, and a comma the CPUs of one rank. Join the groups of a node, or raise `-tp` or `-pp` "
    "until TP x PP x DP equals the number of groups. `servepin run` fills in the sizes if you "
    "gave no `-tp` and it is sure that the model allows them.",
)
MISSING_GROUPS = FindingCode(
    "vllm-missing-groups",
    "The binding has fewer groups than vLLM starts ranks on this host, and vLLM stops with an "
    "`AssertionError`. Lower the parallel sizes, give one group for each rank, or unset the "
    "variable and let `servepin run` derive it.",
)

# Adds the settings that a change makes necessary, such as a KV cache size for more ranks.
Complete = Callable[[Change], Change]


def surplus_groups(
    groups: Sequence[CpuSet],
    ranks: Ranks,
    model: Model,
    topology: Topology,
    complete: Complete = lambda change: change,
) -> Finding | None:
    """The finding for more groups than ranks, unless the surplus ones are empty."""
    used, surplus = groups[: ranks.local], CpuSet.union(groups[ranks.local :])
    if not surplus:
        return None
    idle = surplus - CpuSet.union(used)
    message = f"{_counts(groups, ranks)} It drops the rest in silence"
    message += f", so CPUs {idle} would idle." if idle else "."
    more_ranks = None
    if not looks_mistyped(groups, topology):
        more_ranks = _resize(ranks, len(groups), model, complete)
    if joined := _joined(groups, ranks.local, topology):
        return SURPLUS_GROUPS.error(message, either(complete(_bind(joined)), more_ranks))
    return SURPLUS_GROUPS.error(message, either(more_ranks, complete(_bind(used))))


def missing_groups(
    groups: Sequence[CpuSet], ranks: Ranks, model: Model, complete: Complete, otherwise: str
) -> Finding:
    """The finding for fewer groups than ranks. `otherwise` is a last way out to offer."""
    parts, left_over = divmod(ranks.local, len(groups))
    size = 0 if left_over else min(map(len, groups)) // parts
    split = [
        CpuSet(cpus[n * size : (n + 1) * size]) for cpus in map(list, groups) for n in range(parts)
    ]
    return MISSING_GROUPS.error(
        f"{_counts(groups, ranks)} It would stop with an AssertionError.",
        either(
            _resize(ranks, len(groups), model, complete),
            complete(_bind(split)) if size else otherwise,
        ),
    )


def looks_mistyped(groups: Sequence[CpuSet], topology: Topology) -> bool:
    """Whether `|` seems to stand for commas: as ranks, these would leave half of the cores idle."""
    return all(len(group) == 1 for group in groups) and 2 * len(groups) <= len(topology.cores)


def _counts(groups: Sequence[CpuSet], ranks: Ranks) -> str:
    return (
        f"{BIND} has {counted(len(groups), 'group')}, but vLLM starts "
        f"{counted(ranks.local, 'rank')} here ({ranks})."
    )


def _bind(groups: Sequence[CpuSet]) -> Change:
    return Change(env={BIND: format_groups(groups)})


def _resize(ranks: Ranks, count: int, model: Model, complete: Complete) -> Change | None:
    flags = flags_for(ranks, count, model)
    return complete(Change(flags)) if flags else None


def _joined(groups: Sequence[CpuSet], count: int, topology: Topology) -> list[CpuSet]:
    """The same CPUs as `count` wider groups, if each of those would lie within one NUMA node."""
    cpus = list(dict.fromkeys(cpu for group in groups for cpu in group))
    size = len(cpus) // count
    joined = [CpuSet(cpus[n * size : (n + 1) * size]) for n in range(count)]
    on_one_node = (len(topology.nodes_of(g)) == 1 and g <= topology.online for g in joined)
    return joined if all(on_one_node) else []
