"""What a check has to work with inside the guest: a cgroup, a ledger, workers, and the kernel."""

import re
import tempfile
from pathlib import Path
from typing import ClassVar

from harness.faults.program import Program, digest
from harness.faults.workers import WorkerGroup
from harness.processes import wait_for
from servepin import CpuSet

NODES = {0: CpuSet.parse("0-3"), 1: CpuSet.parse("4-7"), 2: CpuSet.parse("8-11")}
WEIGHTS = 32 << 20

DISABLED = "SERVEPIN_DISABLE=1"
LOADS_EARLY = "weights loaded before joining"
NOT_WATCHING = "limits read only once"
NODE_BLIND = "lending blind to nodes"
NOTHING_REMOTE = "no remote memory to find"


def nodes_of(cpus):
    return [node for node, own in NODES.items() if own & cpus]


def cores_of(cpus):
    return {cpu // 2 for cpu in cpus}


def weights_of(member, address):
    """The mapping's memory policy, and the nodes that hold its pages."""
    lines = Path(f"/proc/{member.pid}/numa_maps").read_text().splitlines()
    line = next(line for line in lines if int(line.split()[0], 16) == address)
    return line.split()[1], [int(node) for node in re.findall(r" N(\d+)=", line)]


class Stage(WorkerGroup):
    """Workers run in `group`, below `parent`, on nodes 0 and 1 unless a check says otherwise."""

    program = Program
    reasons: ClassVar = {}  # for a fault, what the failure that it causes must say

    def __init__(self, fault):
        super().__init__()
        self.fault = fault
        self._ledger = tempfile.mkdtemp()
        self.parent = Path(tempfile.mkdtemp(dir="/sys/fs/cgroup"))
        (self.parent / "cgroup.subtree_control").write_text("+cpuset +cpu")
        self.group = self.parent / "workers"
        self.group.mkdir()
        self.set_cpuset("0-7")

    def set_cpuset(self, cpus):
        (self.group / "cpuset.cpus").write_text(cpus)

    def prepare(self, count, *, follow_activity=False):
        """Start processes that have yet to join, with the fault in place."""
        for _ in range(count):
            (self.group / "cgroup.procs").write_text(str(self.start(kind=self.program).pid))
        self.call("setenv", "SERVEPIN_DIR", self._ledger)
        self.call("keep_pin")
        if not follow_activity:
            self.call("keep_share")
        if self.fault == DISABLED:
            self.call("setenv", *DISABLED.split("="))
        elif self.fault == NOT_WATCHING:
            self.call("read_limits_once")
        elif self.fault == NODE_BLIND:
            self.call("lend_across_nodes")

    def join(self, count):
        self.prepare(count)
        for member in self.members:
            member.call("join")

    def serve(self):
        """One request for each worker. Returns how many threads each ran."""
        answers = self.call("request", 7, 0)
        if any(answer[0] != digest(7) for answer in answers):
            raise RuntimeError("a wrong answer")
        return [answer[1] for answer in answers]

    def expect(self, what, observe, wanted, seconds=None):
        """Serve until `observe()` gives `wanted`. With a fault that never comes, so wait less."""
        seen = []

        def reached():
            self.serve()
            seen[:] = [observe()]
            return seen == [wanted]

        try:
            wait_for(reached, seconds or (2 if self.fault else 30))
        except AssertionError:
            raise AssertionError(f"{what}: saw {seen[0]}, not {wanted}") from None

    def expect_cores(self, what, *wanted):
        """By /proc, each worker has one hardware thread of each core in one of these sets."""

        def observe():
            masks = [member.cpus() for member in self.members]
            return sorted(sorted(cpu // 2 for cpu in mask) for mask in masks)

        self.expect(what, observe, sorted(wanted))

    def expect_warnings(self, *codes):
        for member in self.members:
            assert member.warnings() == list(codes), member.call("findings")
