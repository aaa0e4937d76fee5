"""GNU OpenMP's two settings that it reads once, as it loads."""

from __future__ import annotations

import os
from collections.abc import Mapping
from types import ModuleType

from ..._base.interruptions import is_programs_own
from ..._base.openmp import openmp_binds
from .spinning import spinning_spends_quota

PAUSE_SOFT = 1  # omp_pause_soft
# About a millisecond, and a sixth of the default. With a fifth of this, helpers fell asleep between
# operators, and a team of two lost 15% on a virtual machine.
_SPINS = 50_000
# For helpers that return to the caller's core after a loan, and delay it while they spin.
FEW_SPINS = 10_000


def _is_loaded() -> bool:
    """Whether it is too late for settings. If that cannot be read, it is taken to be."""
    try:
        with open("/proc/self/maps", "rb") as maps:
            return b"/libgomp" in maps.read()
    except OSError as error:
        if is_programs_own(error):
            raise
        return True


def spins_briefly(env: Mapping[str, str]) -> bool:
    """Whether GNU OpenMP's idle threads soon go to sleep under these variables.

    >>> ours, passive = {"GOMP_SPINCOUNT": str(_SPINS)}, {"OMP_WAIT_POLICY": "PASSIVE"}
    >>> [spins_briefly(env) for env in ({}, ours, passive)]
    [False, True, True]
    """
    if count := env.get("GOMP_SPINCOUNT", "").strip():
        return count.isdecimal() and int(count) <= _SPINS
    return env.get("OMP_WAIT_POLICY", "").strip().lower() == "passive"


def shorten_openmp_spin() -> None:
    """Call before torch is imported, if that comes ahead of `join`. Borrowing then costs less."""
    set_openmp_spins(_SPINS)


def set_openmp_spins(spins: int) -> None:
    """Set how long idle threads spin, unless the user has, or it is too late."""
    users_own = os.environ.get("GOMP_SPINCOUNT") or os.environ.get("OMP_WAIT_POLICY")
    if not users_own and not _is_loaded():
        os.environ["GOMP_SPINCOUNT"] = "0" if spinning_spends_quota() else str(spins)


def load_torchs_openmp(torch: ModuleType) -> None:
    """Load GNU OpenMP ahead of torch, while this thread may use every CPU.

    It counts the CPUs of that moment, and ever after a wider team sleeps at each barrier.
    """
    import ctypes
    import glob

    folder = os.path.dirname(getattr(torch, "__file__", None) or "")
    places = (glob.escape(folder) + libraries for libraries in ("/lib", ".libs"))
    found = [path for place in places for path in glob.glob(f"{place}/libgomp*.so*")]
    pinned = os.sched_getaffinity(0)
    if not found or _is_loaded() or openmp_binds(os.environ):
        return
    try:
        try:
            # Not os.cpu_count(), which PYTHON_CPU_COUNT overrides. The kernel drops absent CPUs.
            os.sched_setaffinity(0, range(max(os.sysconf("SC_NPROCESSORS_CONF"), max(pinned) + 1)))
            ctypes.CDLL(found[0])
        finally:
            os.sched_setaffinity(0, pinned)
    except OSError as error:  # torch then loads the library itself
        if is_programs_own(error):
            raise
