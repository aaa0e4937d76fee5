"""Find the ledgers of some processes through their open files, and read the workers there."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping, Sequence

from ..._base.findings import ServepinError
from ..._ledger.entries import SUFFIX
from ..._ledger.folder import Folder
from ..._system.machine.model import Machine
from ..proc.processes import LIVE
from ..status.model import WorkerState
from ..status.reader import read_status


class Ledgers:
    """The ledgers in which these processes hold an entry."""

    def __init__(self, open_files: Mapping[int, Sequence[str]]) -> None:
        # A path through the process's root works from outside its container too.
        paths = {
            pid: f"/proc/{pid}/root{os.path.dirname(file)}"
            for pid, names in open_files.items()
            for file in names
            if file.endswith(SUFFIX)
        }
        self.identities = {pid: LIVE.identity(path) for pid, path in paths.items()}
        distinct = {self.identities[pid]: path for pid, path in paths.items()}
        self._folders = [Folder({"SERVEPIN_DIR": path}) for path in distinct.values()]

    def workers(self, machine: Machine) -> dict[int, WorkerState]:
        """The workers that can be seen from here, by PID."""
        workers = {}
        for folder in self._folders:
            with contextlib.suppress(ServepinError):
                seen = read_status(folder, machine).workers
                workers.update({each.pid: each for each in seen if each.actual})
        return workers


def borrowed_between(before: WorkerState | None, after: WorkerState) -> bool:
    """Whether the worker had a neighbour's cores at some time between the two readings."""
    return after.loans > (before.loans if before else 0) or bool(before and before.borrowed_threads)


def in_same_request(before: WorkerState | None, after: WorkerState) -> bool:
    """Whether one request was open at both readings."""
    first, last = before and before.record, after.record
    return bool(first and last and first.width and last.width and first.requests == last.requests)
