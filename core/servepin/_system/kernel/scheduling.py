"""The scheduler's counters: how long this process waited for a CPU, and how long CPUs idled."""

from __future__ import annotations

import os
from collections.abc import Set


def seconds_waited() -> float:
    """The time that this process's living threads have spent runnable but not running."""
    nanoseconds = 0
    for thread in os.listdir("/proc/self/task"):
        try:
            with open(f"/proc/self/task/{thread}/schedstat", "rb", buffering=0) as file:
                nanoseconds += int(file.read().split()[1])
        except (FileNotFoundError, ProcessLookupError):  # it has ended, or the kernel keeps none
            continue
    return nanoseconds / 1e9


def seconds_idle(cpus: Set[int]) -> float:
    """The time that these CPUs have been idle since boot, added together."""
    ticks = 0
    with open("/proc/stat", "rb") as file:
        for line in file:
            if not line.startswith(b"cpu"):
                break
            name, _user, _nice, _system, idle, waiting_for_io = line.split()[:6]
            if name[3:] and int(name[3:]) in cpus:
                ticks += int(idle) + int(waiting_for_io)
    return ticks / os.sysconf("SC_CLK_TCK")
