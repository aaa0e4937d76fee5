"""The rules, on invented samples: two nodes of four cores, CPUs n and n + 8 being one core."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from servepin import CpuSet
from servepin._observe.doctor.model import Sample
from servepin._observe.doctor.rules import diagnose, verdict
from tests.doctor.samples import (
    ALL,
    BIND,
    GOMP,
    IN_QUOTA,
    IOMP,
    NODE_0,
    cpus,
    placed,
    quota,
    server,
    team,
    worker,
)
from tests.support.machines import GIB

FULL = dict.fromkeys(range(16), 1.0)
CASES = {
    "a worker on each node": (server(worker(team("0-3", 4)), worker(team("4-7", 4))), ""),
    "each worker sized for the machine": (
        server(*(worker(team(ALL, 8, 0.5, 0.5)) for _ in range(4))),
        "warning too-many-threads",
    ),
    "many short-running threads": (
        server(worker(team("0-1", 100, 0.02, 0.2)), mask="0-1"),
        "warning too-many-threads",
    ),
    "a front end and its compiler are no crowd": (
        server(
            worker(team("0-1", 2, 0.7, 0.3)),
            worker(team("0-1", 9, 0.01, 0.1) + team("0-1", 1, 0.5, 0.5, name="C2 CompilerThre")),
            mask="0-1",
        ),
        "",
    ),
    "waiting behind strangers": (
        server(worker(team("0-1", 2, 0.2, 0.8) + team("0-1", 4, 0.06, 0.3)), mask="0-1", busy=FULL),
        "note outside-load",
    ),
    "strangers excuse no crowd": (
        server(worker(team("0-1", 4, 0.1, 0.9)), mask="0-1", busy=FULL),
        "warning too-many-threads, note outside-load",
    ),
    "stacked": (
        server(*(worker(team("0", 1, 0.5, 0.5)) for _ in range(2)), mask="0-3"),
        "warning workers-stacked",
    ),
    "siblings": (
        server(worker(team("0")), worker(team("8")), mask=NODE_0),
        "warning siblings-shared",
    ),
    "siblings with no core to spare": (
        server(worker(team("0")), worker(team("8")), mask="0,8"),
        "",
    ),
    "a borrower beside its owner": (
        server(
            placed("0", team("0-1", 2, 0.6, 0.3), borrowed=True),
            placed("1", team("0-1", 2, 0.4, 0.3), borrowed=True),
        ),
        "",
    ),
    "a placed worker with a pool of its own": (
        server(placed("0", team("0", 4, 0.25, 0.75)), mask="0"),
        "warning too-many-threads",
    ),
    "over the quota": (
        server(worker(team(ALL, 8, 0.25), **IN_QUOTA), throttling=quota(2, 15)),
        "warning threads-over-quota",
    ),
    "within a spent quota": (
        server(worker(team(ALL, 2, 0.9), **IN_QUOTA), throttling=quota(2, 9)),
        "note quota-spent",
    ),
    "throttled by others in the group": (
        server(worker(team(ALL, 4, 0.1, 0.1), **IN_QUOTA), throttling=quota(2, 15)),
        "note quota-spent",
    ),
    "escaped": (server(worker(team("0") + team("1")), mask="0"), "warning threads-outside-mask"),
    "idle threads older than the mask": (
        server(worker(team("0") + team(ALL, 3, 0.0)), mask="0"),
        "note threads-outside-mask",
    ),
    "collapsed": (server(worker(team("0,8"), **BIND)), "warning mask-collapsed, warning node-idle"),
    "one bound team": (
        server(worker([t for cpu in "0123" for t in team(cpu)], **BIND), mask="0-3"),
        "",
    ),
    "one place, chosen": (
        server(worker(team("2"), variables={"OMP_PLACES": "{2}"}, libraries={GOMP}), mask="0-3"),
        "",
    ),
    "an idle node": (server(worker(team("0-3", 4))), "warning node-idle"),
    "a node that others use": (server(worker(team("0-3", 4)), busy=FULL), ""),
    "a node whose worker rests": (server(worker(team("0-3", 4)), worker(team("4-7", 4, 0.0))), ""),
    "remote memory": (
        server(worker(team("0"), memory={0: GIB, 1: 3 * GIB}), mask=NODE_0),
        "warning remote-memory",
    ),
    "local memory": (server(worker(team("0"), memory={0: 3 * GIB, 1: GIB}), mask=NODE_0), ""),
    "moved from home": (
        server(placed("0", team("0"), "1", memory={1: GIB})),
        "warning remote-memory",
    ),
    "remote by chance": (
        server(worker(team(ALL, ran_on=cpus("5")), memory={0: GIB})),
        "note remote-memory",
    ),
    "far from its GPU": (server(worker(team("0"), gpu_nodes=cpus("1"))), "warning far-from-gpu"),
    "near its GPU": (server(worker(team("4"), gpu_nodes=cpus("1"))), ""),
    "two runtimes": (
        server(worker(team(ALL), libraries={GOMP, IOMP})),
        "warning two-openmp-runtimes",
    ),
    "one of two preloaded": (
        server(worker(team(ALL), libraries={GOMP, IOMP}, variables={"LD_PRELOAD": IOMP})),
        "note two-openmp-runtimes",
    ),
    "a library that is no runtime": (
        server(worker(team(ALL), libraries={GOMP, "/lib/libomptarget.so"})),
        "",
    ),
    "seccomp": (server(worker(team(ALL), seccomp=True)), "note seccomp-filter"),
    "hung": (server(worker(team(ALL, 8, 0.0), has_request=True)), "warning server-hung"),
    "a queue behind a busy worker": (server(worker(team(ALL), has_request=True)), ""),
    "one worker hung beside a busy one": (
        server(worker(team(ALL)), worker(team(ALL, 1, 0.0), has_client=True, waits_for_lock=True)),
        "warning server-hung",
    ),
    "idle": (server(worker(team(ALL, 8, 0.001))), "note server-idle"),
}


def judge(topology, case):
    return diagnose(Sample(topology, 1.5, **CASES[case][0]))


@pytest.mark.parametrize("case", CASES)
def test_findings(topology, case):
    assert ", ".join(f"{f.severity} {f.code}" for f in judge(topology, case)) == CASES[case][1]


@pytest.mark.parametrize(
    ("case", "words"),
    [
        ("each worker sized for the machine", ["32 busy", "8 cores", "50%", "OMP_NUM_THREADS=2"]),
        ("over the quota", ["8 busy", "2 CPUs", "100% of 15 periods", "OMP_NUM_THREADS=2"]),
        ("stacked", ["CPUs 1-3 unused", "taskset -apc 0-1", "taskset -apc 2-3"]),
        ("remote memory", ["3.0 GiB of its 4.0 GiB", "--node 0"]),
        ("two runtimes", [f"LD_PRELOAD={IOMP}"]),
    ],
)
def test_a_finding_has_the_numbers_and_the_setting(topology, case, words):
    text = str(judge(topology, case)[0])
    assert [word for word in words if word not in text] == []


@pytest.mark.parametrize(
    ("case", "expected"), [("idle", "idle"), ("seccomp", "clear"), ("stacked", "faulty")]
)
def test_verdict(topology, case, expected):
    assert verdict(Sample(topology, 1.5, **CASES[case][0]), judge(topology, case)) == expected


def test_a_node_without_memory_uses_its_neighbours(topology):
    nodes = {**topology.nodes, 0: topology.nodes[0]._replace(memory=0)}
    assert judge(topology._replace(nodes=nodes), "remote memory") == []


masks = st.sets(st.integers(0, 15), min_size=1).map(lambda ids: str(CpuSet(ids)))
shares = st.floats(0, 0.5)
teams = st.builds(team, masks, st.integers(1, 5), shares, shares)


@given(st.lists(st.tuples(teams, teams, masks, st.booleans()), max_size=4), masks)
def test_any_sample_is_judged_worst_first(topology, workers, mask):
    extras = {**BIND, **IN_QUOTA, "memory": {1: GIB}, "gpu_nodes": cpus("1")}
    processes = [worker(a + b, cpuset, **(extras if odd else {})) for a, b, cpuset, odd in workers]
    sample = Sample(topology, 1.5, **server(*processes, mask=mask, throttling=quota(1.5, 3)))
    severities = [finding.severity for finding in diagnose(sample)]
    assert severities == sorted(severities, reverse=True)
