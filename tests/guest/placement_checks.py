"""Placement on three nodes with SMT, one of them without memory. These run inside the guest."""

import json
import os
import sys
from pathlib import Path

from click.testing import CliRunner

from servepin import CpuSet, _cli
from tests.guest.registry import Checks
from tests.guest.stage import (
    DISABLED,
    LOADS_EARLY,
    NODE_BLIND,
    NODES,
    NOT_WATCHING,
    NOTHING_REMOTE,
    WEIGHTS,
    Stage,
    cores_of,
    nodes_of,
    weights_of,
)

CHECKS = Checks(Stage)


@CHECKS.fails_with(DISABLED)
def no_worker_spans_nodes_or_shares_a_core(stage):
    stage.join(4)
    stage.expect_cores("four workers", [0], [1], [2], [3])
    for count in (3, 2):
        stage.kill(stage.members[0])

        def observe():
            masks = [member.cpus() for member in stage.members]
            cores = sorted(core for mask in masks for core in cores_of(mask))
            return cores, [len(nodes_of(mask)) for mask in masks]

        stage.expect(f"cores and spans of {count}", observe, ([0, 1, 2, 3], [1] * count))


def _load_on_node_0(member):
    os.sched_setaffinity(member.pid, NODES[0])
    address = member.call("load", WEIGHTS)
    os.sched_setaffinity(member.pid, NODES[0] | NODES[1])
    return address


def _start_all_at_once(stage):
    """Each loads as soon as it has joined. Returns each one's policy and home node."""
    early = stage.fault == LOADS_EARLY
    addresses = [_load_on_node_0(member) for member in stage.members if early]
    for member in stage.members:
        member.send("join", workers=len(stage.members))
        if not early:
            member.send("load", WEIGHTS)
    for member in stage.members:
        member.receive()
        if not early:
            addresses.append(member.receive())
    stage.expect_cores("four workers", [0], [1], [2], [3])
    found = []
    for member, address in zip(stage.members, addresses):
        policy, nodes = weights_of(member, address)
        home = nodes_of(member.cpus())
        assert nodes == home, f"a worker on node {home} has its weights on {nodes}"
        found.append((policy, *home))
    return sorted(found)


@CHECKS.fails_with(LOADS_EARLY)
def memory_is_on_the_home_node_when_all_start_at_once(stage):
    stage.prepare(4)
    found = _start_all_at_once(stage)
    assert found == [("prefer:0", 0)] * 2 + [("prefer:1", 1)] * 2, found


@CHECKS.fails_with(LOADS_EARLY)
def first_touch_places_memory_where_policy_is_denied(stage):
    stage.prepare(4)
    stage.call("deny_memory_policy")
    found = _start_all_at_once(stage)
    assert found == [("default", 0)] * 2 + [("default", 1)] * 2, found
    stage.expect_warnings("memory-policy-dropped")


@CHECKS.fails_with(NODE_BLIND)
def lending_stays_within_a_node(stage):
    stage.join(4)
    stage.expect_cores("four workers", [0], [1], [2], [3])
    busy = stage.members[0]
    own, loans = busy.cpus(), 0
    home = NODES[nodes_of(own)[0]]
    for number in range(200):
        _, threads, mask = busy.call("request", number, 0.08)
        assert mask <= home, f"a worker of CPUs {home} borrowed {mask}"
        loans += threads == len(cores_of(mask)) == 2
        if loans == 12:  # well past the point where it would try a wider team
            break
    assert loans == 12, f"it borrowed for {loans} requests"
    assert busy.cpus() == own, "it kept what it borrowed"


@CHECKS.fails_with(NOT_WATCHING)
def workers_follow_a_cpuset_that_shrinks_moves_and_grows(stage):
    stage.join(2)
    stage.expect_cores("at first", [0, 1], [2, 3])
    stage.set_cpuset("0-3")
    stage.expect_cores("shrunk", [0], [1])
    stage.set_cpuset("4-7")
    stage.expect_cores("moved", [2], [3])
    stage.set_cpuset("0-7")
    stage.expect_cores("grown", [0, 1], [2, 3])
    stage.expect("threads", stage.serve, [2, 2])
    stage.expect_warnings()


@CHECKS.fails_with(NOT_WATCHING)
def workers_follow_a_cpu_that_goes_offline(stage):
    def masks():
        return sorted(str(member.cpus()) for member in stage.members)

    stage.join(2)
    stage.expect("at first", masks, ["0,2", "4,6"])
    switch = Path("/sys/devices/system/cpu/cpu4/online")
    switch.write_text("0")
    try:
        stage.expect("CPU 4 offline", masks, ["0,2", "5-6"])
    finally:
        switch.write_text("1")
    stage.expect("CPU 4 back", masks, ["0,2", "4,6"])
    stage.expect_warnings()


@CHECKS.fails_with(DISABLED)
def a_node_without_memory_uses_the_nearest(stage):
    stage.set_cpuset("8-11")
    stage.join(1)
    (member,) = stage.members
    found = weights_of(member, member.call("load", WEIGHTS))
    assert found == ("prefer:1", [1]), f"policy and nodes are {found}"
    stage.expect_cores("on node 2", [4, 5])
    stage.expect_warnings()


@CHECKS.fails_with(DISABLED)
def a_quota_on_a_parent_group_is_divided_and_nobody_is_pinned(stage):
    (stage.parent / "cpu.max").write_text("300000 100000")
    stage.join(2)
    stage.expect("threads", lambda: sorted(stage.serve()), [1, 2])
    assert [member.cpus() for member in stage.members] == [CpuSet.parse("0-7")] * 2
    (stage.parent / "cpu.max").write_text("max 100000")
    stage.expect_cores("without the quota", [0, 1], [2, 3])


@CHECKS.fails_with(NOTHING_REMOTE)
def doctor_finds_remote_memory(stage):
    stage.prepare(1)
    (member,) = stage.members
    if stage.fault != NOTHING_REMOTE:
        _load_on_node_0(member)
    member.call("join", node=1)
    if stage.fault == NOTHING_REMOTE:
        member.call("load", WEIGHTS)
    for seconds in ("1", "8", "60"):  # a longer sample allows more time to read the memory maps
        arguments = ["doctor", "--json", "--seconds", seconds, str(member.pid)]
        done = CliRunner().invoke(_cli.servepin, arguments)
        codes = [finding["code"] for finding in json.loads(done.stdout)["findings"]]
        if "process-unreadable" not in codes:
            break
    assert "remote-memory" in codes, f"doctor found {codes}"


if __name__ == "__main__":
    CHECKS.run(*sys.argv[1:])
