"""Read the files of /proc/PID, telling apart a process that is gone, denied or broken.

A process that has ended gives None, since that can happen at any moment. A file that this user
may not read raises `Denied`. Anything else is a fault of this machine, and a `ServepinError`.
"""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator

from ..._base.findings import ServepinError
from ..._system.errors import cause_of


class Denied(Exception):
    """This user may not read a file of that process."""


@contextlib.contextmanager
def unless_gone(path: str) -> Iterator[None]:
    """Skip the rest of the block if the process has ended, and classify other errors."""
    try:
        yield
    except OSError as error:
        if error.errno is None:  # not from the kernel
            raise
        cause = cause_of(error)
        if cause == "denied":
            raise Denied(f"/proc/{path}") from None
        if cause != "gone":
            fix = "Check that /proc is mounted, and that `ulimit -n` leaves this process files."
            raise ServepinError(f"Cannot read /proc/{path}: {error.strerror}.", fix) from None


def read(path: str) -> str | None:
    with unless_gone(path), open(f"/proc/{path}", "rb") as file:
        return os.fsdecode(file.read())
    return None


def read_public(path: str) -> str | None:
    """A file that all users may read. Only `hidepid` denies it, which hides the whole process."""
    with contextlib.suppress(Denied):
        return read(path)
    return None


def lines_until(path: str, deadline: float) -> Iterator[str]:
    """The lines of a file that is slow to read, such as `maps`. Raises TimeoutError when late."""
    with unless_gone(path), open(f"/proc/{path}", "rb") as file:
        for line in file:
            if time.monotonic() > deadline:
                raise TimeoutError(path)
            yield os.fsdecode(line)


def numbers_in(path: str) -> list[int]:
    """The numbered entries of a folder: processes, threads or file descriptors."""
    with unless_gone(path):
        return sorted(int(name) for name in os.listdir(f"/proc/{path}") if name.isdigit())
    return []


def link(path: str) -> str | None:
    with unless_gone(path):
        return os.readlink(f"/proc/{path}")
    return None
