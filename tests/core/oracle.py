"""Rules 2 and 3 for equal workers, by exhaustive search. It shares no code with the planner."""

import functools
import itertools
from collections import Counter, defaultdict


def domains(cores):
    """The cores of each node and kind."""
    found = defaultdict(list)
    for core in cores:
        found[core.node, core.kind].append(core)
    return found


def cache_of(core):
    return core.l3 if core.l3 >= 0 else ("socket", core.package)


def best_smallest_share(cores, workers):
    """Try each share from the largest down. A slow domain opens once all faster have a worker."""
    sizes = [(kind, len(members)) for (_, kind), members in domains(cores).items()]
    for share in range(len(cores), 0, -1):
        for slowest in {kind for kind, _ in sizes}:
            faster = [size for kind, size in sizes if kind < slowest]
            room = sum(size // share for kind, size in sizes if kind <= slowest)
            if len(faster) <= workers <= room and all(size >= share for size in faster):
                return share
    return 1


def fewest_touches(caches, workers, share):
    """The least sum of caches touched, when all cores are assigned and each worker has `share`.

    Workers and caches that are linked form a tree, so the sum falls by one with each set of
    caches that serves its own workers. This tries every way to partition them.
    """

    @functools.cache
    def most_sets(sizes, left):
        if not sizes or not left:
            return 0 if not sizes and not left else -len(caches) - workers
        first, rest = sizes[0], sizes[1:]
        best = -len(caches) - workers
        for count in range(len(rest) + 1):
            for others in set(itertools.combinations(rest, count)):
                remaining = tuple(sorted((Counter(rest) - Counter(others)).elements()))
                for served in range(1, min(left, (first + sum(others)) // share) + 1):
                    best = max(best, 1 + most_sets(remaining, left - served))
        return best

    return len(caches) + workers - most_sets(tuple(sorted(caches)), workers)


def check_equal_workers(machine, allowed, made):
    cores, workers = machine.cores_in(allowed), len(made.placements)
    core_of = {cpu: core for core in cores for cpu in core.cpus & allowed}
    allocations = [[core_of[cpu] for cpu in placement.cpus] for placement in made.placements]
    for allocation, placement in zip(allocations, made.placements):
        assert placement.pinned
        assert placement.threads == len(allocation) == len(set(allocation)) > 0
    load = Counter(core for allocation in allocations for core in allocation)
    assert ("cores-shared" in {f.code for f in made.findings}) == (workers > len(cores))
    if workers > len(cores):
        assert {len(allocation) for allocation in allocations} == {1}
        assert {load[core] for core in cores} <= {workers // len(cores), -(-workers // len(cores))}
        return
    assert max(load.values()) == 1, "a core is shared"
    if workers < len({core.node for core in cores}):
        _check_whole_nodes(cores, allocations)
    else:
        _check_domains(cores, allocations)


def _check_whole_nodes(cores, allocations):
    assert sum(map(len, allocations)) == len(cores), "a node is left over"
    owned = [{core.node for core in allocation} for allocation in allocations]
    socket_of = {core.node: core.package for core in reversed(cores)}
    assert sum(map(len, owned)) == len(socket_of), "a node is split"
    share = len(socket_of) // len(allocations)
    assert min(map(len, owned)) == share
    touched = sum(len({socket_of[node] for node in nodes}) for nodes in owned)
    sockets = list(Counter(socket_of.values()).values())
    assert touched == fewest_touches(sockets, len(allocations), share), "sockets are split"


def _check_domains(cores, allocations):
    everywhere, living = domains(cores), defaultdict(list)
    for allocation in allocations:
        assert len(domains(allocation)) == 1, "a worker spans nodes or kinds"
        living[allocation[0].node, allocation[0].kind].append(allocation)
    share = min(map(len, allocations))
    assert share == best_smallest_share(cores, len(allocations))
    for (node, kind), members in everywhere.items():
        here = living[node, kind]
        if not here:
            assert all(allocation[0].kind <= kind for allocation in allocations), (
                "faster cores idle"
            )
            alone = all(len(others) <= 1 for others in living.values())
            assert alone or len(members) < share or _opens_too_early(everywhere, kind, share)
            continue
        assert sum(map(len, here)) == len(members), "cores are left over"
        caches = list(Counter(map(cache_of, members)).values())
        touched = sum(len(set(map(cache_of, allocation))) for allocation in here)
        assert touched <= fewest_touches(caches, len(here), len(members) // len(here)), caches


def _opens_too_early(everywhere, kind, share):
    return any(other < kind and len(cores) < share for (_, other), cores in everywhere.items())
