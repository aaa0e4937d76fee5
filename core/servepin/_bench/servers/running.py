"""The servers that are up: one at a time, or side by side where each has ports of its own."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from ..load.endpoints import Endpoint
from ..load.workload import Workload
from ..measurements import Candidate
from .commands import ServerCommand
from .process import ServerProcess
from .startup import require_free, wait_until_answering, wait_until_loaded

_IN_MEMORY = "/dev/shm"


class RunningServer(NamedTuple):
    """`has_own_ports` says that another copy could run beside it."""

    process: ServerProcess
    endpoint: Endpoint
    has_own_ports: bool
    folder: Path
    ledger: Path

    def has_placed_workers(self) -> bool:
        """Whether any of its processes has a share of the cores."""
        status = subprocess.run(
            [sys.executable, "-m", "servepin", "status", "--json"],
            env={**os.environ, "SERVEPIN_DIR": str(self.ledger), "SERVEPIN_DISABLE": "0"},
            capture_output=True,
        )
        return bool(status.stdout and json.loads(status.stdout)["workers"])


class Servers:
    """Starts and stops the command's servers.

    Each has a ledger of its own, so that it neither shares cores with the others nor moves the
    workers of a real server on this machine.
    """

    def __init__(
        self, command: ServerCommand, workload: Workload, start_timeout: float | None
    ) -> None:
        self._command, self._workload, self._start_timeout = command, workload, start_timeout
        self.running: dict[Candidate, RunningServer] = {}

    def start(self, candidate: Candidate) -> RunningServer:
        """Returns once every worker has loaded. Raises `ServerFailed`."""
        with contextlib.ExitStack() as undo:
            # A short name, since a server may put a Unix socket there, whose path is limited.
            folder = _temporary_folder(undo, None)
            ledger = _temporary_folder(undo, _IN_MEMORY if os.access(_IN_MEMORY, os.W_OK) else None)
            (folder / "files").mkdir()
            prepared, address = self._command.prepare(candidate, folder / "files"), self._address
            require_free(address[0], prepared.port or address[1])
            env = {**os.environ, **prepared.variables, "SERVEPIN_DIR": str(ledger)}
            process = ServerProcess(prepared.words, env, folder / "log")
            undo.callback(process.stop)
            endpoint = self._workload.endpoint(prepared.port)
            wait_until_answering(process, endpoint, self._workload, self._start_timeout)
            wait_until_loaded(process)
            server = RunningServer(process, endpoint, bool(prepared.port), folder, ledger)
            self.running[candidate] = server
            undo.pop_all()
        return server

    @property
    def _address(self) -> tuple[str, int]:
        return str(self._workload.address.host), self._workload.address.port or 0

    def stop(self, *candidates: Candidate) -> None:
        for candidate in candidates:
            self.running[candidate].process.ask_to_stop()
        for candidate in candidates:
            server = self.running[candidate]
            server.process.stop()
            for folder in (server.folder, server.ledger):
                shutil.rmtree(folder, ignore_errors=True)
            del self.running[candidate]

    def stop_all(self) -> None:
        self.stop(*self.running)

    def require_free_port(self) -> None:
        """Even where the ports will be moved: a server that runs there would skew the figures."""
        if not self._workload.has_port_placeholder:
            require_free(*self._address)


def _temporary_folder(undo: contextlib.ExitStack, parent: str | None) -> Path:
    folder = tempfile.mkdtemp(prefix="bench-", dir=parent)
    undo.callback(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)
