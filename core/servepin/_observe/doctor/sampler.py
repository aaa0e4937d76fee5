"""Watch process trees through /proc. This needs no privilege, and sends no signal."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterable, Mapping, Sequence

from ..._system.machine.cgroup import Cgroups
from ..._system.machine.model import Machine
from ..proc import files
from ..proc.connections import Clients, Socket, clients_of, read_sockets
from ..proc.cpu_times import busy_shares, read_cpu_times
from ..proc.processes import LIVE, command_line, open_files, status_field
from ..proc.throttling import Throttling, read_throttling
from ..runtimes import has_plugin
from ..status.model import WorkerState
from .details import add_details
from .ledgers import Ledgers, borrowed_between, in_same_request
from .model import Process, Sample
from .tracker import ThreadTracker

_PAUSE_SECONDS = 0.2
_DETAIL_SHARE = 0.5  # of the sample's time, for reading maps afterwards
_SECCOMP_FILTER = "2"


def take_sample(trees: Mapping[int, int], machine: Machine, seconds: float) -> Sample:
    """Watch these processes. `trees` maps each PID to that of its tree's first process."""
    opened = {pid: _open_files(pid) for pid in trees}
    ledgers, cgroups = Ledgers(opened), _cgroups(trees)
    groups, trackers = set(cgroups.values()), [ThreadTracker(pid) for pid in trees]

    workers_before, clients_before = ledgers.workers(machine), _clients(opened)
    times, throttling = read_cpu_times(LIVE), _throttling(groups)
    elapsed = _follow(trackers, seconds)
    busy = busy_shares(times, read_cpu_times(LIVE))
    throttling = {
        group: now.since(throttling.get(group, now)) for group, now in _throttling(groups).items()
    }
    workers, clients_after = ledgers.workers(machine), _clients(opened)

    online = machine.topology.online
    limits = {each: (each.cpuset("cpus") or online, tuple(dict(each.quotas()))) for each in groups}
    processes, ended = [], []
    for tracker in trackers:
        pid, threads = tracker.pid, tracker.threads(elapsed)
        if not (tracker.first and tracker.last and threads) or tracker.last.ended:
            ended.append(pid)
            continue
        cpuset, quota_groups = limits[cgroups[pid]]
        command = command_line(pid)
        clients = clients_before[pid].lasting(clients_after[pid])
        process = Process(
            pid=pid,
            root=trees[pid],
            name=tracker.last.name,
            threads=threads,
            cpuset=cpuset & online,
            used=(tracker.last.seconds - tracker.first.seconds) / elapsed,
            parent=tracker.last.parent,
            command=command,
            has_plugin=has_plugin(command, machine),
            quota_groups=quota_groups,
            seccomp=status_field(pid, "Seccomp") == _SECCOMP_FILTER,
            stopped=tracker.first.stopped and tracker.last.stopped,
            has_client=bool(clients.accepted),
            has_request=bool(clients.waiting),
            ledger=ledgers.identities.get(pid, ""),
        )
        if pid in workers:
            process = _as_worker(process, workers_before.get(pid), workers[pid])
        processes.append(process)
    details = add_details(processes, opened, machine, seconds * _DETAIL_SHARE)
    return Sample(
        topology=machine.topology,
        seconds=elapsed,
        processes=tuple(details.processes),
        busy=busy,
        throttling=throttling,
        ended=tuple(ended),
        denied=tuple(details.denied),
        too_slow=tuple(details.too_slow),
        counts_waiting=any(tracker.counts_waiting for tracker in trackers),
    )


def _as_worker(process: Process, before: WorkerState | None, after: WorkerState) -> Process:
    if after.fixed:  # `servepin run` started it, but does not move its threads
        return process._replace(under_run=True)
    return process._replace(
        placement=after.placement,
        chosen_cpus=after.chosen_cpus,
        borrowed=borrowed_between(before, after),
        has_request=process.has_request or in_same_request(before, after),
    )


def _open_files(pid: int) -> list[str]:
    with contextlib.suppress(files.Denied):  # `add_details` is denied too, and reports it
        return open_files(pid)
    return []


def _clients(opened: Mapping[int, Sequence[str]]) -> dict[int, Clients]:
    """Each process's clients. The processes of a network namespace share one socket table."""
    tables: dict[str | None, list[Socket]] = {}
    found = dict.fromkeys(opened, Clients())
    for pid in (pid for pid in opened if opened[pid]):
        with contextlib.suppress(files.Denied):
            namespace = files.link(f"{pid}/ns/net")
            if namespace not in tables:
                tables[namespace] = read_sockets(pid)
            found[pid] = clients_of(opened[pid], tables[namespace])
    return found


def _cgroups(pids: Iterable[int]) -> dict[int, Cgroups]:
    """Each process's cgroups. Processes in the same groups share one reader."""
    memberships = {pid: files.read_public(f"{pid}/cgroup") for pid in pids}
    examples = {membership: pid for pid, membership in memberships.items()}
    readers = {membership: Cgroups(LIVE, pid) for membership, pid in examples.items()}
    return {pid: readers[membership] for pid, membership in memberships.items()}


def _throttling(groups: Iterable[Cgroups]) -> dict[str, Throttling]:
    return {name: now for each in groups for name, now in read_throttling(LIVE, each).items()}


def _follow(trackers: Sequence[ThreadTracker], seconds: float) -> float:
    """Look several times, and return the time from the first look to the last."""
    start, elapsed = time.monotonic(), 0.0
    while True:
        for tracker in trackers:
            tracker.look()
        if elapsed >= seconds:
            return elapsed
        time.sleep(max(0.0, min(_PAUSE_SECONDS, start + seconds - time.monotonic())))
        elapsed = time.monotonic() - start
