"""Find the processes that `servepin run` started for a ledger, and that are not in it."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Collection, Iterator, Mapping

from ..._ledger.entries import SUFFIX
from ..._ledger.folder import Folder
from ..._system.machine.model import Machine
from ..proc import files
from ..proc.memory import libraries
from ..proc.processes import Stat, command_line, environment, live_processes, open_files
from ..runtimes import has_plugin
from ..unjoined import is_hooked, python_version, reason_for
from .model import Unjoined

_COMPUTING = 0.05  # of one CPU
_SECONDS_FOR_MAPS = 2.0
_PYTHON_HELPERS = ("multiprocessing.resource_tracker", "multiprocessing.forkserver")


class HookedProcesses:
    """Looks at them repeatedly, since a reason depends on whether the process computes."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._before: dict[int, Stat] = {}
        self._time = time.monotonic()

    def unjoined(self, workers: Collection[int], machine: Machine) -> tuple[Unjoined, ...]:
        """Those that are not among these PIDs. Front ends and idle helpers are left out."""
        processes, now = live_processes(), time.monotonic()
        before, least = self._before, _COMPUTING * (now - self._time)
        self._before, self._time = processes, now
        hooked = dict(self._hooked(processes.keys() - {os.getpid(), *workers}))
        masters = {up for pid in hooked for up in _ancestors(pid, processes)}
        front_ends = {up for pid in workers for up in _ancestors(pid, processes)}
        found: list[Unjoined] = []
        for pid, environ in hooked.items():
            stat = processes[pid]
            computing = stat.seconds - before.get(pid, stat).seconds > least
            # A worker's children run inside its placement.
            inside_worker = any(up in workers for up in _ancestors(pid, processes))
            if inside_worker or pid in front_ends or (pid in masters and not computing):
                continue
            if not has_plugin(command_line(pid), machine):  # a known server's own front end
                with contextlib.suppress(files.Denied, TimeoutError):
                    found += _explained(pid, stat, environ, computing, now + _SECONDS_FOR_MAPS)
        return tuple(found)

    def _hooked(self, pids: Collection[int]) -> Iterator[tuple[int, dict[str, str]]]:
        for pid in sorted(pids):
            with contextlib.suppress(files.Denied):
                environ = environment(pid)
                if is_hooked(environ) and Folder(environ).path == self._folder.path:
                    yield pid, environ


def _explained(
    pid: int, stat: Stat, environ: Mapping[str, str], computing: bool, deadline: float
) -> Iterator[Unjoined]:
    command = command_line(pid)
    if any(helper in word for helper in _PYTHON_HELPERS for word in command) and not computing:
        return
    if any(path.endswith(SUFFIX) for path in open_files(pid)):
        return  # it has joined another ledger, or this one a moment ago
    mapped = libraries(files.lines_until(f"{pid}/maps", deadline))
    python = python_version(files.link(f"{pid}/exe") or "", mapped)
    if mapped and (computing or python is not None):
        reason = reason_for(command, environ, mapped, python, computing=computing)
        yield Unjoined(pid, stat.name, reason, computing)


def _ancestors(pid: int, processes: Mapping[int, Stat]) -> list[int]:
    found: list[int] = []
    while pid in processes and (pid := processes[pid].parent) not in found:
        found.append(pid)
    return found
