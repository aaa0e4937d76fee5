"""Whether idle helper threads should sleep at once, because spinning would spend a CPU quota."""

from __future__ import annotations

import os

from ..._base.findings import ServepinError
from ..._base.interruptions import is_programs_own
from ..._base.log import debug
from ..._system.machine.cgroup import Cgroups
from ..._system.machine.sysroot import Sysroot

# With two threads, sleeping gains a sixth under a quota of 1.5, and nothing under one of 1.9.
_THREADS_TO_QUOTA = 1.1


def spinning_spends_quota() -> bool:
    """Whether this process's quota is rounded up to so many threads that it would throttle them.

    Runtimes ask as they load, which may be before the process joins, so this reads the cgroups.
    """
    try:
        quota = min(Cgroups(Sysroot()).quotas(), key=lambda each: each.cpus, default=None)
    except (OSError, ServepinError) as error:
        if is_programs_own(error):
            raise
        debug("the quota cannot be read, so helper threads spin", error=error)
        return False
    if quota is None:
        return False
    threads = min(quota.threads, len(os.sched_getaffinity(0)))
    return threads > max(1, _THREADS_TO_QUOTA * quota.cpus)
