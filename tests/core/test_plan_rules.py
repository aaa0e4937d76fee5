"""Rules 1 to 6 of docs/planner.md, on seeded machines and requests."""

import random
from collections import Counter

import pytest

from servepin import CpuSet, plan, read_machine
from tests.core.invented import (
    awkward_topology,
    cpus,
    even_topology,
    limits,
    mixed_requests,
    request,
    seated,
    some_cpus,
    topology,
)
from tests.core.oracle import check_equal_workers, domains

SEEDS = range(300)


def mixed_plans():
    for seed in SEEDS:
        rng = random.Random(seed)
        machine = awkward_topology(rng)
        requests = mixed_requests(rng, machine)
        if seed % 2:  # most plans follow another
            requests = [*seated(machine, requests)[1:], requests[0]]
        yield seed, machine, requests, plan(machine, requests)


@pytest.fixture(scope="module")
def mixed():
    return list(mixed_plans())


def each_worker(mixed):
    for seed, machine, requests, made in mixed:
        for asked, placed, findings in zip(requests, made.placements, made.concerns):
            yield seed, machine, asked, placed, {finding.code for finding in findings}


def test_every_worker_stays_inside_its_limits(mixed):
    for seed, _, asked, placed, _ in each_worker(mixed):
        assert CpuSet() < placed.cpus <= asked.limits.cpus, seed
        assert CpuSet() < placed.nodes <= asked.limits.nodes, seed
        assert 1 <= placed.threads <= len(placed.cpus), seed


def test_a_worker_runs_one_thread_a_core_unless_it_asks_for_smt(mixed):
    for seed, machine, asked, placed, _ in each_worker(mixed):
        cores = len(machine.cores_in(placed.cpus))
        if not asked.options.smt:
            assert placed.threads <= cores, seed
            assert not placed.pinned or placed.threads == len(placed.cpus) == cores, seed


def test_no_core_is_shared_in_silence(mixed):
    for seed, machine, _, made in mixed:
        owned = [machine.cores_in(each.cpus) if each.pinned else [] for each in made.placements]
        load = Counter(core for cores in owned for core in cores)
        for cores, findings in zip(owned, made.concerns):
            if any(load[core] > 1 for core in cores):
                assert len(cores) == 1, seed
                assert "cores-shared" in {finding.code for finding in findings}, seed


def can_all_have_a_core(choices):
    """Bipartite matching, by augmenting paths."""
    owner = {}

    def seat(worker, seen):
        for core in choices[worker]:
            if core not in seen:
                seen.add(core)
                if core not in owner or seat(owner[core], seen):
                    owner[core] = worker
                    return True
        return False

    return all(seat(worker, set()) for worker in range(len(choices)))


@pytest.mark.slow
def test_workers_with_overlapping_cpusets_share_a_core_only_when_they_must():
    for seed in range(1000):
        rng = random.Random(seed)
        machine = awkward_topology(rng)
        few = [CpuSet(rng.choices(list(machine.online), k=rng.randint(1, 5))) for _ in range(4)]
        views = rng.choices(few, k=rng.randint(2, 7))
        made = plan(machine, [request(machine, within=limits(machine, view)) for view in views])
        load = Counter(core for each in made.placements for core in machine.cores_in(each.cpus))
        possible = can_all_have_a_core([machine.cores_in(view) for view in views])
        assert (max(load.values()) == 1) == possible, seed


@pytest.mark.parametrize("make", [even_topology, awkward_topology])
def test_equal_workers_get_the_best_plan_that_a_search_finds(make):
    for seed in SEEDS:
        rng = random.Random(seed)
        machine = make(rng)
        allowed = rng.choice([machine.online, some_cpus(rng, machine)])
        workers = rng.randint(1, min(20, len(machine.cores) + 3))
        made = plan(machine, [request(machine, within=limits(machine, allowed))] * workers)
        check_equal_workers(machine, allowed, made)


@pytest.mark.slow
def test_the_shared_machines_get_the_best_plan_that_a_search_finds(shared):
    for path in sorted(shared.glob("machines/*.tar.gz")):
        machine, own = read_machine(path)[:2]
        for view in dict.fromkeys([own, own._replace(cpus=machine.online)]):
            cores = len(machine.cores_in(view.cpus))
            counts = {*range(1, min(cores, 20)), 25, 33, 41, cores - 1, cores, cores + 1}
            for workers in sorted(counts - {0}):
                made = plan(machine, [request(machine, within=view)] * workers)
                check_equal_workers(machine, view.cpus, made)


@pytest.mark.parametrize(
    ("nodes", "workers", "expected"),
    [
        pytest.param(["pppppp eeeeeeee"], 1, "0-5", id="fastest kind first"),
        pytest.param(["pppppp eeeeeeee"], 3, "0-5 6-9 10-13", id="slow cores are used too"),
        pytest.param(["p", "eeee"], 2, "0 1-4", id="fastest first across nodes"),
        pytest.param(["pppppppp", "p"], 2, "0-3 4-7", id="a tiny node idles"),
        pytest.param(["pp pppp pp"], 3, "0-1 2-5 6-7", id="caches before evenness"),
        pytest.param(["p"] * 4, 3, "0-1 2 3", id="a socket's nodes together"),
    ],
)
def test_near_each_other(nodes, workers, expected):
    machine = topology(*nodes, nodes_per_socket=2)
    made = plan(machine, [request(machine)] * workers)
    assert sorted(list(each.cpus) for each in made.placements) == [
        list(cpus(text)) for text in expected.split()
    ]


def test_weights_and_caps_keep_workers_near_and_hand_out_what_is_left():
    for seed in SEEDS:
        rng = random.Random(seed)
        machine = rng.choice([even_topology, awkward_topology])(rng)
        asked = [
            request(machine, weight=rng.choice([1, 1, 3]), cores=rng.choice([None, None, 1, 3]))
            for _ in range(rng.randint(len(machine.nodes), min(12, len(machine.cores))))
        ]
        if seed % 2:
            asked = [*seated(machine, asked)[1:], asked[0]]
        allocations = [machine.cores_in(each.cpus) for each in plan(machine, asked).placements]
        used = Counter(core for allocation in allocations for core in allocation)
        assert max(used.values()) == 1, seed
        for each, allocation in zip(asked, allocations):
            (place,) = domains(allocation)
            idle = set(domains(machine.cores)[place]) - set(used)
            assert not idle or len(allocation) == each.options.cores, seed


def test_shares_of_one_cache_follow_the_weights():
    for seed in range(100):
        rng = random.Random(seed)
        machine = topology("p" * rng.randint(40, 64))
        weights = [rng.uniform(1, 5) for _ in range(rng.randint(2, 4))]
        made = plan(machine, [request(machine, weight=weight) for weight in weights])
        for weight, each in zip(weights, made.placements):
            assert abs(each.threads - len(machine.cores) * weight / sum(weights)) <= 1, seed


def test_a_share_shrinks_to_the_smallest_anywhere_rather_than_straddle_caches():
    machine = topology(*["pppp pppp pppp pppp"] * 2)
    made = plan(machine, [request(machine)] * 11)  # six on one node have two cores at least
    assert all(any(each.cpus <= cache for cache in machine.l3) for each in made.placements)
    assert sum(each.threads for each in made.placements) == 32


def test_memory_is_on_the_nearest_allowed_nodes(mixed):
    for seed, machine, asked, placed, _ in each_worker(mixed):
        for node in machine.nodes_of(placed.cpus):  # invented distances grow with the numbers
            nearest = min(abs(node - other) for other in asked.limits.nodes)
            assert min(abs(node - other) for other in placed.nodes) == nearest, seed
        assert len(placed.nodes) <= len(machine.nodes_of(placed.cpus)), seed


def test_a_node_without_memory_uses_its_nearest_neighbour():
    machine = topology("p", "p", "p")
    machine.nodes[2] = machine.nodes[2]._replace(memory=0)
    assert plan(machine, [request(machine, node=cpus("2"))]).placements[0].nodes == cpus("1")


def test_workers_under_a_quota_divide_its_rounded_cpus_and_float():
    for seed in SEEDS:
        rng = random.Random(seed)
        machine, workers = awkward_topology(rng), rng.randint(1, 9)
        quota = rng.uniform(0.1, len(machine.online) - 0.01)
        made = plan(machine, [request(machine, within=limits(machine, quota=quota))] * workers)
        threads = [each.threads for each in made.placements]
        assert sum(threads) == max(workers, min(len(machine.cores), round(quota))), seed
        assert max(threads) - min(threads) <= 1, seed
        assert {(each.cpus, each.pinned) for each in made.placements} == {(machine.online, False)}
        warned = any(finding.severity == "warning" for finding in made.findings)
        assert warned == (workers > max(1, min(len(machine.cores), round(quota)))), seed


def test_no_quota_is_exceeded_by_more_than_one_thread_each(mixed):
    for seed, _, requests, made in mixed:
        for quota in {quota for each in requests for quota in each.limits.tight_quotas}:
            under = [p for r, p in zip(requests, made.placements) if quota in r.limits.quotas]
            assert sum(each.threads for each in under) <= max(len(under), quota.cpus + 0.5), seed


def test_only_the_user_pins_among_unseen_neighbours(mixed):
    for seed, _, asked, placed, _ in each_worker(mixed):
        options = asked.options
        if options.pin is not None:
            assert placed.pinned == options.pin, seed
        elif options.cpus and options.cpus & asked.limits.cpus:
            assert placed.pinned, seed
        elif options.gpu is None:
            assert placed.pinned == (not asked.limits.tight_quotas), seed


def test_what_the_user_set_wins_or_a_finding_says_what_changed(mixed):
    for seed, machine, asked, placed, codes in each_worker(mixed):
        options = asked.options
        assert placed.threads <= (asked.max_threads or placed.threads), seed
        if options.cores and placed.pinned:
            assert len(machine.cores_in(placed.cpus)) <= options.cores, seed
        if options.cpus:
            assert placed.cpus <= options.cpus or not options.cpus & asked.limits.cpus, seed
            assert ("cpus-outside-limits" in codes) != (options.cpus <= asked.limits.cpus), seed
        if options.node and "node-outside-limits" not in codes:
            assert machine.nodes_of(placed.cpus) <= options.node, seed


def test_the_same_input_gives_the_same_plan(mixed):
    assert [made for *_, made in mixed_plans()] == [made for *_, made in mixed]
