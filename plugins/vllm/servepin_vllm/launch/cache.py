"""Choose a KV cache size that fits every rank's node and the cgroup."""

from __future__ import annotations

import re
from collections.abc import Iterator

from servepin import Machine, Placement, ServepinError, read_text
from servepin.hooks import Launch

from ..config.change import Change
from .memory import MemoryPool, left_in_cgroup, memory_pools, sequence_cache, spare_per_rank
from .settings import CACHE, GIB, Settings

MIB = 1 << 20
# Where vLLM reads a node's free memory and the cgroup's usage (version 2, then version 1).
NODE_MEMINFO = "/sys/devices/system/node/node{}/meminfo"
CGROUP_USAGE = ("/sys/fs/cgroup/memory.current", "/sys/fs/cgroup/memory/memory.usage_in_bytes")
_AVAILABLE = re.compile(r" (?:MemFree|Active\(file\)|Inactive\(file\)|SReclaimable): +(\d+)")


def fitting_cache(settings: Settings, launch: Launch, claimed: Placement | None = None) -> int:
    """Bytes for each rank: half of what the weights leave, where memory is tightest.

    The other half is for activations, the runtime, the front end and the rest of the machine.
    A server that has `claimed` part of the cores keeps to that part of the memory, but still
    takes 1 GiB, and enough for one sequence, if it can.
    """
    sizes = list(_spare_bytes(settings, launch, claimed))
    most = min((whole for whole, _ in sizes), default=0) // 2
    fair = min((part for _, part in sizes), default=0) // 2
    least = -(-max(1, sequence_cache(settings)) // GIB) * GIB
    size = max(0, min(most, max(fair, least)))
    return size - size % (GIB if size >= GIB or not settings.release.reads_cache_flags else MIB)


def cache_change(size: int) -> Change:
    """The setting for a cache of this size, if any. The variable takes only whole GiB."""
    if size >= GIB:
        return Change(env={CACHE: str(size // GIB)})
    return Change(["--kv-cache-memory-bytes", f"{size // MIB}M"] if size >= MIB else [])


def smaller_cache(settings: Settings, launch: Launch) -> Change:
    """A cache that fits, with a shorter context if the model's own would not fit in it."""
    size, ranks = fitting_cache(settings, launch), settings.ranks
    if not size or size >= sequence_cache(settings):
        return cache_change(size)
    tokens = size // settings.model.cache_bytes_per_token(ranks.tp, ranks.pp) // 256 * 256
    return cache_change(size).then(Change(["--max-model-len", str(tokens)])) if tokens else Change()


def _spare_bytes(
    settings: Settings, launch: Launch, claimed: Placement | None
) -> Iterator[tuple[int, int]]:
    """For each limit, one rank's spare bytes: of all of it, and of the server's fair part."""
    for pool in memory_pools(settings, launch.machine):
        free = _available_now(pool.node) if launch.live and pool.node is not None else 0
        whole = min(pool.size, free or pool.size)
        part = min(whole, pool.size * _claimed_part(pool, launch.machine, claimed))
        yield spare_per_rank(settings, pool, whole), spare_per_rank(settings, pool, part)
    left = left_in_cgroup(settings, launch.machine, _cgroup_usage_now() if launch.live else 0)
    if left is not None:
        yield left, left


def _claimed_part(pool: MemoryPool, machine: Machine, claimed: Placement | None) -> float:
    """The server's share of the cores that draw on this pool."""
    if claimed is None:
        return 1
    topology, near = machine.topology, machine.limits.cpus
    if pool.node is not None and claimed.home:
        near &= topology.cpus_of(claimed.home)
    cores = len(topology.cores_in(claimed.cpus)) if claimed.pinned else claimed.threads
    return cores / max(cores, min(machine.budget, len(topology.cores_in(near))))


def _available_now(node: int) -> int:
    """What vLLM would count as available on a node of the live machine; 0 if unknown."""
    return sum(map(int, _AVAILABLE.findall(_kernel_file(NODE_MEMINFO.format(node))))) * 1024


def _cgroup_usage_now() -> int:
    return int(next(filter(None, map(_kernel_file, CGROUP_USAGE)), 0))


def _kernel_file(path: str) -> str:
    try:
        return read_text(path)
    except ServepinError:
        return ""
