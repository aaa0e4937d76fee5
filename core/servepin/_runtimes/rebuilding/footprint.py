"""Estimates of the memory that a model needs, from what its first load took."""

from __future__ import annotations

import functools
from typing import NamedTuple

from ..._base.interruptions import is_programs_own
from ..._system.machine.cgroup import Cgroups
from ..._system.machine.sysroot import Sysroot, field

# A load's peak, as a multiple of what stays. Measured: 1.2 for MiniLM, 5 for one large convolution.
_LOWEST_PEAK, _HIGHEST_PEAK = 2, 6


class MemoryUse(NamedTuple):
    """This process's memory in bytes: what no file backs, all that is resident, and its peak."""

    anonymous: int
    resident: int
    peak: int

    @classmethod
    def now(cls) -> MemoryUse:
        """All are 0 if they cannot be read just now."""
        try:
            status = Sysroot().read("proc/self/status")
        except OSError as error:
            if is_programs_own(error):
                raise
            status = None
        sizes = (field(status, name) or "0" for name in ("RssAnon", "VmRSS", "VmHWM"))
        return cls(*(int(size.split()[0]) << 10 for size in sizes))


class Footprint:
    """One model's memory, in bytes. Make it as soon as the first load has ended.

    A file's size says too little, since weights that are stored as float16 or folded from
    constants grow as they load. `weights` is what a build keeps, and `load_peak` what it needs
    for a moment.
    """

    def __init__(self, file_size: int, before_load: MemoryUse) -> None:
        loaded = MemoryUse.now()
        self.weights = max(file_size, loaded.anonymous - before_load.anonymous)
        # The kernel's peak may be that of something earlier, so it is only an upper bound.
        measured = min(loaded.peak - before_load.resident, _HIGHEST_PEAK * self.weights)
        self.load_peak = max(measured, _LOWEST_PEAK * self.weights)
        self._baseline = loaded.anonymous
        self._without_weights = before_load.anonymous

    def weights_were_freed(self) -> None:
        self._baseline = min(self._baseline, self._without_weights)

    def working_memory(self) -> int:
        """What the process has grown by since the load. Each build keeps its own run buffers."""
        return max(0, MemoryUse.now().anonymous - self._baseline)


@functools.cache
def _cgroups() -> Cgroups:
    return Cgroups(Sysroot())


def is_free(size: int) -> bool:
    """Whether that many bytes could still be allocated, as far as is known."""
    try:
        free = _cgroups().memory_room()
    except OSError:  # out of descriptors for a moment
        return True
    return free is None or size <= free
