"""One started command and all its descendants, seen from outside."""

from __future__ import annotations

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import psutil

Reading = TypeVar("Reading")
_SUPERVISOR = Path(__file__).with_name("supervisor.py")
_TAIL_BYTES, _TAIL_LINES, _LINE_LENGTH = 16_384, 20, 400
_LONGEST_STOP = 30.0  # a process that we may not signal, or one stuck in the kernel, can stay


class ServerProcess:
    """Its output goes to `log_file`. The supervisor is in none of the figures."""

    def __init__(self, command: Sequence[str], env: Mapping[str, str], log_file: Path) -> None:
        self._log_file = log_file
        with log_file.open("wb") as log:
            self._supervisor = subprocess.Popen(
                [sys.executable, _SUPERVISOR, *command],
                env=env,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=subprocess.STDOUT,
                start_new_session=True,  # out of reach of the terminal's Ctrl-C
            )

    def exit_status(self) -> int | None:
        return self._supervisor.poll()

    def ask_to_stop(self) -> None:
        if self._supervisor.stdin:
            self._supervisor.stdin.close()

    def stop(self) -> None:
        self.ask_to_stop()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._supervisor.wait(_LONGEST_STOP)

    def log_tail(self) -> list[str]:
        with self._log_file.open("rb") as log:
            log.seek(max(0, os.fstat(log.fileno()).st_size - _TAIL_BYTES))
            lines = log.read().decode(errors="replace").expandtabs().splitlines()
        return [line[:_LINE_LENGTH] for line in lines if line.strip()][-_TAIL_LINES:]

    def _each(self, read: Callable[[Any], Reading]) -> list[Reading]:
        """A reading of each process, without those that end meanwhile or are closed to us."""
        readings = []
        with contextlib.suppress(psutil.Error):
            for process in psutil.Process(self._supervisor.pid).children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    readings.append(read(process))
        return readings

    def memory(self) -> int:
        """The proportional set size in bytes, which counts a page that workers share once."""
        return sum(self._each(lambda process: int(process.memory_full_info().pss)))

    def cpu_seconds(self) -> float:
        return sum(self._each(lambda process: float(sum(process.cpu_times()[:4]))))

    def spins(self) -> bool:
        """Whether it keeps most of a CPU busy for two seconds. Ask while it has no requests."""
        for _ in range(8):
            before = self.cpu_seconds()
            time.sleep(0.25)
            if self.cpu_seconds() - before < 0.125:
                return False
        return True

    def wants_to_run(self) -> bool:
        """Whether a process is on a CPU, or is waiting for one or for the disk."""
        states = self._each(lambda process: process.status())
        return psutil.STATUS_RUNNING in states or psutil.STATUS_DISK_SLEEP in states

    def listening_ports(self) -> list[int]:
        sockets = (each for found in self._each(psutil.Process.net_connections) for each in found)
        return sorted({each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN})
