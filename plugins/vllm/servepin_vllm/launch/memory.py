"""How much memory the ranks need on each NUMA node and in the cgroup, and what fits there."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from servepin import Machine

from .settings import GIB, Settings
from .stock import memory_homes

_DEFAULT_UTILIZATION = 0.92


class MemoryPool(NamedTuple):
    """A NUMA node, or with `node` None the cgroup. `needs` has the bytes of each rank in it."""

    node: int | None
    size: int
    needs: list[int]


def rank_weights(settings: Settings) -> int:
    """The bytes of weights that one rank loads."""
    return settings.model.weights // (settings.ranks.tp * settings.ranks.pp)


def utilization(settings: Settings) -> float:
    return float(settings.flags.get("utilization", _DEFAULT_UTILIZATION))


def stated_cache(settings: Settings, machine: Machine) -> int | None:
    """One rank's KV cache in bytes, or None where vLLM fills a share of the memory instead."""
    if settings.cache is not None or settings.release.reads_cache_flags:
        return settings.cache
    if settings.release.numbers < (0, 19):
        return 4 * GIB
    return (machine.memory or 0) // len(machine.topology.nodes) // 2


def sequence_cache(settings: Settings) -> int:
    """The KV cache for one sequence of the greatest length. With less, vLLM does not start."""
    model, ranks = settings.model, settings.ranks
    return model.context * model.cache_bytes_per_token(ranks.tp, ranks.pp)


def memory_pools(settings: Settings, machine: Machine) -> list[MemoryPool]:
    """The nodes of known size that ranks bind to, and the cgroup if it has a limit."""
    limit, nodes = machine.limits.memory_limit, machine.topology.nodes
    cache = stated_cache(settings, machine)
    found, everyone = [], []
    for node, count in Counter(memory_homes(settings, machine)).items():
        size = nodes[node].memory or (machine.memory if len(nodes) == 1 else None)
        need = rank_weights(settings) + (cache or 0)
        if cache is None:  # the rank fills its share of what it takes for the total
            total = min(filter(None, (size, limit_seen(settings, machine))), default=0)
            need = max(need, int(total * utilization(settings)))
        everyone += [need] * count
        if size:
            found.append(MemoryPool(node, size, [need] * count))
    return [*found, MemoryPool(None, limit, everyone)] if limit and everyone else found


def overflows(settings: Settings, machine: Machine) -> bool:
    return any(sum(pool.needs) > pool.size for pool in memory_pools(settings, machine))


def limit_seen(settings: Settings, machine: Machine) -> int | None:
    """The cgroup's memory limit, if vLLM goes by it: it does where a rank's node is larger."""
    limit, nodes = machine.limits.memory_limit, machine.topology.nodes
    if not limit or not settings.release.reads_cgroup:
        return None
    sizes = (nodes[node].memory for node in memory_homes(settings, machine))
    return limit if any(not size or limit < size for size in sizes) else None


def left_in_cgroup(settings: Settings, machine: Machine, in_use: int = 0) -> int | None:
    """The limit less the usage once the model has loaded, which no rank's cache may exceed.

    The usage includes the page cache of the weight files. It is `in_use` bytes before the
    start, which may have those pages in it already.
    """
    limit = limit_seen(settings, machine)
    if limit is None:
        return None
    loaded = rank_weights(settings) * settings.ranks.local
    return limit - loaded - max(in_use, settings.model.file_bytes)


def spare_per_rank(settings: Settings, pool: MemoryPool, size: float | None = None) -> int:
    """One rank's part of what the weights leave of the pool, or of `size` bytes of it."""
    return int((pool.size if size is None else size) / len(pool.needs) - rank_weights(settings))
