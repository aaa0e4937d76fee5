"""Waiting for a server to answer, and saying quickly why it does not."""

from __future__ import annotations

import math
import socket
import time
from collections.abc import Sequence

from ..._base.findings import ServepinError
from ..load.endpoints import Endpoint, Rejected, RequestFailed, TimedOut
from ..load.generator import ask
from ..load.workload import Workload
from .process import ServerProcess

LONGEST_START = 600.0
# A server that is loading uses CPU time. One that has been idle this long will not change.
_IDLE_AND_REJECTING, _IDLE_AND_ELSEWHERE, _IDLE_AND_UNAVAILABLE, _IDLE_AND_SILENT = 1.5, 4, 8, 20
_LONGEST_REJECTING = 30.0  # for a server that is never idle
_UNAVAILABLE = (502, 503)  # what servers also say while a model loads
_BUSY_SHARE = 0.1  # of a CPU
_POLL = 0.1
_PATIENCE = "If it only needs longer, give --start-timeout SECONDS."


class ServerFailed(ServepinError):
    """The server did not start, or does not take the requests. `log` is the end of its output."""

    def __init__(self, cause: str, fix: str, log: Sequence[str] = ()) -> None:
        super().__init__(cause, fix)
        self.log = log


def require_free(host: str, port: int) -> None:
    """Anything that listens there already would be measured in the server's place."""
    try:
        socket.create_connection((host, port), timeout=3).close()
    except socket.gaierror as error:
        message = f"The host {host} cannot be found: {error.strerror}."
        raise ServepinError(message, "Check --url.") from None
    except OSError:
        return
    raise ServepinError(
        f"Port {port} on {host} is already in use.",
        "Stop what listens there, or use another port. To measure that server, give no command.",
    )


def refusal(failure: RequestFailed, workload: Workload, number: int) -> tuple[str, str]:
    """The cause and the fix, where a server that is up fails this request of the workload."""
    if isinstance(failure, TimedOut):
        return f"{workload} gave {failure}.", "Check the server's log, or give a longer --timeout."
    if not isinstance(failure, Rejected):
        return f"Nothing answers at {workload}: {failure}", "Check the host and port of --url."
    if failure.status in (404, 405) or failure.status < 400:
        return f"{workload} answers {failure}", "Check the path of --url, and --method."
    message = f"The server rejects {workload.describe(number)} at {workload}: {failure}"
    return message, "Check --data, --header and the path of --url."


class _Activity:
    """How long a server has been idle, from a look at it now and then."""

    def __init__(self, process: ServerProcess) -> None:
        self._process = process
        self._cpu = process.cpu_seconds()
        self._looked = self._busy = time.monotonic()

    def idle_seconds(self) -> float:
        now, cpu = time.monotonic(), self._process.cpu_seconds()
        # CPU time comes in ticks of 10 ms, and one of those in a short look means nothing.
        used = abs(cpu - self._cpu) > 0.015 + _BUSY_SHARE * (now - self._looked)
        if used or self._process.wants_to_run():
            self._busy = now
        self._cpu, self._looked = cpu, now
        return now - self._busy


def wait_until_answering(
    process: ServerProcess, endpoint: Endpoint, workload: Workload, timeout: float | None
) -> None:
    """With a `timeout`, it waits that long whatever the server seems to do."""
    began, activity, first_rejected = time.monotonic(), _Activity(process), math.inf
    while True:
        try:
            ask(endpoint)
        except RequestFailed as error:
            failure = error
        else:
            return
        time.sleep(3 * _POLL if isinstance(failure, Rejected) else _POLL)
        if (status := process.exit_status()) is not None:
            cause = f"The server exited with status {status} before it answered."
            raise ServerFailed(cause, "Run the command by itself.", process.log_tail())
        now = time.monotonic()
        if isinstance(failure, Rejected) and failure.status not in _UNAVAILABLE:
            first_rejected = min(first_rejected, now)
        hopeless = now - first_rejected > _LONGEST_REJECTING or _stays_so(
            failure, activity.idle_seconds(), process
        )
        if now - began > (timeout or LONGEST_START) or (hopeless and timeout is None):
            cause, fix = _why_not(failure, process, workload, now - began)
            raise ServerFailed(cause, fix, process.log_tail())


def _stays_so(failure: RequestFailed, idle_seconds: float, process: ServerProcess) -> bool:
    if isinstance(failure, Rejected):
        loading = failure.status in _UNAVAILABLE
        return idle_seconds > (_IDLE_AND_UNAVAILABLE if loading else _IDLE_AND_REJECTING)
    if idle_seconds > _IDLE_AND_ELSEWHERE and process.listening_ports():
        return True
    return idle_seconds > _IDLE_AND_SILENT


def _why_not(
    failure: RequestFailed, process: ServerProcess, workload: Workload, seconds: float
) -> tuple[str, str]:
    if isinstance(failure, (Rejected, TimedOut)):
        return refusal(failure, workload, 0)
    if ports := process.listening_ports():
        listed = ", ".join(map(str, ports))
        cause = f"The server listens on port {listed}, but not at {workload}: {failure}"
        return cause, f"Check the scheme, host and port of --url. {_PATIENCE}"
    return f"The server listens on no port after {seconds:.0f} s.", f"Check its log. {_PATIENCE}"


def wait_until_loaded(process: ServerProcess) -> None:
    """The first answer comes from the first worker. Wait for the others to finish loading.

    They have finished when the server is idle or, if its threads spin, has stopped growing.
    """
    activity, memory = _Activity(process), 0
    began = grown = time.monotonic()
    while activity.idle_seconds() < 2.5 * _POLL:
        time.sleep(_POLL)
        now = time.monotonic()
        if (current := process.memory()) > 1.005 * memory:
            memory, grown = current, now
        if now - grown > 3 or now - began > LONGEST_START:
            return
