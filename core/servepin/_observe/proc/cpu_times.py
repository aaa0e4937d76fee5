"""How busy each CPU is, with anybody's work."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import NamedTuple

from ..._system.machine.sysroot import Sysroot

TICKS_PER_SECOND = os.sysconf("SC_CLK_TCK")


class CpuTime(NamedTuple):
    """The seconds that one CPU has been busy and idle since boot."""

    busy: float
    idle: float


def read_cpu_times(root: Sysroot) -> dict[int, CpuTime]:
    times = {}
    for name, *words in map(str.split, (root.read("proc/stat") or "").splitlines()):
        if name.startswith("cpu") and name != "cpu":
            ticks = [int(word) for word in words[:8]]  # guests' time, after these, is in user's
            idle = sum(ticks[3:5])
            times[int(name[3:])] = CpuTime(
                (sum(ticks) - idle) / TICKS_PER_SECOND, idle / TICKS_PER_SECOND
            )
    return times


def busy_shares(before: Mapping[int, CpuTime], after: Mapping[int, CpuTime]) -> dict[int, float]:
    shares = {}
    for cpu in after.keys() & before.keys():
        busy, idle = (max(0.0, late - early) for late, early in zip(after[cpu], before[cpu]))
        shares[cpu] = busy / (busy + idle) if busy else 0.0
    return shares
