"""Lending and shares on two nodes of four cores. These run inside the guest."""

import contextlib
import itertools
import os
import sys
import tempfile
from pathlib import Path
from typing import ClassVar

from harness.processes import thread_masks, wait_for
from servepin import CpuSet
from tests.guest.registry import Checks
from tests.guest.stage import NODE_BLIND, NODES, Stage, nodes_of
from tests.guest.team_program import TeamProgram, state_and_cpu

NO_WAIT = "owners do not wait"
HELPERS_STAY_HOME = "helper threads are not moved"
HELPERS_STAY_AWAY = "helper threads are not brought back"
NO_LENDING = "SERVEPIN_LEND=0"
_MESSAGES = {
    NO_WAIT: ["never_wait_for_cores"],
    HELPERS_STAY_HOME: ["never_move_helpers"],
    HELPERS_STAY_AWAY: ["leave_helpers_away"],
    NO_LENDING: ["setenv", *NO_LENDING.split("=")],
}
_ROUNDS = 40


class TeamStage(Stage):
    program = TeamProgram
    reasons: ClassVar = {
        NO_WAIT: "two workers ran on",
        NODE_BLIND: "a worker of the node",
        HELPERS_STAY_HOME: "threads pile up",
        HELPERS_STAY_AWAY: "masks at rest",
        NO_LENDING: "a node for each busy worker",
    }

    def start_workers(self, *sizes, follow_activity=False):
        """Start workers that get these numbers of cores. Sets `own` to the CPUs of each."""
        self.prepare(len(sizes), follow_activity=follow_activity)
        if self.fault in _MESSAGES:
            self.call(*_MESSAGES[self.fault])
        if not follow_activity:
            self.call("ignore_speed")
        self.call("join", workers=len(sizes))
        self.call("load_model")

        def shares():
            self.own = {member: member.cpus() for member in self.members}
            return sorted(map(len, self.own.values())), len(CpuSet.union(self.own.values()))

        self.expect("the shares", shares, (sorted(sizes), 8), seconds=30)

    def serve(self):
        self.call("ready")  # a request might borrow, and masks would then not show the shares

    def widen(self, member, width):
        """Serve until an operator is that wide, while the others idle. Gives the operators."""
        operators = []
        while not any(len(operator.masks) == width for operator in operators[-5:]):
            assert len(operators) < 10 * _ROUNDS, f"a worker never ran {width} threads"
            operators += member.call("serve", 1, 0)
            self.check_operators(member, operators[-5:])
        return operators

    def check_operators(self, member, operators):
        home = NODES[nodes_of(self.own[member])[0]]
        for operator in operators:
            used = CpuSet.union([*operator.masks, CpuSet(operator.cpus)])
            assert used <= home, f"a worker of the node with CPUs {home} ran on {used}"
            assert _each_can_have_a_cpu(operator.masks), f"threads pile up: {operator.masks}"
            # The caller and its three helpers, servepin's thread, and two helpers that are ending.
            assert operator.threads_in_process <= 7, f"{operator.threads_in_process} threads"

    def expect_rest(self):
        def observe():
            return [thread_masks(member.pid) for member in self.members]

        self.expect("masks at rest", observe, [{str(self.own[each])} for each in self.members])
        self.expect("threads at rest", lambda: max(map(_thread_count, self.members)) <= 5, True)
        self.expect_warnings()


CHECKS = Checks(TeamStage)


def _thread_count(member):
    return len(os.listdir(f"/proc/{member.pid}/task"))


def _each_can_have_a_cpu(masks):
    return any(len(set(choice)) == len(masks) for choice in itertools.product(*masks))


def _check_no_core_is_shared(operators):
    """No two workers were ever in operators whose threads could run on the same core."""
    for ours, theirs in itertools.combinations(operators.values(), 2):
        for first, second in itertools.product(ours, theirs):
            if first.began < second.ended and second.began < first.ended:
                shared = CpuSet.union(first.masks) & CpuSet.union(second.masks)
                assert not shared, f"two workers ran on CPUs {shared}: {first} and {second}"


def _hand_overs(operators):
    """How often a team shrank between two operators of one request."""
    pairs = itertools.pairwise(operators)
    return sum(a.request == b.request and len(b.masks) < len(a.masks) for a, b in pairs)


@CHECKS.fails_with(NO_WAIT)
def no_core_runs_two_workers_while_all_borrow_and_lend(stage):
    """Each node has an owner of two cores and two of one, and all six borrow."""
    stage.start_workers(2, 2, 1, 1, 1, 1)
    operators = {member: [] for member in stage.members}

    def is_covered():
        """Every worker has borrowed, and teams of two cores have shrunk in mid-request."""
        return all(
            any(len(operator.masks) > len(stage.own[member]) for operator in ran)
            and _hand_overs(ran) >= 2 * (len(stage.own[member]) - 1)
            for member, ran in operators.items()
        )

    for _ in range(_ROUNDS):
        for member, ran in zip(stage.members, stage.call("serve", 4, 0.2)):
            stage.check_operators(member, ran)
            operators[member] += ran
        _check_no_core_is_shared(operators)
        if is_covered() and sum(map(_hand_overs, operators.values())) >= 12:
            break
    else:
        raise RuntimeError("too few loans began and ended to show anything")
    stage.expect_rest()


@CHECKS.fails_with(NODE_BLIND, HELPERS_STAY_HOME, HELPERS_STAY_AWAY)
def a_loan_fills_its_node_with_one_thread_on_each_core(stage):
    stage.start_workers(2, 2, 2, 2)
    member = stage.members[0]
    home = NODES[nodes_of(stage.own[member])[0]]
    stage.widen(member, 4)
    stage.check_operators(member, member.call("serve", 4, 0))  # by now it would try eight

    def running_on():
        tasks = Path(f"/proc/{member.pid}/task").iterdir()
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            return sorted(cpu for state, cpu in map(state_and_cpu, tasks) if state == "R")

    done = Path(tempfile.mkdtemp(), "done")
    member.send("compute_until", done)
    wait_for(lambda: running_on() == list(home), 30, f"a running thread on each of CPUs {home}")
    done.touch()
    member.receive()
    stage.expect_rest()


@CHECKS.fails_with()
def helpers_that_started_outside_a_loan_do_not_stay_on_one_core(stage):
    stage.start_workers(2, 2, 1, 1, 1, 1)
    member = min(stage.members, key=lambda each: len(stage.own[each]))
    stage.widen(member, 4)
    member.call("run_team_of", 2)
    member.call("run_team_of", 4)
    member.call("serve", 5, 0)
    stage.widen(member, 4)


@CHECKS.fails_with(NO_LENDING)
def shares_follow_activity_on_both_nodes(stage):
    stage.start_workers(2, 2, 2, 2, follow_activity=True)
    first, *others = sorted(stage.members, key=lambda member: stage.own[member].first)
    busy = first, others[0]  # both are on node 0, so one has to move

    def placements_after_serving(members):
        for member in members:
            member.send("serve", 6, 0)
        for member in members:
            member.receive()
        return sorted(str(member.call("placement").cpus) for member in members)

    def each_has_a_node():
        placed = placements_after_serving(busy)
        return placed == sorted(str(member.cpus()) for member in busy) == ["0-3", "4-7"]

    # A worker is idle after five seconds, so with the fault eight are enough to wait.
    wait_for(each_has_a_node, 8 if stage.fault else 60, "a node for each busy worker")
    pairs = ["0-1", "2-3", "4-5", "6-7"]
    wait_for(lambda: placements_after_serving(stage.members) == pairs, 60, "equal shares")
    stage.expect("masks", lambda: sorted(str(member.cpus()) for member in stage.members), pairs)


if __name__ == "__main__":
    CHECKS.run(*sys.argv[1:])
