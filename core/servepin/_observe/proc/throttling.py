"""How often the kernel has stopped a process's cgroups for using up their quota."""

from __future__ import annotations

from typing import NamedTuple

from ..._system.machine.cgroup import Cgroups
from ..._system.machine.sysroot import Sysroot


class Throttling(NamedTuple):
    """One cgroup's quota in CPUs, and its counters."""

    quota: float
    periods: int
    throttled: int
    seconds: float

    def since(self, earlier: Throttling) -> Throttling:
        return Throttling(
            self.quota,
            self.periods - earlier.periods,
            self.throttled - earlier.throttled,
            self.seconds - earlier.seconds,
        )

    @property
    def share(self) -> float:
        return self.throttled / self.periods if self.periods > 0 else 0.0


def read_throttling(root: Sysroot, cgroups: Cgroups) -> dict[str, Throttling]:
    """Each group with a quota, by its identity, from the process's own upwards."""
    quotas, found = dict(cgroups.quotas()), {}
    for folder in cgroups.folders("cpu"):
        if (group := root.identity(folder)) in quotas:
            words = (root.read(f"{folder}/cpu.stat") or "").split()
            stat = {name: int(value) for name, value in zip(words[::2], words[1::2])}
            seconds = stat.get("throttled_usec", 0) / 1e6 + stat.get("throttled_time", 0) / 1e9
            found[group] = Throttling(
                quotas[group], stat.get("nr_periods", 0), stat.get("nr_throttled", 0), seconds
            )
    return found
