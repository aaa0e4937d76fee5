"""The kernel's calls that Python does not wrap."""

from __future__ import annotations

import errno
import functools
import os
import sys
from typing import Any, NamedTuple


class Architecture(NamedTuple):
    audit: int
    set_mempolicy: int
    get_mempolicy: int


_KNOWN = {
    "x86_64": Architecture(0xC000003E, 238, 239),
    "aarch64": Architecture(0xC00000B7, 237, 236),
}


def architecture() -> Architecture:
    machine = os.uname().machine
    if machine not in _KNOWN or sys.maxsize < 1 << 32:
        raise OSError(errno.ENOSYS, f"servepin does not know the system calls of {machine}")
    return _KNOWN[machine]


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.PyDLL(None)  # keeps the GIL, which could be slow to come back


def current_cpu() -> int:
    return int(_libc().sched_getcpu())


def call(function: str, *arguments: int) -> None:
    """Call a C function that takes machine words, and raise its errno."""
    import ctypes

    library = ctypes.CDLL(None, use_errno=True)
    if library[function](*map(ctypes.c_ulong, arguments)) == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
