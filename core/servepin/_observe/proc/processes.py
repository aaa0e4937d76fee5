"""What /proc says of one process. `files` says how one that is gone or denied shows."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from ..._base.cpuset import CpuSet
from ..._base.findings import ServepinError
from ..._ledger.entries import pid_namespace
from ..._ledger.records import Entry
from ..._system.kernel.affinity import thread_masks
from ..._system.machine.sysroot import Sysroot, field
from . import files
from .cpu_times import TICKS_PER_SECOND

LIVE = Sysroot()
# The fields of /proc/PID/stat that are used, by their numbers in proc_pid_stat(5).
_STAT_FIELDS = {"state": 3, "parent": 4, "user": 14, "system": 15, "threads": 20, "cpu": 39}
_FIRST_AFTER_NAME = 3


class Stat(NamedTuple):
    """A process or a thread. `seconds` is its CPU time, and `cpu` is where it last ran."""

    name: str
    state: str
    parent: int
    seconds: float
    threads: int
    cpu: int

    @property
    def ended(self) -> bool:
        # A process whose first thread has ended looks like a zombie while the others work on.
        return self.state in "ZX" and self.threads <= 1

    @property
    def stopped(self) -> bool:
        """Whether a signal such as SIGSTOP has stopped it."""
        return self.state == "T"


class ThreadTime(NamedTuple):
    """The seconds that a thread has spent running, and waiting for a CPU."""

    running: float = 0.0
    waiting: float = 0.0

    def shares_since(self, earlier: ThreadTime, seconds: float) -> ThreadTime:
        """Both as shares of an interval of this length."""
        running, waiting = ((now - then) / seconds for now, then in zip(self, earlier))
        # A wait is counted when it ends, so one that began before the interval can overshoot.
        return ThreadTime(running, max(0.0, min(waiting, 1 - running)))


def all_pids() -> list[int]:
    return files.numbers_in("")


def read_stat(pid: int, thread: int | None = None) -> Stat | None:
    path = f"{pid}/task/{thread}/stat" if thread else f"{pid}/stat"
    text = files.read_public(path)
    return parse_stat(text, path) if text else None


def parse_stat(text: str, path: str) -> Stat:
    head, _, tail = text.rpartition(")")  # the name may hold anything, brackets too
    words = tail.split()
    try:
        value = {name: words[number - _FIRST_AFTER_NAME] for name, number in _STAT_FIELDS.items()}
        return Stat(
            name=head.partition("(")[2],
            state=value["state"],
            parent=int(value["parent"]),
            seconds=(int(value["user"]) + int(value["system"])) / TICKS_PER_SECOND,
            threads=int(value["threads"]),
            cpu=int(value["cpu"]),
        )
    except (IndexError, ValueError):
        cause = f"/proc/{path} holds {text[:60]!r}, which is not what Linux writes there."
        raise ServepinError(cause, "Run this where /proc is the kernel's own.") from None


def live_processes() -> dict[int, Stat]:
    """Every process that this user can see."""
    return {pid: stat for pid in all_pids() if (stat := read_stat(pid)) and not stat.ended}


def status_field(pid: int, name: str) -> str | None:
    """A line of /proc/PID/status, other than the first."""
    return field(files.read_public(f"{pid}/status"), f"\n{name}")


def counts_waiting(pid: int) -> bool:
    """Whether the kernel counts how long threads wait for a CPU. Some sandboxes do not."""
    return (files.read_public(f"{pid}/schedstat") or "").split() not in ([], ["0"] * 3)


def thread_time(pid: int, thread: int, *, with_waiting: bool) -> ThreadTime | None:
    if not with_waiting:
        stat = read_stat(pid, thread)
        return ThreadTime(stat.seconds) if stat else None
    words = (files.read_public(f"{pid}/task/{thread}/schedstat") or "").split()
    return ThreadTime(int(words[0]) / 1e9, int(words[1]) / 1e9) if words else None


def masks(pid: int) -> dict[int, CpuSet]:
    """Each thread's affinity mask."""
    with contextlib.suppress(files.Denied), files.unless_gone(f"{pid}/task"):
        found = {thread: frozenset(mask) for thread, mask in thread_masks(pid).items()}
        distinct = {mask: CpuSet(mask) for mask in set(found.values())}
        return {thread: distinct[mask] for thread, mask in found.items()}
    return {}


def command_line(pid: int) -> tuple[str, ...]:
    """The arguments. A program that sets its own title may have joined them into one."""
    words = (files.read_public(f"{pid}/cmdline") or "").rstrip("\0").split("\0")
    return tuple(words if len(words) > 1 else words[0].split())


def environment(pid: int) -> dict[str, str]:
    """The variables that it was started with. Raises Denied."""
    pairs = (item.partition("=") for item in (files.read(f"{pid}/environ") or "").split("\0"))
    return {name: value for name, equals, value in pairs if name and equals}


def open_files(pid: int) -> list[str]:
    """What each of its file descriptors leads to. Raises Denied."""
    links = (files.link(f"{pid}/fd/{number}") for number in files.numbers_in(f"{pid}/fd"))
    return [target for target in links if target]


def local_pid(entry: Entry) -> int | None:
    """A worker's PID in this process's namespace, or None if it cannot be seen from here."""
    if entry.pid_namespace == pid_namespace():
        return entry.pid
    for pid in all_pids() if entry.pid_namespace else ():
        with contextlib.suppress(files.Denied):
            if files.link(f"{pid}/ns/pid") == entry.pid_namespace:
                numbers = (status_field(pid, "NSpid") or "").split()
                if numbers[-1:] == [str(entry.pid)]:
                    return pid
    return None
