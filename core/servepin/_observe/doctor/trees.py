"""Find the processes to look at."""

from __future__ import annotations

import contextlib
import os
from collections import defaultdict
from collections.abc import Iterable

from ..._base.findings import ServepinError
from ..._ledger.folder import Folder
from ..._ledger.members import read_members
from ..._system.machine.model import Machine
from ..proc.processes import all_pids, command_line, live_processes, local_pid, status_field
from ..runtimes import has_plugin


def process_of(pid: int) -> int:
    """The process with this id, or with a thread of this id."""
    group = status_field(pid, "Tgid")
    if group is None:
        raise ServepinError(
            f"There is no process {pid}, or this user may not see it.",
            "Give a PID from `ps` here (for a container, `docker top`), or none to find servers.",
        )
    return int(group)


def find_servers(machine: Machine) -> list[int]:
    """The processes that a plugin recognises, and the workers in the ledger."""
    found = [pid for pid in all_pids() if has_plugin(command_line(pid), machine)]
    with contextlib.suppress(OSError):
        found += filter(None, (local_pid(m.entry) for m in read_members(Folder(os.environ))))
    return found


def descendants(roots: Iterable[int]) -> dict[int, int]:
    """Map each process of these trees, except the doctor itself, to its topmost root."""
    children = defaultdict(list)
    for pid, stat in live_processes().items():
        children[stat.parent].append(pid)
    trees: dict[int, int] = {}
    for root in roots:
        pending = [] if root in trees else [root]
        while pending:
            pid = pending.pop()
            if pid != os.getpid() and trees.get(pid) != root:
                trees[pid] = root
                pending += children[pid]
    return trees
