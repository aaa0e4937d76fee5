"""Rule 7: what happens to the others when workers join and leave."""

import itertools
import random
from collections import Counter

import pytest

from servepin import plan
from tests.core.invented import (
    awkward_topology,
    cpus,
    even_topology,
    limits,
    mixed_requests,
    request,
    seated,
    topology,
)
from tests.core.oracle import check_equal_workers


def changes(make, seeds=range(40), steps=25, most=14):
    """Each step of seeded joins and leaves: the machine, the requests and their new plan."""
    for seed in seeds:
        rng = random.Random(seed)
        machine, present = make(rng), []
        for _ in range(steps):
            if len(present) < 2 or (len(present) < most and rng.random() < 0.6):
                present.append(request(machine))
            else:
                present.pop(rng.randrange(len(present)))
            made = plan(machine, present)
            yield seed, machine, present, made
            present = [r._replace(previous=p) for r, p in zip(present, made.placements)]


def uneven_nodes(rng):
    return topology(*["p" * rng.randint(1, 9) for _ in range(rng.randint(2, 4))])


def fewest_node_changes(sizes, staying, workers):
    """Over every way to count workers to nodes that rules 2 and 3 rank best."""

    def rank(counts):
        used = [(size, count) for size, count in zip(sizes, counts) if count]
        return min(size // count for size, count in used), sum(size for size, _ in used)

    ways = [
        [chosen.count(node) for node in range(len(sizes))]
        for chosen in itertools.combinations_with_replacement(range(len(sizes)), workers)
    ]
    best = max(map(rank, ways))
    return min(
        sum(max(0, staying[node] - count) for node, count in enumerate(counts))
        for counts in ways
        if rank(counts) == best
    )


@pytest.mark.parametrize("make", [even_topology, awkward_topology])
@pytest.mark.slow
def test_a_plan_that_follows_others_is_as_good_as_a_fresh_one(make):
    for _, machine, _, made in changes(make):
        check_equal_workers(machine, machine.online, made)


@pytest.mark.parametrize("make", [even_topology, uneven_nodes])
@pytest.mark.slow
def test_no_more_workers_change_node_than_rule_3_demands(make):
    for seed, machine, present, made in changes(make, most=9):
        old = [(r.previous, p) for r, p in zip(present, made.placements) if r.previous]
        single = all(len(before.nodes) == 1 for before, _ in old)
        if single and len(machine.nodes) <= len(present) <= len(machine.cores):
            sizes = [len(machine.cores_in(node.cpus)) for node in machine.nodes.values()]
            staying = Counter(before.nodes.first for before, _ in old)
            moved = sum(before.nodes != after.nodes for before, after in old)
            assert moved == fewest_node_changes(sizes, staying, len(present)), seed


def test_with_fewer_workers_than_nodes_a_join_leaves_everybody_at_home():
    for nodes, per_socket in itertools.product([2, 4, 6, 8, 16], [1, 2, 4]):
        machine = topology(*["pp"] * nodes, nodes_per_socket=per_socket)
        present = []
        for _ in range(nodes):
            before, present = present, seated(machine, [*present, request(machine)])
            for old, new in zip(before, present):
                assert old.previous.home & new.previous.nodes, (nodes, per_socket, len(present))


def test_within_one_cache_a_change_only_trims_or_extends_the_others():
    for seed, _, present, made in changes(lambda rng: topology("p" * rng.randint(14, 40))):
        for asked, placed in zip(present, made.placements):
            before = asked.previous.cpus if asked.previous else placed.cpus
            assert before <= placed.cpus or placed.cpus <= before, seed


def test_a_join_disturbs_one_node():
    machine = topology(*["pppp pppp pppp pppp"] * 4)
    present = seated(machine, [request(machine)] * 4)
    while len(present) < 20:
        before, present = present, seated(machine, [*present, request(machine)])
        moved = {old.previous.nodes for old, new in zip(before, present) if old != new}
        assert moved == {present[-1].previous.nodes}


def test_a_change_uproots_two_others_at_most():
    for seed, _, present, made in changes(lambda _: topology("pppp " * 8), range(10), 40, 20):
        old = [(r.previous, p) for r, p in zip(present, made.placements) if r.previous]
        assert sum(not before.cpus & after.cpus for before, after in old) <= 2, seed


@pytest.mark.parametrize("make", [even_topology, awkward_topology])
def test_planning_again_moves_nobody(make):
    for seed, machine, present, made in changes(make, range(15)):
        again = [r._replace(previous=p) for r, p in zip(present, made.placements)]
        assert plan(machine, again) == made, seed


def test_planning_again_moves_nobody_whatever_the_options():
    for seed in range(300):
        rng = random.Random(seed)
        machine = awkward_topology(rng)
        asked = [
            each._replace(options=each.options._replace(workers=None))
            for each in mixed_requests(rng, machine)
        ]
        present = seated(machine, asked)
        assert seated(machine, present) == present, seed


@pytest.mark.parametrize("nodes", [2, 4, 8])
@pytest.mark.parametrize("workers", [2, 3, 4, 8])
def test_announced_workers_start_where_they_will_stay(nodes, workers):
    machine = topology(*["pppp pppp"] * nodes, nodes_per_socket=2)
    present = []
    for _ in range(workers):
        before, present = present, seated(machine, [*present, request(machine, workers=workers)])
        assert present[:-1] == before


@pytest.mark.parametrize("at_once", [True, False])
def test_a_successor_takes_its_predecessors_node(at_once):
    machine = topology(*["pppp"] * 4)
    others = seated(machine, [request(machine, "other")] * 2 + [request(machine, revision="1")] * 2)
    present, homes = others, [each.previous.nodes for each in others]
    for _ in range(2):
        present = seated(machine, [*present, request(machine, revision="2")])
        if not at_once:
            present = seated(machine, present[:2] + present[3:])
    assert [each.previous.nodes for each in present[:2] + present[-2:]] == homes


def test_a_worker_follows_its_cpuset_when_that_moves():
    machine = topology("pp", "pp")
    (worker,) = seated(machine, [request(machine, within=limits(machine, cpus("0-1")))])
    (worker,) = seated(machine, [worker._replace(limits=limits(machine, cpus("2-3")))])
    assert (worker.previous.cpus, worker.previous.nodes) == (cpus("2-3"), cpus("1"))
