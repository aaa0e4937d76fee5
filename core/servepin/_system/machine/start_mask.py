"""The affinity mask that the user started this process with.

The mask of the moment can be narrower: servepin may have pinned this process or its parent,
and an OpenMP runtime told to bind shrinks the main thread's mask as it loads.
"""

from __future__ import annotations

import os

from ..._base.cpuset import CpuSet
from ..._base.findings import ServepinError
from ..._base.openmp import openmp_binds
from .sysroot import Sysroot, field

# "LIMIT/PINNED": the user's mask (empty if none) and ours, handed down to child processes.
_MARKER = "SERVEPIN_INHERITED_MASK"


def user_mask(cpuset: CpuSet) -> CpuSet | None:
    """The user's mask, or None where it was no narrower than the cpuset."""
    mask = CpuSet(os.sched_getaffinity(os.getpid()))
    if openmp_binds(os.environ):
        mask = _before_openmp(mask)
    limit, _, pinned = os.environ.get(_MARKER, "").partition("/")
    try:
        if pinned and CpuSet.parse(pinned) <= mask:
            mask = CpuSet.parse(limit) or cpuset
    except ServepinError:
        pass  # not a value that we wrote
    return None if cpuset <= mask else mask


def marker(limit: CpuSet | None, pinned: CpuSet) -> dict[str, str]:
    """The variable that tells child processes that the mask `pinned` is ours and no limit."""
    return {_MARKER: f"{limit or ''}/{pinned}"}


def _before_openmp(mask: CpuSet) -> CpuSet:
    root = Sysroot()
    for library in _openmp_libraries(root, os.getpid()):
        mask |= _places(library)
    # A parent that OpenMP narrowed handed its mask down; the first wider ancestor has the truth.
    pid = os.getppid()
    try:
        while pid and CpuSet(os.sched_getaffinity(pid)) == mask and _openmp_libraries(root, pid):
            pid = int(field(root.read(f"proc/{pid}/status"), "PPid") or 0)
        return CpuSet(os.sched_getaffinity(pid)) if pid not in (0, os.getppid()) else mask
    except OSError:
        return mask


def _openmp_libraries(root: Sysroot, pid: int) -> set[str]:
    paths = {line.split(None, 5)[-1] for line in (root.read(f"proc/{pid}/maps") or "").splitlines()}
    return {path for path in paths if os.path.basename(path).startswith("libgomp")}


def _places(library: str) -> CpuSet:
    """libgomp remembers the mask that it found, as its list of places."""
    import ctypes

    try:
        runtime, cpus = ctypes.CDLL(library), CpuSet()
        for place in range(runtime.omp_get_num_places()):
            ids = (ctypes.c_int * runtime.omp_get_place_num_procs(place))()
            runtime.omp_get_place_proc_ids(place, ids)
            cpus |= CpuSet(ids)
    except (OSError, AttributeError):
        return CpuSet()
    return cpus
