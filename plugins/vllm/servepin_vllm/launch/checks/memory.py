"""Check that the weights and KV caches fit, summed over the ranks in a node or a cgroup."""

from __future__ import annotations

from collections.abc import Iterator

from servepin import CpuSet, Finding, FindingCode, Machine, counted
from servepin.console import format_bytes
from servepin.hooks import Launch

from ...config.change import either
from ..advice import completed, good_binding
from ..cache import smaller_cache
from ..derive import memory_nodes_change
from ..memory import (
    left_in_cgroup,
    limit_seen,
    memory_pools,
    rank_weights,
    sequence_cache,
    stated_cache,
    utilization,
)
from ..settings import CACHE, GIB, Settings
from ..stock import bound_groups, cpu_nodes, memory_homes

CACHE_SET_TWICE = FindingCode(
    "vllm-cache-set-twice",
    "`VLLM_CPU_KVCACHE_SPACE` and `--kv-cache-memory-bytes` give different sizes, and vLLM drops "
    "the flag without a message. Keep one of them.",
)
CACHE_FLAG_IGNORED = FindingCode(
    "vllm-cache-flag-ignored",
    "Before 0.20, vLLM's CPU backend sizes the KV cache by `VLLM_CPU_KVCACHE_SPACE` alone, and "
    "ignores `--kv-cache-memory-bytes`. Set the variable, which is GiB for each rank.",
)
NODE_OVERFLOW = FindingCode(
    "vllm-node-overflow",
    "The weights and KV caches of the ranks on one node exceed its memory. vLLM binds each rank "
    "strictly to a node and never sums them, and by default each takes 92% of it. Set "
    "`VLLM_CPU_KVCACHE_SPACE`, which is GiB for each rank, or use more nodes.",
)
CGROUP_OVERFLOW = FindingCode(
    "vllm-cgroup-overflow",
    "The weights and KV caches of all ranks exceed the cgroup's memory limit, so vLLM stops, or "
    "the kernel kills it as the caches fill. Set a smaller `VLLM_CPU_KVCACHE_SPACE`, or raise the "
    "limit.",
)
PAGE_CACHE_COUNTED = FindingCode(
    "vllm-page-cache-counted",
    "Once the model has loaded, vLLM stops if the KV cache is larger than the cgroup's limit less "
    "its usage. That usage includes the page cache of the weight files, so the weights count "
    "twice: a 15 GiB model leaves 2 GiB of a limit of 32 GiB. It is a warning because another "
    "cgroup may hold those pages. Set a smaller cache, or raise the limit.",
)
REMOTE_MEMORY = FindingCode(
    "vllm-remote-memory",
    "A rank would bind its memory to another node than the one it runs on, which slows every "
    "step. Its own node is not in `CPU_VISIBLE_MEMORY_NODES` or the cpuset, went to another "
    "replica, or has no memory. List the nodes in the order of the groups.",
)


def check_memory(settings: Settings, launch: Launch) -> Iterator[Finding]:
    flagged = settings.flags.get("cache")
    if flagged is not None and settings.cache and flagged != settings.cache:
        yield CACHE_SET_TWICE.error(
            f"{CACHE} asks for {format_bytes(settings.cache)} and --kv-cache-memory-bytes for "
            f"{format_bytes(flagged)}. The variable wins in silence.",
            either(
                f"unset {CACHE}" if settings.release.reads_cache_flags else "",
                "remove `--kv-cache-memory-bytes`",
            ),
        )
    elif flagged is not None and settings.cache is None:
        yield CACHE_FLAG_IGNORED.error(
            f"vLLM {settings.release} ignores --kv-cache-memory-bytes on the CPU.",
            f"Remove `--kv-cache-memory-bytes` and set {CACHE}={max(1, flagged // GIB)}.",
        )
    if settings.floating or bound_groups(settings, launch.machine):
        yield from list(_overflows(settings, launch)) or _page_cache(settings, launch)
        yield from _remote_memory(settings, launch)


def _overflows(settings: Settings, launch: Launch) -> Iterator[Finding]:
    weights, given = rank_weights(settings), stated_cache(settings, launch.machine)
    share = f"{utilization(settings):.0%} of the total"
    for pool in memory_pools(settings, launch.machine):
        place = "the cgroup's limit" if pool.node is None else f"node {pool.node}"
        place += f" ({format_bytes(pool.size)})"
        if sum(pool.needs) > pool.size:
            cache = f"that fills {share}" if given is None else f"of {format_bytes(given)}"
            message = (
                f"{format_bytes(sum(pool.needs))} would overflow {place}: it holds "
                f"{counted(len(pool.needs), 'rank')}, each with {format_bytes(weights)} of "
                f"weights and a KV cache {cache}."
            )
        elif given is None and weights and weights >= min(pool.needs):
            message = (
                f"A rank may use {share} of {place}, and its {format_bytes(weights)} of weights "
                "leave nothing of that for the KV cache."
            )
        else:
            continue
        if pool.node is None:
            yield CGROUP_OVERFLOW.error(message, _cgroup_fix(settings, launch))
        else:
            otherwise = "Spread the ranks over more nodes, or use a smaller model."
            yield NODE_OVERFLOW.error(message, _cache_fix(settings, launch) or otherwise)


def _page_cache(settings: Settings, launch: Launch) -> Iterator[Finding]:
    machine = launch.machine
    limit, left = limit_seen(settings, machine), left_in_cgroup(settings, machine)
    if limit is None or left is None:
        return
    cache = stated_cache(settings, machine)
    if cache is None:
        cache = int(limit * utilization(settings)) - rank_weights(settings)
    if cache > left:
        yield PAGE_CACHE_COUNTED.warning(
            f"The weights and the page cache of their files can leave {format_bytes(max(0, left))} "
            f"of the cgroup's {format_bytes(limit)}. vLLM would then refuse a KV cache of "
            f"{format_bytes(cache)}.",
            _cgroup_fix(settings, launch),
        )


def _cache_fix(settings: Settings, launch: Launch) -> str | None:
    change = smaller_cache(settings, launch)
    if not change:
        return None
    if change.env and "cache" in settings.flags:
        return either(f"remove `--kv-cache-memory-bytes` and {change}")
    if not change.env and CACHE in launch.env:
        return either(f"unset {CACHE} and {change}")
    return either(change)


def _cgroup_fix(settings: Settings, launch: Launch) -> str:
    if fix := _cache_fix(settings, launch):
        return fix
    cache = -(-max(settings.cache or 1, sequence_cache(settings)) // GIB)
    needed = settings.ranks.local * (rank_weights(settings) + 2 * cache * GIB)
    limit = -(-(needed + settings.model.file_bytes) // GIB)
    also = "" if settings.cache else f" and set {CACHE}={cache}"
    return f"Raise the memory limit to {limit} GiB{also}."


def _remote_memory(settings: Settings, launch: Launch) -> Iterator[Finding]:
    machine = launch.machine
    pairs = enumerate(zip(cpu_nodes(settings, machine), memory_homes(settings, machine)))
    far = [(rank, node, home) for rank, (node, home) in pairs if 0 <= node != home]
    if not far:
        return
    rank, node, home = far[0]
    message = f"Rank {rank} runs on node {node}, but vLLM would bind its memory to node {home}."
    if len(far) > 1:
        message += f" In all, ranks {CpuSet(rank for rank, *_ in far)} have remote memory."
    if machine.topology.nodes[node].memory == 0:
        message += f" Node {node} has no memory, and vLLM may refuse any cache for that reason."
        fix = f"Use only CPUs of nodes that have memory: {_cpus_with_memory(machine)}."
    elif node not in machine.limits.nodes:
        fix = f"Add node {node} to the cpuset's memory nodes, or use CPUs of node {home}."
    elif settings.groups and all(settings.groups):
        fix = either(completed(memory_nodes_change(launch, settings.groups), launch))
    else:
        fix = either(good_binding(settings, launch))
    yield REMOTE_MEMORY.warning(message, fix)


def _cpus_with_memory(machine: Machine) -> CpuSet:
    nodes = machine.topology.nodes.values()
    return CpuSet.union(node.cpus for node in nodes if node.memory != 0) & machine.limits.cpus
