"""Read the ledger, the lending table and /proc. This writes nothing, and delays no worker."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Sequence

from ..._base.cpuset import CpuSet
from ..._base.findings import ServepinError
from ..._ledger.entries import key_of
from ..._ledger.folder import Folder
from ..._ledger.members import Member, read_members
from ..._ledger.records import Assignment, Entry
from ..._lending import table
from ..._planner.plan import plan
from ..._system.machine.cgroup import Cgroups
from ..._system.machine.model import Machine, Topology
from ..._system.machine.start_mask import marker
from ..proc.cpu_times import read_cpu_times
from ..proc.files import Denied
from ..proc.processes import (
    LIVE,
    ThreadTime,
    counts_waiting,
    environment,
    local_pid,
    masks,
    read_stat,
    thread_time,
)
from ..proc.throttling import Throttling, read_throttling
from .model import Cap, Status, WorkerState


def read_status(folder: Folder, machine: Machine) -> Status:
    try:
        members = read_members(folder)
    except OSError as error:
        raise ServepinError(
            f"Cannot read the ledger in {folder.path}: {error.strerror}.",
            "Set SERVEPIN_DIR to the folder that the workers use, and run as their user.",
        ) from None
    topology = machine.topology
    assignments = _assignments(topology, members)
    cores = [_whole_cores(topology, assignment) for assignment in assignments]
    workers = []
    for index, (member, assignment) in enumerate(zip(members, assignments)):
        others = CpuSet.union(cores[:index] + cores[index + 1 :])
        workers.append(_state(folder, member, assignment, others))
    return Status(folder.path, machine, tuple(workers), read_cpu_times(LIVE), time.monotonic())


def _assignments(topology: Topology, members: Sequence[Member]) -> list[Assignment]:
    """A worker that the plan does not know yet is shown where the next plan will put it."""
    if all(member.assignment for member in members):
        return [member.assignment for member in members if member.assignment]
    coming = plan(topology, [member.request for member in members]).placements
    return [
        member.assignment or Assignment(p, 0, False, "", ()) for member, p in zip(members, coming)
    ]


def _whole_cores(topology: Topology, assignment: Assignment) -> CpuSet:
    owned = topology.cores_in(assignment.placement.cpus) if assignment.placement.pinned else []
    return CpuSet.union(core.cpus for core in owned)


def _state(folder: Folder, member: Member, assignment: Assignment, others: CpuSet) -> WorkerState:
    placement, request, pid = assignment.placement, member.entry.request, local_pid(member.entry)
    # A loan is in the table before the masks widen and until they are back, so one of the two
    # records around the masks shows it, however short it is.
    before = _record(folder, member, assignment)
    seen = masks(pid) if pid else {}
    record = _record(folder, member, assignment)
    actual, borrowed = CpuSet.union(set(seen.values())), CpuSet()
    on_loan = before and (before.away or before.width > placement.threads)
    if before and record and (on_loan or before.loans != record.loans):
        borrowed = (actual - placement.cpus) & others
    if request.fixed:  # its threads may divide the claim, and some servers bind only a few
        drifted = _was_confined(pid, placement.cpus) and not actual <= placement.cpus
    elif any(each and each.helpers_away for each in (before, record)):
        drifted = not placement.cpus <= actual  # its helpers wait on a neighbour's CPUs
    else:
        rest = actual - borrowed  # nothing, if it works on borrowed cores while its own are lent
        drifted = bool(rest) and rest != placement.cpus
    return WorkerState(
        key=key_of(member.file),
        name=request.name,
        pid=pid or member.entry.pid,
        placement=placement,
        fixed=request.fixed,
        actual=actual or None,
        borrowed=borrowed,
        drifted=drifted,
        overlap=placement.cpus & others if placement.pinned else CpuSet(),
        record=record,
        throttling=_tightest_quota(pid) if pid and seen else None,
        cpu_seconds=stat.seconds if pid and (stat := read_stat(pid)) else None,
        findings=assignment.findings,
        cap=_cap(member.entry),
        chosen_cpus=request.options.cpus,
        gave_up_share=request.activity == "idle" and _lost_cores(member, assignment),
        gave_up_pin=request.crowded,
        thread_times=_thread_times(pid, seen) if pid else {},
    )


def _was_confined(pid: int | None, cpus: CpuSet) -> bool:
    """Whether `servepin run` started the process with these CPUs as its mask."""
    with contextlib.suppress(Denied):
        return pid is not None and marker(cpus, CpuSet()).items() <= environment(pid).items()
    return False


def _cap(entry: Entry) -> Cap | None:
    """The tightest of the user's limits. An entry of the first release names no source."""
    request = entry.request
    caps = [Cap(threads, source) for source, threads in entry.caps.items()]
    if request.max_threads and not caps:
        caps.append(Cap(request.max_threads, "its own thread count"))
    if request.options.cores and not request.options.smt:
        caps.append(Cap(request.options.cores, "the cores option"))
    return min(caps, default=None)


def _lost_cores(member: Member, assignment: Assignment) -> bool:
    """Whether the plan gives it less than its fair share. It then has nothing to lend, either."""
    stopped_lending = member.entry.request.options.lend and not assignment.lends
    return stopped_lending or assignment.placement.threads < assignment.fair_threads


def _thread_times(pid: int, threads: Iterable[int]) -> dict[int, ThreadTime]:
    waiting = counts_waiting(pid)
    times = {thread: thread_time(pid, thread, with_waiting=waiting) for thread in threads}
    return {thread: time for thread, time in times.items() if time is not None}


def _record(folder: Folder, member: Member, assignment: Assignment) -> table.Record | None:
    with contextlib.suppress(OSError), open(folder.open(table.NAME), "rb") as file:
        content = file.read((assignment.slot + 1) * table.RECORD.size)
        return table.record_in(content, assignment.slot, member.file)
    return None


def _tightest_quota(pid: int) -> Throttling | None:
    return min(read_throttling(LIVE, Cgroups(LIVE, pid)).values(), default=None)
