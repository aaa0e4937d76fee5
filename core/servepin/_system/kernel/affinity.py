"""Affinity masks. The kernel keeps one for each thread, and changes one thread's in each call."""

from __future__ import annotations

import errno
import os
import time
from collections.abc import Set


def thread_ids(pid: int | str = "self") -> list[int]:
    """The ids of a process's threads, oldest first, as this process's system calls take them."""
    threads = os.listdir(f"/proc/{pid}/task")
    if pid != "self" or str(os.getpid()) in threads:
        return list(map(int, threads))
    # /proc is that of an outer PID namespace, and its ids would name other threads here.
    inner = []
    for thread in threads:
        try:
            with open(f"/proc/self/task/{thread}/status", "rb") as status:
                inner += [int(line.split()[-1]) for line in status if line.startswith(b"NSpid:")]
        except (FileNotFoundError, ProcessLookupError):
            continue
    return inner


def is_own_thread(thread: int) -> bool:
    """Whether a thread of this process has that id.

    The kernel refuses to read the CPU clock of any other thread, and answers sooner than /proc.
    """
    try:
        time.clock_getres(~thread << 3 | 6)  # the clock's id, as pthread_getcpuclockid makes it
    except OSError as error:
        if error.errno != errno.EINVAL:
            raise
        return False
    return True


def thread_masks(pid: int | str = "self") -> dict[int, set[int]]:
    """The mask of each thread. Threads that end meanwhile are left out."""
    masks = {}
    for thread in thread_ids(pid):
        try:
            masks[thread] = os.sched_getaffinity(thread)
        except ProcessLookupError:
            continue
    return masks


def move_thread(thread: int, cpus: Set[int]) -> None:
    """Set one thread's mask, unless the thread has ended or the cpuset has just lost the CPUs."""
    try:
        os.sched_setaffinity(thread, cpus)
    except OSError as error:
        if error.errno not in (errno.ESRCH, errno.EINVAL):
            raise
