"""The parent of one server: `python supervisor.py COMMAND...`.

It is a child subreaper, so every process that the command starts stays its descendant, even one
that daemonizes. It ends those, and no others, when its standard input closes. That also happens
when `servepin bench` is killed. It exits by itself, with the command's status, once the command
has failed or nothing of it is left.
"""

from __future__ import annotations

import contextlib
import ctypes
import os
import select
import signal
import subprocess
import sys
import time

import psutil

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 5.0  # between SIGTERM and SIGKILL
_CANNOT_START = 127


def _reap(statuses: dict[int, int]) -> bool:
    """Collect the exit status of each child that has ended. False once there are no children."""
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            statuses[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        return False
    return True


def _end_descendants() -> None:
    """Ask each child to stop, so that it can stop its own, and kill what outlasts the grace."""
    deadline, asked = time.monotonic() + _GRACE_SECONDS, set()
    while _reap({}):
        late = time.monotonic() > deadline
        for process in psutil.Process().children(recursive=late):
            with contextlib.suppress(psutil.Error):
                if late:
                    process.kill()
                elif process not in asked:
                    process.terminate()
                    asked.add(process)
        time.sleep(0.02)


def main(command: list[str]) -> int:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    signalled: list[int] = []
    for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(ending, lambda number, _: signalled.append(number))
    try:
        server = subprocess.Popen(command, stdin=subprocess.DEVNULL, start_new_session=True)
    except OSError as error:
        print(f"Cannot start {command[0]}: {error.strerror}.", file=sys.stderr)
        return _CANNOT_START
    statuses: dict[int, int] = {}
    while _reap(statuses) and not statuses.get(server.pid) and not signalled:
        if select.select([sys.stdin], [], [], 0.1)[0]:
            break
    _end_descendants()
    status = statuses.get(server.pid, 0)
    return status if status >= 0 else 128 - status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
